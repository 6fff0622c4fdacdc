"""Raw flags, written for nvcc or for hipcc, as clang takes them."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from gpubuild.errors import UsageError

_FLUSH = "-fgpu-flush-denormals-to-zero"
_LOOSE_DIVISION = "-fno-hip-fp32-correctly-rounded-divide-sqrt"
# What nvcc's fast math means. -ffast-math would also change host code, and assume away NaN.
FAST_MATH = (_FLUSH, _LOOSE_DIVISION, "-fcuda-approx-transcendentals")
RDC = "-fgpu-rdc"

# Names are given without their dashes, since nvcc takes most with one or two.
_SWITCHES = {
    "use_fast_math": FAST_MATH,
    "use-fast-math": FAST_MATH,
    "lineinfo": ("-gline-tables-only",),
    "generate-line-info": ("-gline-tables-only",),
    "G": ("-g",),
    "device-debug": ("-g",),
    "dc": (RDC,),
    "device-c": (RDC,),
    "disable-warnings": ("-w",),
}
_BY_VALUE = {
    "ftz": {"true": _FLUSH, "false": "-fno-gpu-flush-denormals-to-zero"},
    "prec-div": {"false": _LOOSE_DIVISION},
    "prec-sqrt": {"false": _LOOSE_DIVISION},
    "fmad": {"false": "-ffp-contract=off"},
    "rdc": {"true": RDC},
    "relocatable-device-code": {"true": RDC},
    "default-stream": {"per-thread": "-fgpu-default-stream=per-thread"},
}
_PREFIXES = {
    "define-macro": "-D",
    "undefine-macro": "-U",
    "include-path": "-I",
    "optimize": "-O",
    "std": "-std=",
}
_RENAMED = {"pre-include": "-include", "system-include": "-isystem", "isystem": "-isystem"}
_FOR_HOST = ("Xcompiler", "compiler-options")
_ARCHS = ("offload-arch", "amdgpu-target")
_FOR_NVIDIA = re.compile(
    r"expt-.*|extended-lambda|allow-unsupported-compiler|forward-unknown-.*|res(ource)?-usage"
    r"|Wno-deprecated-gpu-targets|extra-device-vectorization|dlto|dlink|restrict|Wreorder"
)
_FOR_NVIDIA_WITH_VALUE = re.compile(
    r"X(ptxas|cicc|cudafe|fatbin|nvlink)|(ptxas|nvlink)-options|gencode|generate-code|arch|code"
    r"|gpu-(architecture|code)|t|threads|ccbin|compiler-bindir|diag-(suppress|warn|error)|cudart"
    r"|maxrregcount|split-compile|compress-mode|static-global-template-stub|x"
)
_NVCC_WARNINGS = re.compile(r"all-warnings|cross-execution-space-call|default-stream-launch")
_PASSED_WITH_VALUE = ("-Xclang", "-mllvm", "-Xarch_host", "-Xarch_device", "-Xlinker", "-D", "-I")


@dataclass
class Translated:
    flags: list[str] = field(default_factory=list)
    archs: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)


def for_host(flags: Sequence[str]) -> Iterator[str]:
    """Keep the flags that would change or break device code to the host's side."""
    for flag in flags:
        if re.match(r"-m(?!llvm)|-ffast-math|-Ofast|-funsafe-math", flag):
            yield "-Xarch_host"
        yield flag


def _takes_value(name: str) -> bool:
    named = (*_BY_VALUE, *_PREFIXES, *_RENAMED, *_FOR_HOST, *_ARCHS)
    return name in named or _FOR_NVIDIA_WITH_VALUE.fullmatch(name) is not None


def _add(result: Translated, spelled: str, value: str) -> None:
    name = spelled.lstrip("-")
    if name in _BY_VALUE:
        result.flags += filter(None, [_BY_VALUE[name].get(value)])
    elif name in _PREFIXES:
        result.flags.append(_PREFIXES[name] + value)
    elif name in _RENAMED:
        result.flags += [_RENAMED[name], value]
    elif name in _ARCHS:
        result.archs += value.split(",")
    elif name in _FOR_HOST:
        try:
            words = shlex.split(value.replace(",", " "))
        except ValueError as error:
            raise UsageError(f"{spelled} cannot be read: {error}") from None
        words = [part for word in words for part in word.split()]
        # These were meant for gcc, whose OpenMP runtime and LTO format are not clang's.
        unfit = [word for word in words if word.startswith(("-fopenmp", "-flto"))]
        result.dropped += unfit
        result.flags += for_host([word for word in words if word not in unfit])
    else:
        result.dropped.append(f"{spelled} {value}")


def translate(flags: Sequence[str]) -> Translated:
    result = Translated()
    words = list(reversed(flags))
    while words:
        word = words.pop()
        spelled, separator, value = re.split(r"([= ]|$)", word, maxsplit=1)
        name = spelled.lstrip("-") if spelled.startswith("-") else ""
        if word in _PASSED_WITH_VALUE and words:
            result.flags += [word, words.pop()]
        elif name in _SWITCHES:
            result.flags += _SWITCHES[name]
        elif _FOR_NVIDIA.fullmatch(name) or re.fullmatch(r"-t[0-9]+", word):
            result.dropped.append(word)
        elif name == "Werror" and _NVCC_WARNINGS.match(value or "".join(words[-1:])):
            result.dropped.append(f"{spelled} {value or words.pop()}")
        elif _takes_value(name):
            if not separator and not words:
                raise UsageError(f"the flag {word} has no value")
            _add(result, spelled, value if separator else words.pop())
        elif word:
            result.flags.append(word)
    return result


def is_relocatable(flags: Sequence[str]) -> bool:
    return [flag for flag in flags if flag in (RDC, "-fno-gpu-rdc")][-1:] == [RDC]
