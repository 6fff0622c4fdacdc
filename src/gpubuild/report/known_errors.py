"""Compiler and linker messages that have a known cause and fix."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from gpubuild.report.missing_packages import header_fix, library_fix
from gpubuild.report.removed_names import edit_for_removed_name

RDC_FIX = "set rdc = true (--rdc), which also runs the device link"
_MISSING_HEADER = re.compile(
    r"""
      fatal\ error:\ (\S+):\ No\ such\ file          # gcc: fatal error: a.h: No such file
    | fatal\ error:\ '([^']+)'\ file\ not\ found     # clang: fatal error: 'a.h' file not found
    | cannot\ open\ source\ file\ "([^"]+)"          # cudafe++: cannot open source file "a.h"
    """,
    re.VERBOSE,
)
# GNU ld says "cannot find -lfoo", and lld "unable to find library -lfoo".
MISSING_LIBRARY = re.compile(r"(?:cannot find|unable to find library) -l([\w.+-]+)")
# The first architecture that has each of these, as a compiler names it when it is missing:
#   error: identifier "__reduce_add_sync" is undefined
#   error: no instance of overloaded function "atomicAdd" ... argument types are: (float2 *, float2)
_INTRINSICS = {
    r"__reduce_\w+_sync|__nv_associate_access|precision::tf32|\"tf32\"": 80,
    r"atomicAdd[^\n]*\s+argument types are: \((?:__nv_bfloat16|nv_bfloat16)": 80,
    r"atomicAdd[^\n]*\s+argument types are: \(float[24] ": 90,
    r"__cluster\w+|this_cluster": 90,
}
_TOO_OLD = re.compile(r"is undefined|no instance of overloaded|has no member|incomplete type")


class Rule(NamedTuple):
    pattern: str
    sample: str  # a message that it matches, shortened from what a compiler prints
    fix: str  # it may name the pattern's groups as {0} and {1}


# They are tried in order on the first error, so the more specific come first.
RULES = (
    Rule(
        r"""(?x)
          exception\ specification .* \b(?:cos|sin)pif?\b
        | \b(?:cos|sin)pif?\b .* exception\ specif
        """,
        sample=(
            'error: exception specification is incompatible with that of previous function "cospi"'
        ),
        fix=(
            "glibc 2.41 and later declare cospi and sinpi in a way that CUDA up to 12.9 "
            "rejects. Use CUDA 13.0 or later, or conda-forge's cuda-nvcc with its own compiler "
            "and older glibc headers (conda install gxx_linux-64)"
        ),
    ),
    Rule(
        r"exception specification.*\brsqrtf?\b",
        sample=(
            'error: exception specification is incompatible with that of previous function "rsqrt"'
        ),
        fix=(
            "glibc 2.42 and later declare rsqrt in a way that this CUDA rejects. Use a newer "
            "CUDA, or conda-forge's compiler with its older glibc headers (conda install "
            "gxx_linux-64)"
        ),
    ),
    Rule(
        r"""(?x)
          \blerp\b .* (?: conflicts\ with | ambiguous | already\ been | redeclar | redefin )
        | (?: more\ than\ one\ instance | conflicts\ with | ambiguous ) .* \blerp\b
        """,
        sample="error: 'float lerp(float, float, float)' conflicts with a previous declaration",
        fix=(
            "C++20 brought std::lerp, and <math.h> puts it in the global namespace. Rename this"
            " lerp, or put it in a namespace. torch 2.14 and later need C++20; torch 2.11 is "
            "the last that builds with C++17 by default, and 2.13 the last that accepts "
            "-std=c++17"
        ),
    ),
    Rule(
        r"""(?x)
          undefined\ reference\ to\ .void\ [\w:]+< .* hidden\ symbol    # GNU ld
        | hidden\ symbol:\ void\ [\w:]+<                                # lld
        """,
        sample="ld.lld: error: undefined hidden symbol: void fill<float>(float*)",
        fix=(
            "since CUDA 13 a template kernel can be launched only from the file that defines "
            "it. Move the launch there, or add the nvcc flags "
            "-static-global-template-stub=false -device-entity-has-hidden-visibility=false"
        ),
    ),
    Rule(
        r"hidden symbol.*isn't defined|undefined hidden symbol",
        sample="ld: a.so: hidden symbol `_Z4partv' isn't defined",
        fix="it is declared, but no source of this extension defines it. Add that source",
    ),
    Rule(
        r"ptx, line [0-9]+; fatal +: Parsing error near",
        sample="ptxas unit.ptx, line 40; fatal   : Parsing error near 'x': syntax error",
        fix=(
            "check any inline assembly. With --debug or -lineinfo, nvcc also writes broken PTX "
            'when a path holds a " character; rename that file or folder'
        ),
    ),
    Rule(
        r"Unresolved extern function '([^']+)'",
        sample="ptxas fatal   : Unresolved extern function '_Z5twicei'",
        fix=f"device code calls {{0}}, which this file does not define. If another does, {RDC_FIX}",
    ),
    Rule(
        r"requires separate compilation|__cudaRegisterLinkedBinary",
        sample="error: kernel launch from __global__ functions requires separate compilation mode",
        fix=RDC_FIX,
    ),
    Rule(
        r"symbol .fatbinData. is already defined",
        sample="Error: symbol `fatbinData' is already defined",
        fix=(
            "an object of nvcc's was compiled with -flto. Rebuild it without; lto = true leaves"
            " CUDA sources alone"
        ),
    ),
    Rule(
        r"Unsupported \.version ([0-9.]+); current version is '([0-9.]+)'",
        sample="ptxas fatal   : Unsupported .version 9.1; current version is '9.0'",
        fix=(
            "the toolkit's parts are of different releases: cicc wrote PTX {0}, and ptxas reads"
            " {1}. Install them together: {install}"
        ),
    ),
    Rule(
        r"unsupported (?:GNU|clang) version",
        sample=(
            "error: #error -- unsupported GNU version! gcc versions later than 12 are not "
            "supported!"
        ),
        fix=(
            "this CUDA does not accept that host compiler. Set CUDAHOSTCXX to an older one, or "
            "pass --allow-unsupported-compiler at your own risk"
        ),
    ),
    Rule(
        r'identifier "_Float[0-9]+x?" is undefined',
        sample='error: identifier "_Float32" is undefined',
        fix=(
            "this CUDA cannot read the headers of gcc 13 and later. Set CUDAHOSTCXX to g++-12, "
            "or use a newer CUDA"
        ),
    ),
    Rule(
        r"requires \.target sm_(\w+)",
        sample="error   : Feature 'cp.async' requires .target sm_80 or higher",
        fix=(
            "this code needs sm_{0} or later. Set min-arch = {0} for it, or leave older targets"
            " out of --arch"
        ),
    ),
    Rule(
        r"'(wgmma|setmaxnreg)[^']*' not supported on \.target",
        sample="error   : Instruction 'wgmma.fence' not supported on .target 'sm_90'",
        fix="{0} exists only on sm_90a. Build this source for 9.0a alone, with no PTX",
    ),
    Rule(
        r"not supported on \.target '(\w+)'",
        sample="error   : Instruction 'tcgen05.fence' not supported on .target 'sm_100'",
        fix=(
            "{0} lacks that instruction. Set min-arch or archs for this source; some "
            "instructions need a target with a suffix, such as 10.0a"
        ),
    ),
    Rule(
        r"C\+\+(\d\d) or later compatible compiler is required",
        sample="error: #error C++20 or later compatible compiler is required to use ATen.",
        fix="torch's headers need C++{0}. Set the binding to torch, or pass --std {0}",
    ),
    Rule(
        r"unrecognized command.line option .-std=|too old version of GCC",
        sample="g++: error: unrecognized command line option '-std=c++20'",
        fix="the host compiler is too old. Install a newer one, and set CXX to it",
    ),
    Rule(
        r"inlining failed in call to .*always_inline.*target specific option",
        sample=(
            "error: inlining failed in call to 'always_inline' 'f': target specific option mismatch"
        ),
        fix='this code uses SIMD intrinsics. Set simd = "avx2" (--simd avx2), or add the -m flag',
    ),
    Rule(
        r"recompile with -fPIC",
        sample="ld: a.o: relocation R_X86_64_32 can not be used here; recompile with -fPIC",
        fix="a library or object that you link was compiled without -fPIC",
    ),
    Rule(
        r"multiple definition of [`']([^\n]+?)'",
        sample="ld: b.o: multiple definition of `twice(int)'; a.o: first defined here",
        fix="two sources define {0}. If it is in a header, make it inline or static",
    ),
    Rule(
        r"No space left on device",
        sample="fatal error: error writing to unit.s: No space left on device",
        fix="free some space, or set TMPDIR to a folder that has more",
    ),
)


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
    if match := MISSING_LIBRARY.search(error):
        return library_fix(match[1], facts.cuda_release)
    if edit := edit_for_removed_name(error):
        return edit
    for rule in RULES:
        if match := re.search(rule.pattern, error, re.S):
            return rule.fix.format(*match.groups(), install=facts.install)
    return _for_old_target(error, facts.capability) if facts.capability else None
