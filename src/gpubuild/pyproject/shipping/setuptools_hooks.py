"""Calls setuptools, which finds the packages and writes the metadata."""

from __future__ import annotations

import codecs
import configparser
import contextlib
import functools
import re
import subprocess
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyproject_hooks import BuildBackendHookCaller

from gpubuild.environment import Environment
from gpubuild.errors import BuildError, UsageError
from gpubuild.events import Listener, Note
from gpubuild.pyproject.table.extensions import module_names
from gpubuild.pyproject.table.read import lookup
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import ConfigSettings

_SETUPTOOLS = "setuptools.build_meta"
_BACKENDS = ("gpubuild.buildapi", _SETUPTOOLS, f"{_SETUPTOOLS}:__legacy__")
_DISCOVERY_KEYS = ("packages", "py-modules", "package-dir")


def has_script(tree: Tree) -> bool:
    """Whether setup.py or setup.cfg describes the packages. An sdist's setup.cfg does not."""
    config = tree.root / "setup.cfg"
    has_options = config.is_file() and b"[options" in config.read_bytes()
    return has_options or (tree.root / "setup.py").exists()


def _check_packable(tree: Tree) -> None:
    backend = lookup(tree.document, "build-system.build-backend")
    if (
        backend
        and backend not in _BACKENDS
        and not lookup(tree.document, "build-system.backend-path")
    ):
        raise UsageError(
            f"this project's wheels are made by {backend}",
            "call `gpubuild build --inplace` from its hook, or change it to gpubuild.buildapi",
        )
    marks = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    if (tree.root / "pyproject.toml").read_bytes().startswith(marks):
        raise UsageError(
            "pyproject.toml starts with a byte order mark, which pip and setuptools refuse",
            "save it as UTF-8 without a BOM",
        )


def _flat_layout(tree: Tree) -> dict[str, str]:
    """Name the packages. Left alone, setuptools takes `csrc` for one, and looks only in `src`."""
    root = tree.root
    declared = (lookup(tree.document, f"tool.setuptools.{key}") for key in _DISCOVERY_KEYS)
    if has_script(tree) or any(value is not None for value in declared):
        return {}
    if tree.table.package_dir:
        return {"package_dir": f"={tree.table.package_dir}"}
    if any(root.glob("src/**/*.py")):
        return {}
    from setuptools.discovery import FlatLayoutModuleFinder, FlatLayoutPackageFinder

    named = {name.split(".")[0] for each in tree.table.extensions for name in module_names(each)}
    named |= {tree.name.replace("-", "_")}
    found = FlatLayoutPackageFinder.find(str(root))
    tops = {
        n for n in found if "." not in n and (n in named or (root / n / "__init__.py").exists())
    }
    if len(tops) > 1 and not tops <= named:
        return {}  # setuptools asks which are meant
    if tops:
        return {"packages": ",".join(n for n in sorted(found) if n.split(".")[0] in tops)}
    modules = sorted(FlatLayoutModuleFinder.find(str(root)))
    return {"packages": "", "py_modules": ",".join(modules)}


def extra_config(environment: Environment, build_folder: Path | None) -> configparser.ConfigParser:
    """The user's settings in DIST_EXTRA_CONFIG, with another build folder if one is given."""
    config = configparser.ConfigParser(interpolation=None)
    config.read(environment.get("DIST_EXTRA_CONFIG") or (), "utf-8")
    if build_folder:
        config.read_dict({"build": {"build_base": str(build_folder).replace("%", "%%")}})
    return config


@dataclass(frozen=True)
class Setuptools:
    """setuptools' PEP 517 hooks for one project. Those that make a file give its name.

    The hooks change the working folder, sys.argv and logging, so each gets a process of its own.
    """

    tree: Tree
    environment: Environment
    listener: Listener
    settings: ConfigSettings | None = None  # the `-C` settings that are meant for setuptools

    def build_requirements(self) -> list[str]:
        """What a setup.py asks for in `setup_requires`."""
        if not has_script(self.tree):
            return []
        with self._hooks() as hooks:
            return list(hooks.get_requires_for_build_wheel(self.settings))

    def prepare_metadata(self, folder: Path) -> str:
        with self._hooks() as hooks:
            return hooks.prepare_metadata_for_build_wheel(str(folder), self.settings)

    def build_sdist(self, folder: Path) -> str:
        with self._hooks() as hooks:
            return hooks.build_sdist(str(folder), self.settings)

    def build_wheel(self, folder: Path) -> str:
        # In the project's own build folder, deleted files would live on and reach the wheel.
        with self._hooks(fresh_build_folder=True) as hooks:
            return hooks.build_wheel(str(folder), self.settings)

    def build_editable(self, folder: Path) -> str:
        with self._hooks() as hooks:
            return hooks.build_editable(str(folder), self.settings)

    @contextlib.contextmanager
    def _hooks(self, fresh_build_folder: bool = False) -> Iterator[BuildBackendHookCaller]:
        _check_packable(self.tree)
        with tempfile.TemporaryDirectory(prefix="gpubuild-") as scratch:
            build_folder = Path(scratch, "build") if fresh_build_folder else None
            config = extra_config(self.environment, build_folder)
            config.read_dict({"options": _flat_layout(self.tree)})
            with open(path := f"{scratch}/defaults.cfg", "w", encoding="utf-8") as file:
                config.write(file)
            runner = functools.partial(self._run, {"DIST_EXTRA_CONFIG": path})
            # pyproject_hooks raises the warnings of the hook's process again in this one.
            with warnings.catch_warnings(record=True) as raised:
                warnings.simplefilter("always", UserWarning)
                yield BuildBackendHookCaller(str(self.tree.root), _SETUPTOOLS, runner=runner)
        for warning in raised:
            self._pass_on(str(warning.message))

    def _run(
        self,
        variables: Mapping[str, str],
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        """Run a hook's process. Of its output, only warnings and the cause of a failure show."""
        done = subprocess.run(
            cmd,
            cwd=cwd,
            env={**self.environment.for_child(), **variables, **(extra_environ or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
        if done.returncode:
            before, _, trace = done.stderr.partition("Traceback (most recent call last):\n")
            causes = [line for line in trace.splitlines() if not line.startswith("  ")]
            text = "\n".join([before, *causes]).strip() or done.stdout[-2000:]
            raise BuildError(f"setuptools could not package {self.tree.name}:\n{text}")
        self._pass_on(done.stderr)

    def _pass_on(self, text: str) -> None:
        if remark := re.sub(r".*byte-compiling is disabled.*", "", text).strip():
            self.listener(Note(f"setuptools says: {remark}"))
