"""The Python that an extension is built for."""

from __future__ import annotations

import json
import os
import re
import shlex
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.machine.command import ask

_QUESTION = (
    "import sys; del sys.path[:sys.path[0] == '']; import json, sysconfig as c;"
    " print(json.dumps([sys.version_info[:2], c.get_paths(), c.get_config_var('EXT_SUFFIX'),"
    " sys.path, c.get_platform()]))"
)
# The folders that pip, `python -m build` and uv make for one build.
_BUILD_ENVIRONMENT = re.compile(
    r"""
      /(pip-)?build-env-\w{8}(/|$)    # /tmp/pip-build-env-k2x_9f1a/overlay
    | /builds-v[0-9]+/\.tmp           # ~/.cache/uv/builds-v0/.tmpQ3xLhz
    """,
    re.VERBOSE,
)
# Under `run` and `install`, the Python in which gpubuild itself is installed.
OWN_PYTHON_VARIABLE = "_GPUBUILD_OWN_PYTHON"
# pip isolates a build through these, and so hides the environment that it installs into.
_ISOLATION = ("PYTHONPATH", "PYTHONHOME", "PYTHONNOUSERSITE")


def is_temporary(path: str | Path) -> bool:
    """Whether `path` is in an installer's build environment, which is gone after the build."""
    return bool(_BUILD_ENVIRONMENT.search(str(path)))


def _first(entries: Iterable[str], name: str, holding: str) -> Path | None:
    folders = (Path(entry, name) for entry in entries)
    return next((folder for folder in folders if (folder / holding).exists()), None)


@dataclass(frozen=True)
class Python:
    """An interpreter to build for, which need not be the one that runs gpubuild."""

    executable: str
    version: tuple[int, int]
    include_dirs: tuple[str, ...]
    extension_suffix: str
    site_packages: str
    own_path: tuple[str, ...]
    build_path: tuple[str, ...] = ()  # gpubuild's, where that is another environment
    platform: str = ""  # as `sysconfig.get_platform` gives it

    @property
    def free_threaded(self) -> bool:
        return bool(re.match(r"\.cpython-[0-9]+t", self.extension_suffix))

    @property
    def install_command(self) -> str:
        """The command to advise for installing a package here. uv's environments have no pip."""
        executable = shlex.quote(self.executable)
        config = Path(self.executable).parent.parent / "pyvenv.cfg"
        by_uv = config.is_file() and b"\nuv = " in config.read_bytes()
        if by_uv and not self.find_package("pip", own_only=True):
            return f"uv pip install --python {executable}"
        return f"{executable} -m pip install"

    @property
    def search_path(self) -> tuple[str, ...]:
        return self.own_path + self.build_path

    def find_package(
        self, name: str, holding: str = "__init__.py", own_only: bool = False
    ) -> Path | None:
        """The folder of an installed package, without importing it."""
        return _first(self.own_path if own_only else self.search_path, name, holding)

    def find_build_package(self, name: str, holding: str) -> Path | None:
        """As `find_package`, but a copy that was fetched as a build requirement wins."""
        return _first([*filter(is_temporary, self.search_path), *self.search_path], name, holding)


def _absolute(entries: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(os.path.abspath(entry) for entry in entries if entry))


def find_python(environment: Environment, executable: str | None = None) -> Python:
    """Describe `executable`, else the Python that GPUBUILD_PYTHON names, else this one."""
    executable = executable or environment.get("GPUBUILD_PYTHON") or sys.executable
    here, paths = _absolute(sys.path), sysconfig.get_paths()
    isolated = paths["platlib"] not in here and any(map(is_temporary, here))
    if executable == sys.executable and not isolated:
        version, suffix, search = sys.version_info[:2], sysconfig.get_config_var("EXT_SUFFIX"), here
        platform = sysconfig.get_platform()
    else:
        unisolated = environment.with_variables(dict.fromkeys(_ISOLATION))
        answer = ask([executable, "-c", _QUESTION], unisolated)
        try:
            version, paths, suffix, search, platform = json.loads(answer.stdout.splitlines()[-1])
        except (ValueError, IndexError):
            raise UsageError(f"{executable} is not a working Python: {answer.stderr}") from None
    own = _absolute([*search, paths["platlib"]])
    return Python(
        executable,
        (version[0], version[1]),
        tuple(dict.fromkeys([paths["include"], paths["platinclude"]])),
        suffix,
        paths["platlib"],
        own,
        tuple(entry for entry in here if entry not in own),
        platform,
    )
