"""The variables and the working folder that a build starts from, as one value.

A front door makes an `Environment`, and all the code below it asks that value and never the
process. So one process can serve builds with different variables, and a build can say afterwards
which variables it depended on.
"""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import MappingProxyType

from gpubuild.errors import UsageError

# `run` and `install` set these for their children: a folder that stands for that one command and
# receives their events, and the path of the launcher.
COMMAND_VARIABLE = "_GPUBUILD_COMMAND"
LAUNCHER_VARIABLE = "_GPUBUILD_LAUNCHER"
# `wheels` sets this for its children. Whichever front door they use, they build for other machines.
SHIPPING_VARIABLE = "_GPUBUILD_SHIPPING"


@dataclass(frozen=True, eq=False)
class Environment:
    """A snapshot of the variables that records the name of each one that is asked for."""

    _variables: Mapping[str, str] = field(repr=False)  # any of them may hold a secret
    cwd: Path
    # Every copy that is derived from this one adds to the same record.
    _read: set[str] = field(default_factory=set, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_variables", MappingProxyType(dict(self._variables)))

    @classmethod
    def current(cls) -> Environment:
        """This process's, as it is now."""
        try:
            cwd = Path.cwd()
        except FileNotFoundError:  # it was deleted, which a build with absolute paths survives
            cwd = Path()
        return cls(os.environ, cwd)  # noqa: TID251

    def with_variables(self, changes: Mapping[str, str | None]) -> Environment:
        """A copy with these variables set. None unsets one."""
        merged = {**self._variables, **changes}
        kept = {name: value for name, value in merged.items() if value is not None}
        return replace(self, _variables=kept)

    def for_child(self) -> dict[str, str]:
        """All the variables, for another process to inherit. This counts as reading none."""
        return dict(self._variables)

    @property
    def names_read(self) -> list[str]:
        """The variables that were asked for so far, whether or not they are set."""
        return sorted(self._read)

    def lookup(self, name: str) -> str | None:
        """The value, or None. For the few variables where empty and unset differ."""
        self._read.add(name)
        return self._variables.get(name)

    def get(self, name: str) -> str:
        """The value, which is empty if the variable is not set."""
        return self.lookup(name) or ""

    def matching(self, pattern: re.Pattern[str]) -> dict[str, str]:
        """The variables whose names start with a match of `pattern`."""
        return {name: self.get(name) for name in filter(pattern.match, self._variables)}

    def folders(self, name: str) -> list[str]:
        """The entries of a search path such as CPATH, without the empty ones."""
        return [folder for folder in self.get(name).split(os.pathsep) if folder]

    def command(self, name: str) -> tuple[str, ...]:
        """The words of a variable such as CXX. A program's path may hold blanks without quotes."""
        text = self.get(name)
        try:
            return (text,) if os.path.isfile(text) else tuple(shlex.split(text))
        except ValueError as error:
            raise UsageError(f"{name} cannot be read: {error}", "correct its quotes") from None

    @property
    def exec_path(self) -> list[str]:
        """The folders where programs are looked for."""
        path = self.lookup("PATH")
        return (os.defpath if path is None else path).split(os.pathsep)

    def which(self, program: str, *folders: str | Path) -> str | None:
        """The path of a program: in `folders` if any are given, and otherwise on PATH."""
        path = os.pathsep.join(map(str, folders or self.exec_path))
        return shutil.which(program, path=path)  # noqa: TID251

    def absolute(self, path: str | os.PathLike[str]) -> str:
        return os.path.normpath(os.path.join(self.cwd, path))


def export(name: str, value: str | None) -> None:
    """Set or unset a variable of this process, for a build script or torch's builder to read."""
    variables = os.environ  # noqa: TID251
    if value is None:
        variables.pop(name, None)
    else:
        variables[name] = value
