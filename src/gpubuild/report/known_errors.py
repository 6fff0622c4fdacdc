"""Compiler and linker messages that have a known cause and fix."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import NamedTuple

from gpubuild.model.archs import capability
from gpubuild.report.missing_packages import header_fix, library_fix
from gpubuild.report.removed_names import edit_for_removed_name
from gpubuild.report.wording import Change, Wording

# For a library that was linked without the device link. Who built it, and how, may be unknown.
RDC_FIX = (
    "the device link runs only for an extension that has a .cu source and the nvcc flag"
    " `-rdc=true` (in a table, cuda.rdc = true). Give it both, and list relocatable objects and"
    " archives among its libraries, since the device link does not see link flags"
)
_RDC = Change("rdc", True)
# CUDA 12.0 accepts no later gcc, and the newest sysroot may be of a glibc that is too new.
_OLDER_GLIBC_FIX = (
    "compile with conda-forge's gcc, which brings older glibc headers: `conda install -c"
    " conda-forge gxx_linux-64=12 sysroot_linux-64=2.28`, and activate that environment again"
)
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
# As in: error   : Feature 'cp.async' requires .target sm_80 or higher
_REQUIRED_TARGET = re.compile(r"requires \.target sm_([0-9]+)")
_TOO_OLD = re.compile(r"is undefined|no instance of overloaded|has no member|incomplete type")


class Rule(NamedTuple):
    pattern: str
    sample: str  # a message that it matches, shortened from what a compiler prints
    fix: str  # it may name the pattern's groups as {0} and {1}, and hold {change} or {arch}
    # These two are put into the words of the build's front door.
    change: Change | None = None  # its value may name the groups too
    arch: str | None = None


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
            f"rejects. Use CUDA 13.0 or later, or {_OLDER_GLIBC_FIX}"
        ),
    ),
    Rule(
        r"exception specification.*\brsqrtf?\b",
        sample=(
            'error: exception specification is incompatible with that of previous function "rsqrt"'
        ),
        fix=(
            "glibc 2.42 and later declare rsqrt in a way that this CUDA rejects. Use a newer "
            f"CUDA, or {_OLDER_GLIBC_FIX}"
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
            "it. Move the launch there, or {change}"
        ),
        change=Change(
            "device_flags",
            ("-static-global-template-stub=false", "-device-entity-has-hidden-visibility=false"),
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
        fix="device code calls {0}, which this file does not define. If another does, {change}",
        change=_RDC,
    ),
    Rule(
        r"requires separate compilation",
        sample="error: kernel launch from __global__ functions requires separate compilation mode",
        fix="this needs relocatable device code: {change}",
        change=_RDC,
    ),
    Rule(
        r"__cudaRegisterLinkedBinary",
        sample="ld: a.o: undefined reference to `__cudaRegisterLinkedBinary_1f2e_4_a_cu'",
        fix=RDC_FIX,
    ),
    Rule(
        r"symbol .fatbinData. is already defined",
        sample="Error: symbol `fatbinData' is already defined",
        fix="an object of nvcc's was compiled with `-flto`. Rebuild it without",
    ),
    Rule(
        r"Unsupported \.version ([0-9.]+); current version is '([0-9.]+)'",
        sample="ptxas fatal   : Unsupported .version 9.1; current version is '9.0'",
        fix=(
            "the toolkit's parts are of different releases: cicc wrote PTX {0}, and ptxas reads"
            " {1}. Install them together: {install}; then take the old toolkit out of CUDA_HOME"
            " and PATH"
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
            "at your own risk set `GPUBUILD_ALLOW_UNSUPPORTED_COMPILER=1`"
        ),
    ),
    Rule(
        r'identifier "_Float[0-9]+x?" is undefined',
        sample='error: identifier "_Float32" is undefined',
        fix=(
            "this CUDA cannot read the headers of gcc 13 and later. Set `CUDAHOSTCXX=g++-12`, "
            "or use a newer CUDA"
        ),
    ),
    Rule(
        r"'(wgmma|setmaxnreg)[^']*' not supported on \.target",
        sample="error   : Instruction 'wgmma.fence' not supported on .target 'sm_90'",
        fix="{0} exists only on sm_90a, so build for 9.0a alone, with no PTX: {arch}",
        arch="9.0a",
    ),
    Rule(
        r"'(tcgen05)[^']*' not supported on \.target",
        sample="error   : Instruction 'tcgen05.fence' not supported on .target 'sm_100'",
        fix="{0} needs a target such as sm_100a, with no PTX beside it: {arch}",
        arch="10.0a",
    ),
    Rule(
        r"not supported on \.target '(\w+)'",
        sample="error   : Instruction 'mma with block scale' not supported on .target 'sm_120'",
        fix=(
            "{0} lacks that instruction, so leave it out of the targets. Some instructions need"
            " a target with a suffix, such as 12.0a"
        ),
    ),
    Rule(
        r"C\+\+(\d\d) or later compatible compiler is required",
        sample="error: #error C++20 or later compatible compiler is required to use ATen.",
        fix="torch's headers need C++{0}: {change}",
        change=Change("std", "{0}"),
    ),
    Rule(
        r"unrecognized command.line option .-std=|too old version of GCC",
        sample="g++: error: unrecognized command line option '-std=c++20'",
        fix="the host compiler is too old. Install a newer one, and set CXX to it",
    ),
    Rule(
        r"""(?x)
        / ( avx512 (?: f | bw | cd | dq | vl | bf16 | fp16 | vnni | vbmi2? )
          | avxvnni | bmi2? | f16c | gfni | lzcnt | sha ) intrin\.h .* target\ specific\ option
        """,
        sample="/f16cintrin.h:52:1: error: inlining failed in call to 'f': target specific option",
        fix="this code uses {0} intrinsics: {change}",
        change=Change("host_flags", ("-m{0}",)),
    ),
    Rule(
        r"always_inline function '\w+' requires target feature '([\w.-]+)'",
        sample="error: always_inline function '_mm_crc32_u8' requires target feature 'crc32', but",
        fix="this code uses intrinsics of {0}: {change}",
        change=Change("host_flags", ("-m{0}",)),
    ),
    Rule(
        r"/(?:avx2?|fma|popcnt|[pst]mm)intrin\.h.*target specific option",
        sample="/avxintrin.h:141:1: error: inlining failed in call to 'f': target specific option",
        fix="this code uses SIMD intrinsics: {change}",
        change=Change("simd", "avx2"),
    ),
    Rule(
        r"inlining failed in call to .*always_inline.*target specific option",
        sample="error: inlining failed in call to 'always_inline' 'f': target specific option",
        fix="this code uses intrinsics: give the host compiler the flag of their instruction set",
    ),
    Rule(
        r"recompile with -fPIC",
        sample="ld: a.o: relocation R_X86_64_32 can not be used here; recompile with -fPIC",
        fix="a linked library or object is not position-independent. Compile it with `-fPIC`",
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
    wording: Wording
    in_device_source: bool


def _needed_capability(error: str, facts: Facts) -> int | None:
    """The first architecture that has what the failed target lacks."""
    if match := _REQUIRED_TARGET.search(error):
        return int(match[1])
    if facts.capability and _TOO_OLD.search(error):
        for pattern, first in _INTRINSICS.items():
            if facts.capability < first and re.search(pattern, error):
                return first
    return None


def _old_target_fix(first: int, wording: Wording) -> str:
    kept = [code for code in wording.targets if capability(code.partition("_")[2]) >= first]
    archs = ",".join(dict.fromkeys([f"sm_{first}", *kept]))
    fix = f"this code needs sm_{first} or later, so leave older targets out: {wording.arch(archs)}"
    # min-arch only drops targets, so one has to be left.
    if kept and not wording.is_torchs_interface:
        fix += f"; or for this code alone, {wording.change(Change('min_arch', str(first)))}"
    return fix


def _worded(rule: Rule, groups: tuple[str, ...], facts: Facts) -> str:
    clauses = {"install": facts.install}
    if rule.arch:
        clauses["arch"] = facts.wording.arch(rule.arch)
    if rule.change:
        field, value = rule.change
        if isinstance(value, tuple):
            value = tuple(flag.format(*groups) for flag in value)
        elif isinstance(value, str):
            text = value.format(*groups)
            value = int(text) if text.isdecimal() else text
        clauses["change"] = facts.wording.change(Change(field, value), facts.in_device_source)
    return rule.fix.format(*groups, **clauses)


def missing_header(error: str) -> str | None:
    """The header that an error says was not found, as its #include spells it."""
    match = _MISSING_HEADER.search(error)
    return next(filter(None, match.groups())) if match else None


def known_fix(error: str, facts: Facts) -> str | None:
    if header := missing_header(error):
        return header_fix(header, facts.cuda_release, facts.on_rocm, facts.wording)
    if match := MISSING_LIBRARY.search(error):
        return library_fix(match[1], facts.cuda_release, facts.wording)
    if edit := edit_for_removed_name(error):
        return edit
    for rule in RULES:
        if match := re.search(rule.pattern, error, re.S):
            return _worded(rule, match.groups(), facts)
    first = _needed_capability(error, facts)
    return _old_target_fix(first, facts.wording) if first else None
