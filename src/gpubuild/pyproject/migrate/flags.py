"""Turns raw flags into the keys that mean the same. Any flag without an exact key stays raw."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from gpubuild.backends.bindings.torch import NVCC_FLAGS
from gpubuild.flags.host import (
    grouped,
)
from gpubuild.flags.nvcc import PATH_OPTIONS, Option, parse_options, spell, values

Keys = dict[str, Any]
Relocate = Callable[[str], str | None]  # a path as the table spells it; None if it is implied

_STANDARD = re.compile(r"(?:--?std=)?c\+\+(11|14|17|20|23|26)")
_PATH_FLAG = re.compile(r"(-isystem|-include|-iquote|-I|-L) ?(.+)", re.S)
# These keys reach the host code of device sources too.
_HOST_KEYS: dict[tuple[str, ...], Keys] = {
    ("-ffast-math",): {"fast-math": True},
    ("-march=native",): {"simd": "native"},
    ("-mavx2", "-mfma"): {"simd": "avx2"},
}


def _without_default_level(groups: list[Any], name: Callable[[Any], str]) -> list[Any]:
    levels = [group for group in groups if re.fullmatch(r"-O\w*", name(group))]
    is_default = bool(levels) and name(levels[-1]) == "-O3"
    return [group for group in groups if not (is_default and group in levels)]


def with_paths(flags: Sequence[str], relocate: Relocate) -> list[tuple[str, ...]]:
    """Each flag of gcc with its value, and any path in it relocated."""
    groups: list[tuple[str, ...]] = []
    for group in grouped([flag for flag in flags if flag]):
        if not (match := _PATH_FLAG.fullmatch(" ".join(group))):
            groups.append(("".join(group),) if group[0] in ("-D", "-U") else group)
        elif path := relocate(match[2]):
            groups.append((match[1] + path,) if len(match[1]) == 2 else (match[1], path))
    return groups


def host_keys(flags: Sequence[str], device: Sequence[Option] | None, relocate: Relocate) -> Keys:
    """`device` holds the options of the device sources, where there are any."""
    groups = _without_default_level(with_paths(flags, relocate), lambda group: group[0])
    words = {group[0] for group in groups}
    everywhere = words if device is None else words & set(values(device, "-Xcompiler"))
    # Keys come before raw flags, so a flag that another one overrides must keep its place.
    if any(re.match(r"-fno-.*math|-mno-", word) for word in words):
        everywhere = set()
    keys: Keys = {"openmp": "-fopenmp" in words, "lto": "-flto" in words}
    absorbed = {"-fPIC", "-fopenmp", "-flto"}
    for needed, meaning in _HOST_KEYS.items():
        if everywhere.issuperset(needed) and not meaning.keys() & keys.keys():
            keys |= meaning
            absorbed.update(needed)
    raw: list[str] = []
    for group in groups:
        if standard := _STANDARD.fullmatch(group[0]):
            keys["std"] = int(standard[1])
        elif group[0] not in absorbed:
            raw += group
    return keys | {"flags": raw}


def _arch_list(options: Sequence[Option]) -> str | None:
    """The targets of these options, unless a list cannot say them."""
    codes: set[tuple[int, str, str]] = set()
    for name, value in options:
        text = re.sub(r"[\\\"'\[\]]", "", value or "")
        if name == "-arch" and text in ("native", "all", "all-major") and len(options) == 1:
            return text
        if name == "-arch" and re.fullmatch(r"sm_\d+", text):
            text = f"arch=compute_{text[3:]},code={text},compute_{text[3:]}"
        match = re.fullmatch(r"arch=compute_((\d+)([af]?)),code=((?:,?(?:sm|compute)_\1)+)", text)
        if not match:
            return None
        codes |= {(int(match[2]), match[3], kind) for kind in re.findall("sm|compute", match[4])}
    names = []
    for number, suffix in sorted({code[:2] for code in codes}):
        dotted = f"{number // 10}.{number % 10}{suffix}"
        ptx = "+PTX" if (number, suffix, "compute") in codes else ""
        names.append(
            dotted + ptx if (number, suffix, "sm") in codes else f"compute_{number}{suffix}"
        )
    return ";".join(names) or None


def device_options(flags: Sequence[str]) -> list[Option]:
    joined: list[str] = []
    for flag in flags:
        if joined and re.fullmatch(r"--?(maxrregcount|cudart)", joined[-1]):
            joined[-1] += f"={flag}"
        else:
            joined.append(flag)
    return parse_options(joined)


def device_keys(options: Sequence[Option], with_torch: bool, relocate: Relocate) -> Keys:
    """The keys of the `cuda` section, and the `std` that nvcc was given."""
    implied = [Option("-Xcompiler", "-fPIC"), *parse_options(NVCC_FLAGS if with_torch else ())]
    targets = [option for option in options if option.name in ("-gencode", "-arch", "-code")]
    keys: Keys = {"archs": _arch_list(targets)}
    implied += targets if keys["archs"] else []
    raw = []
    for option in _without_default_level(list(options), lambda option: option.name):
        name, value = option
        if re.fullmatch(r"--?use_fast_math", name):
            keys["fast-math"] = True
        elif registers := re.fullmatch(r"--?maxrregcount=([1-9][0-9]{0,2})", name):
            keys["max-registers"] = int(registers[1])
        elif runtime := re.fullmatch(r"--?cudart=(static|shared|none)", name):
            keys["cudart"] = runtime[1]
        elif name == "-rdc":
            keys["rdc"] = value == "true"
        elif name == "-std" and (standard := _STANDARD.fullmatch(value or "")):
            keys["std"] = int(standard[1])
        elif name in (*PATH_OPTIONS, "-L"):
            raw += [Option(name, path)] if (path := relocate(value or "")) else []
        elif name != "-t" and option not in implied:
            raw.append(option)
    return keys | {"flags": spell(raw)}
