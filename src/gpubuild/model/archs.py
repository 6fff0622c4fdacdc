"""One forgiving parser for architecture lists, however people type them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from gpubuild.errors import UsageError

KEYWORDS = ("native", "all", "all-major", "common")

_RENAMED = {101: 110}  # Jetson Thor, in CUDA 13
# These boards and the discrete GPUs of their generation do not run each other's machine code.
_JETSONS = (53, 62, 72, 87)
_UNIFIED_ARM_CUDA = (13, 2)  # from here on Xavier and Orin do run that of discrete GPUs

_GENERATIONS = {
    "kepler+tesla": "3.7",
    "kepler": "3.5+ptx",
    "maxwell+tegra": "5.3",
    "maxwell": "5.0 5.2+ptx",
    "pascal": "6.0 6.1+ptx",
    "volta+tegra": "7.2",
    "volta": "7.0+ptx",
    "turing": "7.5+ptx",
    "ampere+tegra": "8.7",
    "ampere": "8.0 8.6+ptx",
    "ada": "8.9+ptx",
    "hopper": "9.0+ptx",
    "blackwell+tegra": "11.0",
    "blackwell": "10.0 10.3 12.0 12.1+ptx",
    "rubin": "10.7+ptx",
}
# Keywords carry PTX anyway, so a `+PTX` after one changes nothing.
_NAMES = _GENERATIONS | {word: word for word in KEYWORDS} | {"auto": "native"}
_NVIDIA = re.compile(
    r"""
    (?P<prefix> sm_? | compute_? )?
    (?P<major> [3-9] | [12][0-9] ) \.? (?P<minor> [0-9] )    # 8.6, 86, sm_120
    (?P<suffix> [af]? )                                      # 9.0a, 100f
    (?P<kind> \+ptx | -real | -virtual )?                    # torch's 8.6+PTX, CMake's 86-real
    """,
    re.VERBOSE,
)
_AMD = re.compile(
    r"""
    gfx (?: [0-9]{1,2} [0-9] [0-9a-f]       # gfx90a, gfx1100
          | [0-9-]+ -generic )              # gfx10-3-generic
    (?: : (?:xnack|sramecc) [+-] )*         # gfx942:sramecc+:xnack-
    """,
    re.VERBOSE,
)
_INTEL = re.compile(
    r"""
    (?: pvc | bmg | dg[12] | acm | ats | mtl | arl | lnl | ptl | tgl | adl | rpl | wcl | xe )
    [a-z0-9_-]*    # pvc, bmg-g21, xe2-hpg
    """,
    re.VERBOSE,
)
# What separates the items of a list as people paste it: from a shell, from CMake, from Python, or
# from a page with curly quotes, an ideographic comma, a zero-width space or a byte order mark.
_SEPARATORS = " ;,\"'\\[]\u2018\u2019\u201c\u201d\u3001\u200b\ufeff"


@dataclass(frozen=True)
class Archs:
    """A parsed list. NVIDIA targets are spelled `80` or `90a`, in ascending order."""

    sass: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    keywords: tuple[str, ...] = ()
    amd: tuple[str, ...] = ()
    intel: tuple[str, ...] = ()

    def __str__(self) -> str:
        nvidia = [f"sm_{a}" for a in self.sass] + [f"compute_{a}" for a in self.ptx]
        return " ".join([*nvidia, *self.amd, *self.intel, *self.keywords])


def capability(arch: str) -> int:
    """90 for `90a`."""
    return int(arch.rstrip("af"))


def ordered(archs: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(set(archs), key=lambda arch: (capability(arch), arch)))


def runs_on(code: str, gpu: int, cuda: tuple[int, ...] = ()) -> bool:
    """Whether `code`, as `sm_80` or `compute_90a`, serves a GPU of this capability.

    `cuda` is the release that compiled it, if known. The rules for Jetson boards are those of
    `torch.cuda.DEVICE_REQUIREMENT`. pyproject/guard_runtime.py has a copy that stands alone.
    """
    kind, _, arch = code.partition("_")
    built, gpu = (_RENAMED.get(number, number) for number in (capability(arch), gpu))
    if arch.endswith("a") or (kind == "sm" and built in _JETSONS):
        return gpu == built
    if kind == "sm" and gpu in _JETSONS and (gpu not in (72, 87) or cuda < _UNIFIED_ARM_CUDA):
        return False
    if kind == "sm" or arch.endswith("f"):
        return gpu // 10 == built // 10 and gpu >= built
    return kind == "compute" and gpu >= built


def dotted(number: int) -> str:
    """`8.6` for 86."""
    return f"{number // 10}.{number % 10}"


def _tokens(text: str) -> list[str]:
    # NFKC turns full-width digits and separators into ASCII.
    plain = " ".join(unicodedata.normalize("NFKC", text).split())
    plain = re.sub(r"(?i) ?\+ ?(ptx)", r"+\1", plain)
    return re.findall(f"[^{re.escape(_SEPARATORS)}]+", plain)


def parse_archs(text: str, origin: str, *, as_cmake: bool = False) -> Archs:
    """Parse `text`. An error names `origin`, the flag or variable that the text came from.

    With `as_cmake` a bare number means PTX as well as machine code, as it does to CMake.
    """
    sass: list[str] = []
    ptx: list[str] = []
    named: dict[str, list[str]] = {"keywords": [], "amd": [], "intel": []}
    for typed in _tokens(text):
        name = typed.lower()
        for token in _NAMES.get(name.removesuffix("+ptx"), name).split():
            if match := _NVIDIA.fullmatch(token):
                arch = match["major"] + match["minor"] + match["suffix"]
                prefix, kind = match["prefix"] or "", match["kind"]
                virtual = prefix.startswith("compute") or kind == "-virtual"
                cmake_bare = as_cmake and not prefix and not kind
                if not virtual:
                    sass.append(arch)
                if virtual or cmake_bare or kind == "+ptx":
                    ptx.append(arch)
            elif token in KEYWORDS:
                named["keywords"].append(token)
            elif _AMD.fullmatch(token):
                named["amd"].append(token)
            elif _INTEL.fullmatch(token):
                named["intel"].append(token)
            else:
                raise UsageError(
                    f"{origin}: {typed!r} is not a GPU architecture (in {text!r})",
                    "write a list such as '8.0;9.0a', '8.6+PTX', 'native', 'gfx942' or 'pvc'",
                )
    unique = {kind: tuple(dict.fromkeys(names)) for kind, names in named.items()}
    archs = Archs(ordered(sass), ordered(ptx), **unique)
    if archs == Archs():
        raise UsageError(f"{origin}: {text!r} names no GPU architecture", "name one, such as 8.0")
    return archs
