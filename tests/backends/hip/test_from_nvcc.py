"""nvcc's flags, as the HIP back end reads them."""

import pytest

from gpubuild.backends.hip.from_nvcc import FAST_MATH, translate
from gpubuild.errors import UsageError


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("--use_fast_math -O2", [*FAST_MATH, "-O2"]),
        ("-gencode arch=compute_80,code=sm_80 -arch=sm_90 -DA=1,2", ["-DA=1,2"]),
        ("-Xptxas -O1 --threads 4 -t4 --expt-relaxed-constexpr --maxrregcount=32", []),
        ("-Xcompiler -Wall,-mavx2,-fopenmp", ["-Wall", "-Xarch_host", "-mavx2"]),
        ("--std c++20 -rdc=true --fmad false", ["-std=c++20", "-fgpu-rdc", "-ffp-contract=off"]),
        ("-Werror all-warnings -Werror -Werror=shadow", ["-Werror", "-Werror=shadow"]),
        ("-mllvm -code -I arch -D t", ["-mllvm", "-code", "-I", "arch", "-D", "t"]),
        (r"-Xcompiler -DA=1\,2 --define-macro B,C", ["-DA=1,2", "-DB", "-DC"]),
        ("-Xcompiler -mllvm,-mavx2", ["-mllvm", "-mavx2"]),
        ("-Xcompiler -include -Xcompiler a.h", ["-include", "a.h"]),
        ("--use-fast-math --lineinfo --rdc=true", [*FAST_MATH, "-gline-tables-only", "-fgpu-rdc"]),
        ("-Werror reorder -Werror=all-warnings,reorder -Werror", ["-Werror"]),
        ("-isystem=a --pre-include b.h -Os", ["-isystem", "a", "-include", "b.h", "-Os"]),
        (
            "-target t -Xarch_device -G -MT -dc",
            ["-target", "t", "-Xarch_device", "-G", "-MT", "-dc"],
        ),
    ],
)
def test_translation(given, expected):
    assert translate(given.split()).flags == expected


def test_flags_that_were_written_for_a_shell():
    given = ["--compiler-options", "'-fPIC -mavx2'", "-Xcompiler='-DA=b c'", "-std c++20", ""]
    assert translate(given).flags == ["-fPIC", "-Xarch_host", "-mavx2", "-DA=b c", "-std=c++20"]


def test_dropped_flags_are_named_as_they_were_written():
    given = ["--ptxas-options=-v", "-t4", "-arch", "sm_80", "--expt-extended-lambda"]
    dropped = ["--ptxas-options -v", "-t4", "-arch sm_80", "--expt-extended-lambda"]
    assert translate(given).dropped == dropped


@pytest.mark.parametrize("flag", ["-gencode", "--offload-arch", "-isystem"])
def test_a_flag_without_its_value(flag):
    with pytest.raises(UsageError, match=f"{flag} has no value"):
        translate([flag])


def test_targets_in_flags_are_set_apart():
    result = translate(["--offload-arch=gfx90a:xnack+,gfx942", "--amdgpu-target=gfx1100"])
    assert (result.archs, result.flags) == (["gfx90a:xnack+", "gfx942", "gfx1100"], [])
