"""Compiler and linker messages that have a known cause and fix."""

from __future__ import annotations

import re
from dataclasses import dataclass

from gpubuild.report.missing_packages import header_fix, library_fix

RDC_FIX = "set rdc = true (--rdc), which also runs the device link"
_MISSING_HEADER = re.compile(
    r"fatal error: (?:(\S+): No such file|'([^']+)' file not found)"
    r'|cannot open source file "([^"]+)"'
)
_MISSING_LIBRARY = re.compile(r"(?:cannot find|unable to find library) -l([\w.+-]+)")
# The first architecture that has each of these.
_INTRINSICS = {
    r"__reduce_\w+_sync|__nv_associate_access|precision::tf32|\"tf32\"": 80,
    r"atomicAdd[^\n]*\s+argument types are: \((?:__nv_bfloat16|nv_bfloat16)": 80,
    r"atomicAdd[^\n]*\s+argument types are: \(float[24] ": 90,
    r"__cluster\w+|this_cluster": 90,
}
_TOO_OLD = re.compile(r"is undefined|no instance of overloaded|has no member|incomplete type")

# Tried in order on the first error. A fix may name the pattern's groups.
_RULES = {
    r"exception specification.*\b(?:cos|sin)pif?\b|\b(?:cos|sin)pif?\b.*exception specif": (
        "glibc 2.41 and later declare cospi and sinpi in a way that CUDA up to 12.9 rejects."
        " Use CUDA 13.0 or later, or conda-forge's cuda-nvcc with its own compiler and older"
        " glibc headers (conda install gxx_linux-64)"
    ),
    r"exception specification.*\brsqrtf?\b": (
        "glibc 2.42 and later declare rsqrt in a way that this CUDA rejects. Use a newer CUDA, or"
        " conda-forge's compiler with its older glibc headers (conda install gxx_linux-64)"
    ),
    r"\blerp\b.*(?:conflicts with|ambiguous|already been|redeclar|redefin)"
    r"|(?:more than one instance|conflicts with|ambiguous).*\blerp\b": (
        "C++20 brought std::lerp, and <math.h> puts it in the global namespace. Rename this lerp,"
        " or put it in a namespace. torch 2.14 and later need C++20; torch 2.11 is the last that"
        " builds with C++17 by default, and 2.13 the last that accepts -std=c++17"
    ),
    r"DeprecatedTypeProperties.*ScalarType": (
        "pass x.scalar_type() to the AT_DISPATCH macro, in place of x.type()"
    ),
    r"undefined reference to .void [\w:]+<.*hidden symbol|hidden symbol: void [\w:]+<": (
        "since CUDA 13 a template kernel can be launched only from the file that defines it."
        " Move the launch there, or add the nvcc flags -static-global-template-stub=false"
        " -device-entity-has-hidden-visibility=false"
    ),
    r"hidden symbol.*isn't defined|undefined hidden symbol": (
        "it is declared, but no source of this extension defines it. Add that source"
    ),
    r"ptx, line [0-9]+; fatal +: Parsing error near": (
        "check any inline assembly. With --debug or -lineinfo, nvcc also writes broken PTX when a"
        ' path holds a " character; rename that file or folder'
    ),
    r"Unresolved extern function '([^']+)'": (
        f"device code calls {{0}}, which this file does not define. If another does, {RDC_FIX}"
    ),
    r"requires separate compilation|__cudaRegisterLinkedBinary": RDC_FIX,
    r"symbol .fatbinData. is already defined": (
        "an object of nvcc's was compiled with -flto. Rebuild it without; lto = true leaves"
        " CUDA sources alone"
    ),
    r"Unsupported \.version ([0-9.]+); current version is '([0-9.]+)'": (
        "the toolkit's parts are of different releases: cicc wrote PTX {0}, and ptxas reads {1}."
        " Install them together: {install}"
    ),
    r"unsupported (?:GNU|clang) version": (
        "this CUDA does not accept that host compiler. Set CUDAHOSTCXX to an older one, or pass"
        " --allow-unsupported-compiler at your own risk"
    ),
    r'identifier "_Float[0-9]+x?" is undefined': (
        "this CUDA cannot read the headers of gcc 13 and later. Set CUDAHOSTCXX to g++-12, or use"
        " a newer CUDA"
    ),
    r"requires \.target sm_(\w+)": (
        "this code needs sm_{0} or later. Set min-arch = {0} for it, or leave older targets out"
        " of --arch"
    ),
    r"'(wgmma|setmaxnreg)[^']*' not supported on \.target": (
        "{0} exists only on sm_90a. Build this source for 9.0a alone, with no PTX"
    ),
    r"not supported on \.target '(\w+)'": (
        "{0} lacks that instruction. Set min-arch or archs for this source; some instructions"
        " need a target with a suffix, such as 10.0a"
    ),
    r"C\+\+(\d\d) or later compatible compiler is required": (
        "torch's headers need C++{0}. Set the binding to torch, or pass --std {0}"
    ),
    r"unrecognized command.line option .-std=|too old version of GCC": (
        "the host compiler is too old. Install a newer one, and set CXX to it"
    ),
    r"(?:operator \"[-+*/<>=!]+\" matches|suitable conversion|suitable constructor).*__half": (
        "torch's flags turn off the operators of __half. Use intrinsics such as __hadd, or add the"
        " nvcc flags -U__CUDA_NO_HALF_OPERATORS__ -U__CUDA_NO_HALF_CONVERSIONS__"
    ),
    r"inlining failed in call to .*always_inline.*target specific option": (
        'this code uses SIMD intrinsics. Set simd = "avx2" (--simd avx2), or add the -m flag'
    ),
    r"recompile with -fPIC": "a library or object that you link was compiled without -fPIC",
    r"multiple definition of [`']([^\n]+?)'": (
        "two sources define {0}. If it is in a header, make it inline or static"
    ),
    r"No space left on device": "free some space, or set TMPDIR to a folder that has more",
}


@dataclass(frozen=True)
class Facts:
    """What is known of the failed step, besides its output."""

    cuda_release: str | None
    install: str  # the command that installs a whole toolkit
    capability: int | None  # of the target, in a device pass
    on_rocm: bool


def _for_old_target(error: str, capability: int) -> str | None:
    if not _TOO_OLD.search(error):
        return None
    for pattern, first in _INTRINSICS.items():
        if capability < first and re.search(pattern, error):
            return (
                f"this code needs sm_{first} or later. Set min-arch = {first} for it, or leave"
                " older targets out of --arch"
            )
    return None


def known_fix(error: str, facts: Facts) -> str | None:
    if match := _MISSING_HEADER.search(error):
        return header_fix(next(filter(None, match.groups())), facts.cuda_release, facts.on_rocm)
    if match := _MISSING_LIBRARY.search(error):
        return library_fix(match[1], facts.cuda_release)
    for pattern, fix in _RULES.items():
        if match := re.search(pattern, error, re.S):
            return fix.format(*match.groups(), install=facts.install)
    return _for_old_target(error, facts.capability) if facts.capability else None
