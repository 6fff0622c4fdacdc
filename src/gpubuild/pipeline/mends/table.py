"""Every mend: the error that calls for it, what it changes, and the edit that makes it permanent.

A mend belongs here only if it is exact, which means that the code then does what it did with the
compiler and the torch that it was written for. report/known_errors.py explains the other errors.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import dataclass, replace

from gpubuild.model import Settings

# Under `gpubuild run` this package is reached through a temporary link.
HEADERS = os.path.join(os.path.dirname(os.path.realpath(__file__)), "include")
ABI_MACRO = "_GLIBCXX_USE_CXX11_ABI"


@dataclass(frozen=True)
class SourceMend:
    """Flags for one source that failed to compile."""

    name: str  # as the stamp records it
    flags: tuple[str, ...]
    done: str
    edit: str
    undeclared: str = ""  # a pattern for the names whose absence it mends, a header's as <a.h>
    message: str = ""  # or else a pattern for the error
    # A pattern for the lines that the edit would change, if they do not hold an undeclared name.
    lines: str = ""
    # A pattern for the macros that configure what it includes. A forced include comes before the
    # source's own #define, so it is not exact for a source that defines one of these.
    configured_by: str = ""


@dataclass(frozen=True)
class LinkMend:
    """A change to a whole extension that failed to link or to load. `{}` is its argument."""

    name: str
    change: Callable[[Settings, str], Settings]
    done: str
    edit: str


_LIBRARY_MACROS = r"_GLIBCXX_\w+|_LIBCPP_\w+|_\w+_SOURCE|_FILE_OFFSET_BITS|_TIME_BITS"
_CCCL_MACROS = rf"{_LIBRARY_MACROS}|(?:THRUST|CUB|_?CCCL|_?LIBCUDACXX)_\w+"
_INTEGERS = r"u?int(?:_least|_fast)?(?:8|16|32|64)_t|u?int(?:ptr|max)_t"

# The names that old code uses without their header, as patterns separated by spaces. <math.h> and
# <stdlib.h> are left out, since their overloads of abs would change the meaning of other calls.
_C_NAMES = {
    "float.h": r"(?:FLT|DBL|LDBL)_(?:MAX|MIN|EPSILON|DIG|MANT_DIG|(?:MAX|MIN)_EXP)",
    "stdint.h": rf"{_INTEGERS} U?INT(?:8|16|32|64|PTR|MAX)_(?:MAX|MIN|C) SIZE_MAX",
    "limits.h": r"(?:U?(?:CHAR|SHRT|INT|LONG|LLONG)|SCHAR)_(?:MAX|MIN) CHAR_BIT",
    "string.h": r"mem(?:cpy|set|move|cmp) str(?:len|n?cmp|n?cpy|error)",
    "stdio.h": r"(?:f|s|sn)?printf std(?:err|out) fflush",
    "assert.h": "assert",
}
_STD_NAMES = {
    "algorithm": r"(?:stable_)?sort (?:min|max)_element (?:any|all|none)_of find_if for_each"
    " transform clamp reverse unique remove_if count(?:_if)? min max copy(?:_n|_if)? fill(?:_n)?"
    " find equal (?:lower|upper)_bound nth_element",
    "array": "array",
    "atomic": "atomic",
    "bitset": "bitset",
    "chrono": "chrono",
    "cmath": "sqrt cbrt pow exp2? log(?:2|10|1p)? a?(?:sin|cos|tan)h? atan2 floor ceil l?round"
    " fabs fmod fmax fmin isnan isinf isfinite erf",
    "condition_variable": "condition_variable",
    "cstddef": "byte max_align_t size_t ptrdiff_t",
    "cstdint": _INTEGERS,
    "cstdio": r"(?:f|s|sn)?printf",
    "cstdlib": "getenv exit abort malloc calloc free s?rand ato[ifl]",
    "cstring": r"mem(?:cpy|set|move|cmp) str(?:len|n?cmp|n?cpy|error)",
    "deque": "deque",
    "fstream": "[io]?fstream",
    "functional": "function bind invoke c?ref",
    "iomanip": "setw setprecision setfill",
    "iostream": "cout cerr endl",
    "iterator": "back_inserter distance advance next prev",
    "limits": "numeric_limits",
    "list": "list",
    "map": "map multimap",
    "memory": "(?:unique|shared|weak)_ptr make_(?:unique|shared)",
    "mutex": "mutex lock_guard unique_lock call_once once_flag",
    "numeric": "accumulate iota partial_sum inner_product",
    "optional": "optional nullopt",
    "queue": "queue priority_queue",
    "random": r"mt19937(?:_64)? random_device \w+_distribution",
    "set": "set multiset",
    "sstream": "[io]?stringstream",
    "stdexcept": "(?:runtime|logic|length|domain|overflow)_error invalid_argument out_of_range",
    "string": "string to_string",
    "string_view": "string_view",
    "thread": "thread this_thread",
    "tuple": "tuple make_tuple tie",
    "type_traits": "is_(?:same|floating_point|integral)(?:_v)? (?:enable_if|conditional)(?:_t)?",
    "unordered_map": "unordered_map",
    "unordered_set": "unordered_set",
    "utility": "exchange as_const move forward swap pair make_pair",
    "variant": "variant visit",
    "vector": "vector",
}
_THRUST_NAMES = {
    "adjacent_difference.h": "adjacent_difference",
    "binary_search.h": "(?:lower|upper)_bound binary_search equal_range",
    "copy.h": "copy(?:_if|_n)?",
    "count.h": "count(?:_if)?",
    "device_ptr.h": "device_ptr (?:device|raw)_pointer_cast",
    "device_vector.h": "device_vector",
    "distance.h": "distance",
    "execution_policy.h": "device host seq cuda",
    "extrema.h": "(?:min|max|minmax)_element",
    "fill.h": "fill(?:_n)?",
    "find.h": "find(?:_if|_if_not)?",
    "for_each.h": "for_each(?:_n)?",
    "functional.h": "plus minus multiplies maximum minimum greater less equal_to",
    "gather.h": "gather(?:_if)?",
    "host_vector.h": "host_vector",
    "inner_product.h": "inner_product",
    "logical.h": "(?:any|all|none)_of",
    "pair.h": "pair make_pair",
    "partition.h": "(?:stable_)?partition(?:_copy)?",
    "reduce.h": "reduce(?:_by_key)?",
    "remove.h": "remove(?:_copy)?(?:_if)?",
    "replace.h": "replace(?:_copy)?(?:_if)?",
    "reverse.h": "reverse(?:_copy)?",
    "scan.h": "(?:in|ex)clusive_scan(?:_by_key)?",
    "scatter.h": "scatter(?:_if)?",
    "sequence.h": "sequence",
    "sort.h": "(?:stable_)?sort(?:_by_key)? is_sorted",
    "transform.h": "transform(?:_if)?",
    "transform_reduce.h": "transform_reduce",
    "tuple.h": "tuple make_tuple tie get",
    "unique.h": "unique(?:_by_key)?(?:_copy)?",
    **{
        f"iterator/{kind}_iterator.h": f"(?:make_)?{kind}_iterator"
        for kind in ("constant", "counting", "discard", "permutation", "transform", "zip")
    },
}


def _include(header: str, namespace: str, names: str, configured_by: str) -> SourceMend:
    return SourceMend(
        f"include <{header}>",
        ("-include", header),
        done=f"<{header}> was included first",
        edit=f"add #include <{header}>",
        undeclared=f"{namespace}(?:{'|'.join(names.split())})",
        configured_by=f"{configured_by}|NDEBUG" if header == "assert.h" else configured_by,
    )


def _renamed_macro(old: str, new: str) -> SourceMend:
    return SourceMend(
        old,
        (f"-D{old}={new}",),
        done=f"{old}, which torch removed, was defined as {new}",
        edit=f"replace {old} with {new}",
        undeclared=old,
    )


def _undefined(name: str, what: str, macros: tuple[str, ...], message: str) -> SourceMend:
    flags = tuple(f"-U__CUDA_NO_{macro}__" for macro in macros)
    return SourceMend(
        name,
        flags,
        done=f"the {what}, which torch's flags turn off, were turned on",
        edit=f"add the nvcc flags {' '.join(flags)}",
        message=message,
        lines=r"half|bfloat16|__h[a-z]+2?\(",
    )


SOURCE_MENDS = (
    *(_include(header, "", names, _LIBRARY_MACROS) for header, names in _C_NAMES.items()),
    *(_include(header, "std::", names, _LIBRARY_MACROS) for header, names in _STD_NAMES.items()),
    *(
        _include(f"thrust/{h}", "thrust::", names, _CCCL_MACROS)
        for h, names in _THRUST_NAMES.items()
    ),
    _renamed_macro("AT_CHECK", "TORCH_CHECK"),
    _renamed_macro("AT_WARN", "TORCH_WARN"),
    SourceMend(
        "dispatch on type()",
        ("-include", f"{HEADERS}/dispatch_on_type.h"),
        done="the AT_DISPATCH macros were made to take x.type()",
        edit="pass x.scalar_type() to the AT_DISPATCH macro, in place of x.type()",
        # error: cannot convert 'const at::DeprecatedTypeProperties' to 'c10::ScalarType'
        message=r"DeprecatedTypeProperties.*ScalarType|no matching function .* 'scalar_type'",
        lines=r"\btype *\(|scalar_type",
    ),
    SourceMend(
        "THC",
        (f"-I{HEADERS}/thc",),
        done="a stand-in was supplied for THC/THC.h, which torch removed",
        edit="include ATen/cuda/CUDAContext.h and ATen/ceil_div.h in place of THC/THC.h, and"
        " replace THCudaCheck with C10_CUDA_CHECK and THCCeilDiv with at::ceil_div",
        undeclared=r"<THC/THC(?:General)?\.h>",
    ),
    SourceMend(
        "THC's names",
        ("-include", f"{HEADERS}/thc/THC/THC.h"),
        done="THCudaCheck, THCCeilDiv and their kin, which torch removed, were supplied",
        edit="replace THCudaCheck with C10_CUDA_CHECK from c10/cuda/CUDAException.h, and"
        " THCCeilDiv with at::ceil_div from ATen/ceil_div.h",
        undeclared="THCudaCheck(?:Warn)?|THAssert|THCCeilDiv|THCRoundUp",
        configured_by=rf"{_CCCL_MACROS}|NDEBUG|(?:TORCH|AT|C10)_\w+",
    ),
    SourceMend(
        "NVTX 2",
        (f"-I{HEADERS}/nvtx",),
        done="nvToolsExt.h was taken from nvtx3/, where CUDA has moved it",
        edit="include <nvtx3/nvToolsExt.h> in place of <nvToolsExt.h>",
        undeclared=r"<nvToolsExt(?:Cuda|CudaRt|Sync)?\.h>",
    ),
    SourceMend(
        "CUB's function objects",
        ("-include", f"{HEADERS}/cub_function_objects.h"),
        done="cub::Sum, cub::Max and their kin, which CUDA 13 removed, were supplied",
        edit="replace cub::Sum with cuda::std::plus<>, cub::Max with cuda::maximum<>, cub::Min with"
        " cuda::minimum<> and cub::Equality with cuda::std::equal_to<>",
        undeclared="cub::(?:Sum|Difference|Division|Equality|Inequality|Max|Min)",
        configured_by=_CCCL_MACROS,
    ),
    SourceMend(
        "Thrust's function bases",
        ("-include", f"{HEADERS}/thrust_function_bases.h"),
        done="thrust::unary_function and binary_function, which CUDA 13 removed, were supplied",
        edit="remove the base class thrust::unary_function or thrust::binary_function",
        undeclared="thrust::(?:unary|binary)_function",
    ),
    _undefined(
        "half operators",
        "operators and conversions of __half and __half2",
        ("HALF_OPERATORS", "HALF2_OPERATORS", "HALF_CONVERSIONS"),
        # error: no operator "+" matches these operands ... operand types are: __half2 + __half2
        r"(?:no operator \S+ matches|no suitable|no instance of constructor).*\b(?:__)?half2?\b",
    ),
    _undefined(
        "bfloat16 conversions",
        "conversions of __nv_bfloat16",
        ("BFLOAT16_CONVERSIONS",),
        # error: no suitable conversion function from "__nv_bfloat16" to "float" exists
        r"(?:no operator \S+ matches|no suitable|no instance of constructor).*nv_bfloat16\b",
    ),
)


def _with_abi(settings: Settings, abi: str) -> Settings:
    def is_kept(word: str) -> bool:
        return ABI_MACRO not in word

    def without_abi(flags: tuple[str, ...]) -> tuple[str, ...]:
        # The flag may be a value of -D or -Xcompiler, so it is rewritten where it stands.
        wrong = f"{ABI_MACRO}={1 - int(abi)}"
        return tuple(flag.replace(wrong, f"{ABI_MACRO}={abi}") for flag in flags)

    return replace(
        settings,
        macros=(*filter(is_kept, settings.macros), f"{ABI_MACRO}={abi}"),
        host_flags=(*without_abi(settings.host_flags), f"-U{ABI_MACRO}", f"-D{ABI_MACRO}={abi}"),
        device_flags=without_abi(settings.device_flags),
    )


def _without_library(settings: Settings, name: str) -> Settings:
    return replace(
        settings,
        libraries=tuple(each for each in settings.libraries if each != name),
        link_flags=tuple(flag for flag in settings.link_flags if flag != f"-l{name}"),
    )


CXX_ABI = LinkMend(
    "C++ ABI",
    _with_abi,
    done=f"it was compiled with {ABI_MACRO}={{}}, as torch was",
    edit=f"remove the project's own -D{ABI_MACRO}",
)
LINK_LIBRARY = LinkMend(
    "link",
    lambda settings, name: replace(settings, libraries=(*settings.libraries, name)),
    done="lib{} was linked, since it calls that library",
    edit="add {} to its libraries",
)
DROP_LIBRARY = LinkMend(
    "do not link",
    _without_library,
    done="lib{} was not linked, since CUDA has replaced it with headers",
    edit="remove {} from its libraries",
)
RPATH = LinkMend(
    "rpath",
    lambda settings, folder: replace(settings, runtime_dirs=(*settings.runtime_dirs, folder)),
    done="{} was added to its rpath, since a library there would not be found",
    edit="add the link flag -Wl,-rpath,{}",
)
LINK_MENDS = (CXX_ABI, LINK_LIBRARY, DROP_LIBRARY, RPATH)
