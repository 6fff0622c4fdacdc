"""Turns raw flags into the keys that mean the same. Any flag without an exact key stays raw."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from gpubuild.backends.bindings.torch import NVCC_FLAGS
from gpubuild.flags import host
from gpubuild.flags.nvcc import (
    PATH_OPTIONS,
    TARGET_OPTIONS,
    Option,
    named_targets,
    parse_options,
    spell,
    values,
)
from gpubuild.model.archs import ordered

Keys = dict[str, Any]
Relocate = Callable[[str], str | None]  # a path as the table spells it; None if it is implied

_STANDARD = re.compile(r"(?:--?std=)?c\+\+(11|14|17|20|23|26)")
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
    for argument in host.arguments([flag for flag in flags if flag]):
        name = argument.flag.name
        if name in ("-D", "-U"):
            groups.append((name + argument.value,))
        elif not argument.value or not (host.names_headers(argument) or name == "-L"):
            groups.append(argument.words)
        # A script that is written for a shell may have "-I dir" in one word.
        elif path := relocate(argument.value.removeprefix(" ")):
            groups.append((name + path,) if name in ("-I", "-L") else (name, path))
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


def _arch_list(targets: Sequence[Option]) -> str | None:
    """The targets of these options, unless a list cannot say them."""
    unquoted = [Option(name, re.sub(r"[\\\"']", "", value or "")) for name, value in targets]
    try:
        pairs, keywords = named_targets(unquoted)
    except ValueError:
        return None
    if keywords:
        return keywords[0] if len(targets) == 1 else None
    # The other forms of -arch are clearer as the script wrote them.
    is_simple = all(re.fullmatch(r"sm_\d+", value) for value in values(unquoted, "-arch"))
    if not is_simple or values(targets, "-code"):
        return None
    # In a list, each architecture makes only its own code.
    if any(code not in (f"sm_{arch}", f"compute_{arch}") for arch, code in pairs):
        return None
    names = []
    for arch in ordered(arch for arch, _ in pairs):
        dotted = re.sub(r"(?=\d[af]?$)", ".", arch)  # 9.0a for 90a
        ptx = "+PTX" if (arch, f"compute_{arch}") in pairs else ""
        names.append(dotted + ptx if (arch, f"sm_{arch}") in pairs else f"compute_{arch}")
    return ";".join(names) or None


def device_keys(options: Sequence[Option], with_torch: bool, relocate: Relocate) -> Keys:
    """The keys of the `cuda` section, and the `std` that nvcc was given."""
    implied = [Option("-Xcompiler", "-fPIC"), *parse_options(NVCC_FLAGS if with_torch else ())]
    targets = [option for option in options if option.name in TARGET_OPTIONS]
    keys: Keys = {"archs": _arch_list(targets)}
    implied += targets if keys["archs"] else []
    raw = []
    for option in _without_default_level(list(options), lambda option: spell([option])[0]):
        name, value = option
        if name == "-use_fast_math":
            keys["fast-math"] = True
        elif name == "-maxrregcount" and re.fullmatch(r"[1-9][0-9]{0,2}", value or ""):
            keys["max-registers"] = int(value or "")
        elif name == "-cudart" and value in ("static", "shared", "none"):
            keys["cudart"] = value
        elif name == "-rdc":
            keys["rdc"] = value == "true"
        elif name == "-std" and (standard := _STANDARD.fullmatch(value or "")):
            keys["std"] = int(standard[1])
        elif name in (*PATH_OPTIONS, "-L"):
            raw += [Option(name, path)] if (path := relocate(value or "")) else []
        elif name != "-t" and option not in implied:
            raw.append(option)
    return keys | {"flags": spell(raw)}
