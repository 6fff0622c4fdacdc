"""Finds the deferred sources among the inputs of a link. Most links have none, and end here."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import NamedTuple

from gpubuild.backends.cuda.on_demand.archive import Archive, holds_archive
from gpubuild.binaries.elf import mapped
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.flags.host import parse_command
from gpubuild.launcher.compilers import is_compiler


class DeferredLink(NamedTuple):
    """A link by gcc or clang, with kernels that are compiled on demand."""

    argv: Sequence[str]
    flags: tuple[str, ...]
    output: str
    own_code: Sequence[str]  # its objects, and the static libraries that hold deferred sources

    def archives(self) -> list[Archive]:
        found: list[Archive] = []
        for path in self.own_code:
            with mapped(path) as data:
                found += Archive.all_inside(data)
        return found


def _is_deferred(path: str) -> bool:
    with contextlib.suppress(OSError), mapped(path) as data:  # the linker names a missing file
        return holds_archive(data)
    return False


def deferred_link(argv: Sequence[str], environment: Environment) -> DeferredLink | None:
    name = os.path.basename(argv[0])
    if name == "nvcc" or not is_compiler(name):
        return None
    try:
        command = parse_command(argv, environment.cwd)
    except UsageError:
        return None  # the compiler has its own words for it
    deferred = [
        path for path in command.inputs if path.endswith((".o", ".a")) and _is_deferred(path)
    ]
    if command.action != "link" or "-r" in command.flags or not deferred:
        return None
    own_code = dict.fromkeys([*deferred, *(path for path in command.inputs if path.endswith(".o"))])
    return DeferredLink(argv, command.flags, command.output or "a.out", list(own_code))
