"""Which mends each compiler's wording calls for. The errors are as those compilers print them."""

import pytest

from gpubuild.pipeline.mends.matching import mends_for_log
from gpubuild.pipeline.mends.table import SOURCE_MENDS


def names(log):
    return [mend.name for mend in mends_for_log(log)]


@pytest.mark.parametrize(
    ("message", "header"),
    [
        ("\u2018FLT_MAX\u2019 was not declared in this scope", "float.h"),
        ("'DBL_EPSILON' undeclared (first use in this function)", "float.h"),
        ("'uint32_t' does not name a type", "stdint.h"),
        ("'std::uint8_t' has not been declared", "cstdint"),
        ("'uintptr_t' in namespace 'std' does not name a type", "cstdint"),
        ("'optional' in namespace 'std' does not name a template type", "optional"),
        ("'numeric_limits' is not a member of 'std'", "limits"),
        ("variable 'std::array<int, 2> a' has initializer but incomplete type", "array"),
        ("there are no arguments to 'assert' that depend on a template parameter", "assert.h"),
        ("found ':' in nested-name-specifier\n    3 | enum class A : uint8_t {", "stdint.h"),
        ("use of undeclared identifier 'INT_MAX'", "limits.h"),
        ("unknown type name 'int64_t'", "stdint.h"),
        ("no template named 'unique_ptr' in namespace 'std'", "memory"),
        ("implicit instantiation of undefined template 'std::array<int, 2>'", "array"),
        ('identifier "FLT_MIN" is undefined', "float.h"),
        ('namespace "thrust" has no member "sort_by_key"', "thrust/sort.h"),
        ('namespace "thrust" has no member "device"', "thrust/execution_policy.h"),
        ('name followed by "::" must be a class\n    thrust::sort(a, b);', "thrust/sort.h"),
        ("'thrust' has not been declared\n  3 | thrust::fill(a, b, 0);", "thrust/fill.h"),
        ("'isnan' is not a member of 'std'", "cmath"),
    ],
)
def test_a_missing_name_calls_for_its_header(message, header):
    assert names(f"a.cpp:3:1: error: {message}\n") == [f"include <{header}>"]


@pytest.mark.parametrize(
    "log",
    [
        "a.cpp:1:1: error: 'FLT_MAXX' was not declared in this scope",
        "a.cpp:1:1: error: 'vector' was not declared in this scope",
        "a.cpp:1:1: error: 'sort' is not a member of 'mine'",
        'a.cu(1): error: identifier "memcpy" is undefined in device code',
        "a.cpp:1:1: warning: 'FLT_MAX' was not declared",
        "a.cpp:1:1: error: expected ';'\na.cpp:2:1: error: 'FLT_MAX' was not declared",
        "",
    ],
)
def test_other_errors_call_for_nothing(log):
    assert names(log) == []


def test_one_failure_calls_for_all_its_mends_once():
    missing = ("FLT_MAX", "typo", "AT_CHECK", "FLT_MIN")
    log = "".join(f"a.cpp:1:1: error: '{name}' was not declared\n" for name in missing)
    assert names(log) == ["include <float.h>", "AT_CHECK"]


def test_thc_names_are_supplied_without_their_header_too():
    assert names('a.cu(9): error: identifier "THCCeilDiv" is undefined') == ["THC's names"]


def test_a_name_identifies_its_mend():
    assert len({mend.name for mend in SOURCE_MENDS}) == len(SOURCE_MENDS)
