"""Raw flags, written for nvcc or for hipcc, as clang takes them."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpubuild.errors import UsageError
from gpubuild.flags import host, nvcc, nvcc_table

_FLUSH = "-fgpu-flush-denormals-to-zero"
_LOOSE_DIVISION = "-fno-hip-fp32-correctly-rounded-divide-sqrt"
# What nvcc's fast math means. -ffast-math would also change host code, and assume away NaN.
FAST_MATH = (_FLUSH, _LOOSE_DIVISION, "-fcuda-approx-transcendentals")
RDC = "-fgpu-rdc"

# The keys are nvcc's short names.
_SWITCHES = {
    "-use_fast_math": FAST_MATH,
    "-lineinfo": ("-gline-tables-only",),
    "-G": ("-g",),
    "-dc": (RDC,),
    "-w": ("-w",),
}
_BY_VALUE = {
    "-ftz": {"true": _FLUSH, "false": "-fno-gpu-flush-denormals-to-zero"},
    "-prec-div": {"false": _LOOSE_DIVISION},
    "-prec-sqrt": {"false": _LOOSE_DIVISION},
    "-fmad": {"false": "-ffp-contract=off"},
    "-rdc": {"true": RDC},
    "-default-stream": {"per-thread": "-fgpu-default-stream=per-thread"},
}
_JOINED = {"-D": "-D", "-U": "-U", "-I": "-I", "-O": "-O", "-std": "-std="}
_SEPARATE = ("-include", "-isystem")
_DROPPED = nvcc_table.names_with(nvcc_table.Trait.NVIDIA_ONLY)
_FROM_NVCC = {*_SWITCHES, *_BY_VALUE, *_JOINED, *_SEPARATE, *_DROPPED, "-Xcompiler"}
_ARCHS = ("--offload-arch", "--amdgpu-target")
# The kinds of nvcc's -Werror that clang's -Werror= lacks.
_NVCC_WARNINGS = (
    *("all-warnings", "cross-execution-space-call", "default-stream-launch"),
    *("ext-lambda-captures-this", "missing-launch-bounds"),
)


@dataclass
class Translated:
    """clang's flags, the targets that were among them, and the flags that HIP cannot use."""

    flags: list[str] = field(default_factory=list)
    archs: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


def for_host(flags: Sequence[str]) -> Iterator[str]:
    """Keep the flags that would change or break device code to the host's side."""
    for group in host.grouped(flags):
        if re.match(r"-m(?!llvm)|-ffast-math|-Ofast|-funsafe-math", group[0]):
            yield "-Xarch_host"
        # The value of a last flag comes in the next -Xcompiler.
        yield from filter(None, group)


def _respelled(word: str) -> str:
    """Flags that only ever met hipcc may have a dash too many or too few for nvcc."""
    if not word.startswith("-"):
        return word
    bare = word.lstrip("-")
    name = re.split("[= ]", bare)[0]
    if name == "use-fast-math":
        return "-use_fast_math"
    if f"--{name}" in _ARCHS:
        return f"--{bare}".replace(" ", "=", 1)
    for dashes in ("-", "--"):
        flag = nvcc_table.BY_SPELLING.get(dashes + name)
        if flag and flag.name in _FROM_NVCC:
            return dashes + bare
    return word


def _is_for_nvcc(word: str) -> bool:
    """Whether `word` starts an option of nvcc's that clang cannot take as it stands."""
    known = nvcc_table.match(word)
    if known is None or known[0].name not in _FROM_NVCC:
        return False
    # clang has these too, and a comma in their values is text to it.
    return not (word.startswith(("-D", "-U", "-I")) or word in _SEPARATE)


def _add_host_flags(result: Translated, given: Sequence[str]) -> None:
    words: list[str] = []
    for word in given:
        # A script's quotes for the shell leave several flags in one word: '-fPIC -Wall'.
        parts = word.split()
        words += parts if host.is_flag_list(parts) else [word]
    # These were meant for gcc, whose OpenMP runtime and LTO format are not clang's.
    unfit = [word for word in words if word.startswith(("-fopenmp", "-flto"))]
    result.dropped += unfit
    result.flags += for_host([word for word in words if word not in unfit])


def _add_from_nvcc(result: Translated, argument: nvcc.Argument) -> None:
    name = argument.name
    values = nvcc.values(nvcc.options_of(argument), name)
    if name in _SWITCHES:
        result.flags += _SWITCHES[name]
    elif name in _BY_VALUE:
        result.flags += filter(None, map(_BY_VALUE[name].get, values))
    elif name in _JOINED:
        result.flags += [_JOINED[name] + value for value in values]
    elif name in _SEPARATE:
        result.flags += [word for value in values for word in (name, value)]
    elif name == "-Xcompiler":
        _add_host_flags(result, values)
    else:
        result.dropped.append(_for_note(argument))


def _for_note(argument: nvcc.Argument) -> str:
    """A flag as it was written, with a space for the `=` before its value."""
    if len(argument.words) == 1:
        return re.sub("[= ]", " ", argument.words[0], count=1)
    return " ".join(argument.words)


def _is_nvcc_werror(word: str, following: str) -> bool:
    """nvcc's -Werror takes a list of kinds. clang's stands alone, or names one of its warnings."""
    known = nvcc_table.match(word)
    if known is None or known[0].name != "-Werror":
        return False
    if known[1] is None:
        return bool(following) and not following.startswith(("-", "@"))
    return known[1].startswith(_NVCC_WARNINGS)


def translate(flags: Sequence[str]) -> Translated:
    result = Translated()
    rest = deque(flags)
    while rest:
        given = rest.popleft()
        if not given:
            continue
        word = _respelled(given)
        if _is_for_nvcc(word) or _is_nvcc_werror(word, rest[0] if rest else ""):
            argument = nvcc.take_argument(word, rest)
            _add_from_nvcc(result, argument._replace(words=(given, *argument.words[1:])))
            continue
        flag, value, words = host.take_argument(word, rest)
        if not all(words) and not rest:
            raise UsageError(f"the flag {given} has no value")
        if flag.name in _ARCHS:
            result.archs += value.split(",")
        else:
            result.flags += words
    return result


def is_relocatable(flags: Sequence[str]) -> bool:
    return [flag for flag in flags if flag in (RDC, "-fno-gpu-rdc")][-1:] == [RDC]
