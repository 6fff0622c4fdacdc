"""Lends an older setuptools to a build script that fails for want of something that was removed.

This runs inside the script's process. After such a failure it fetches that setuptools into the
overlay and starts the process again, so a script that works with the installed one never meets it.
"""

from __future__ import annotations

import os
import re
import shutil
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from types import TracebackType

from packaging.requirements import Requirement

from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.inject.supply import fetch_into, folder_for_project, put_first
from gpubuild.machine.python import find_python
from gpubuild.report.relay import relay

# What to lend, in the order of trying.
_RELEASES = (
    # It has pkg_resources, `dry_run`, easy_install and package_index.
    ("setuptools<80",),
    # It has pkg_resources.extern, dep_util and msvccompiler, and no bdist_wheel of its own.
    ("setuptools<70", "wheel<0.46"),
)
_OF_SETUPTOOLS = re.compile(
    r"""
      '(pkg_resources|setuptools|distutils)['.]     # No module named 'pkg_resources'
    | '_?dry_run'                                   # an unexpected keyword argument 'dry_run'
    """,
    re.VERBOSE,
)


def _is_removal(error: BaseException) -> bool:
    is_of_a_name = isinstance(error, ImportError | AttributeError | TypeError)
    return is_of_a_name and bool(_OF_SETUPTOOLS.search(str(error)))


def _older_than_the_one_in_use() -> tuple[str, ...] | None:
    found = next(iter(metadata.distributions(name="setuptools")), None)
    for requirements in _RELEASES:
        if found and found.version not in Requirement(requirements[0]).specifier:
            return requirements
    return None


class OldSetuptools:
    """Make this before the script runs. `variables` are those that the process started with."""

    def __init__(self, overlay: str, installer: str | None, variables: Mapping[str, str]) -> None:
        self._installer = installer
        self._at_start = Environment(variables, Path.cwd())
        self._folder = folder_for_project(overlay, "setuptools")
        self._show_error = sys.excepthook

    def stand_by(self) -> None:
        """Use the setuptools that was lent to this project earlier, and watch for a failure."""
        if self._folder.exists():
            put_first(self._folder)
        sys.excepthook = self._on_error

    def _on_error(
        self, kind: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        requirements = _older_than_the_one_in_use() if _is_removal(error) else None
        if requirements and self._lend(requirements, error):
            sys.stdout.flush()
            os.chdir(self._at_start.cwd)
            argv = [sys.executable, *sys.orig_argv[1:]]
            os.execve(sys.executable, argv, self._at_start.for_child())
        self._show_error(kind, error, trace)
        if requirements:
            install = find_python(self._at_start, sys.executable).install_command
            failure = ToolchainError(
                f"the build script needs {requirements[0]}, which could not be fetched",
                " ".join([install, *(f"'{each}'" for each in requirements)]),
            )
            print(f"gpubuild: error: {failure}", file=sys.stderr)
            relay("error", str(failure))

    def _lend(self, requirements: tuple[str, ...], error: BaseException) -> bool:
        from gpubuild.report.console import say  # too slow to import for every hook

        say(
            f"gpubuild: note: fetching {requirements[0]} for this build only,"
            f" as its script needs what setuptools removed ({error})"
        )
        fetched = self._folder.with_suffix(".new")
        if not self._installer or not fetch_into(self._installer, fetched, requirements):
            return False
        shutil.rmtree(self._folder, ignore_errors=True)
        fetched.rename(self._folder)
        return True
