"""The tag in a wheel's name, which says which Pythons and systems can install it."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator, Sequence

from gpubuild.backends.base import Plan
from gpubuild.backends.bindings.python import parse_release
from gpubuild.machine.python import Python
from gpubuild.model import Extension

_MACOS_FLAG = re.compile(r"-mmacosx?-version-min=([0-9]+)(?:\.([0-9]+))?")
_MACOS_PLATFORM = re.compile(r"macosx_([0-9]+)_(?:([0-9]+)_)?(\w+)")


def _macos_floors(plans: Sequence[Plan]) -> Iterator[tuple[int, int]]:
    """The oldest macOS that each source was compiled for. A compiler obeys the last such flag."""
    for plan in plans:
        for unit in plan.units:
            for major, minor in _MACOS_FLAG.findall(" ".join(unit.command))[-1:]:
                yield int(major), int(minor or 0)


def _macos_tag(release: tuple[int, int], processor: str) -> str:
    if processor == "arm64":
        release = max(release, (11, 0))
    # From macOS 11 on, installers accept no minor version but 0.
    major, minor = release if release < (11, 0) else (release[0], 0)
    return f"macosx_{major}_{minor}_{processor}"


def platform_tag(python: Python, plans: Sequence[Plan]) -> str:
    system = re.sub(r"[-.]", "_", python.platform)
    if not (macos := _MACOS_PLATFORM.fullmatch(system)):
        return system
    # A universal2 Python still compiles for one processor.
    processor = macos[3] if macos[3] in ("arm64", "x86_64") else platform.machine()
    pythons = int(macos[1]), int(macos[2] or 0)
    return _macos_tag(max(_macos_floors(plans), default=pythons), processor)


def wheel_tag(extensions: Sequence[Extension], python: Python, plans: Sequence[Plan]) -> str:
    system = platform_tag(python, plans)
    floors = [parse_release(e.settings.abi3, "abi3") for e in extensions if e.settings.abi3]
    if len(floors) == len(extensions) and not python.free_threaded:
        return "cp{}{}-abi3-{}".format(*max(floors), system)
    name, abi = python.extension_suffix.lstrip(".").split("-")[:2]
    short, abi = ("cp", f"cp{abi}") if name == "cpython" else ("pp", f"{name}_{abi}")
    return "{}{}{}-{}-{}".format(short, *python.version, abi, system)


def with_macos_floor(tag: str, plans: Sequence[Plan]) -> str:
    """The tag that setuptools chose for extensions of its own, raised to what ours need."""
    interpreter, _, system = tag.rpartition("-")
    if not (macos := _MACOS_PLATFORM.fullmatch(system)):
        return tag
    release = max([(int(macos[1]), int(macos[2] or 0)), *_macos_floors(plans)])
    return f"{interpreter}-{_macos_tag(release, macos[3])}"
