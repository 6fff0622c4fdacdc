"""The tag in a wheel's name, which says which Pythons and systems can install it."""

from __future__ import annotations

import platform
import re
from collections.abc import Iterator, Sequence

from packaging.tags import Tag, cpython_tags, mac_platforms

from gpubuild.backends.bindings.python import parse_release
from gpubuild.backends.plan import Plan
from gpubuild.machine.python import Python

_MACOS_FLAG = re.compile(r"-mmacosx?-version-min=([0-9]+)(?:\.([0-9]+))?")  # ...-min=13.3
_MACOS_PLATFORM = re.compile(r"macosx_([0-9]+)_(?:([0-9]+)_)?(\w+)")  # macosx_10_15_x86_64


def _macos_floors(plans: Sequence[Plan]) -> Iterator[tuple[int, int]]:
    """The oldest macOS that each source was compiled for. A compiler obeys the last such flag."""
    for plan in plans:
        for unit in plan.units:
            for major, minor in _MACOS_FLAG.findall(" ".join(unit.command))[-1:]:
                yield int(major), int(minor or 0)


def _macos_tag(release: tuple[int, int], processor: str) -> str:
    """The most specific tag that an installer on that release of macOS accepts."""
    if processor == "arm64":
        release = max(release, (11, 0))
    return next(mac_platforms(release, processor))


def platform_tag(python: Python, plans: Sequence[Plan]) -> str:
    system = re.sub(r"[-.]", "_", python.platform)
    if not (macos := _MACOS_PLATFORM.fullmatch(system)):
        return system
    # A universal2 Python still compiles for one processor.
    processor = macos[3] if macos[3] in ("arm64", "x86_64") else platform.machine()
    pythons = int(macos[1]), int(macos[2] or 0)
    return _macos_tag(max(_macos_floors(plans), default=pythons), processor)


def wheel_tag(plans: Sequence[Plan], python: Python) -> Tag:
    """The tag for these modules. It is made for `python`, which need not be the one that runs."""
    system = platform_tag(python, plans)
    stable_since = [plan.extension.settings.abi3 for plan in plans]
    if all(stable_since):
        major, minor = max(parse_release(release or "", "abi3") for release in stable_since)
        return Tag(f"cp{major}{minor}", "abi3", system)
    # The suffix is such as .cpython-314t-x86_64-linux-gnu.so or .pypy311-pp73-x86_64-linux-gnu.so.
    implementation, abi = python.extension_suffix.lstrip(".").split("-")[:2]
    if implementation == "cpython":
        return next(cpython_tags(python.version, [f"cp{abi}"], [system]))
    return Tag("pp{}{}".format(*python.version), f"{implementation}_{abi}", system)


def with_macos_floor(tag: Tag, plans: Sequence[Plan]) -> Tag:
    """The tag that setuptools chose for extensions of its own, raised to what ours need."""
    if not (macos := _MACOS_PLATFORM.fullmatch(tag.platform)):
        return tag
    release = max([(int(macos[1]), int(macos[2] or 0)), *_macos_floors(plans)])
    return Tag(tag.interpreter, tag.abi, _macos_tag(release, macos[3]))
