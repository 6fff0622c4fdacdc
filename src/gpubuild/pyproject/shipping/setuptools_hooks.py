"""Calls setuptools, which finds the packages and writes the metadata."""

from __future__ import annotations

import codecs
import configparser
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from gpubuild.errors import BuildError, UsageError
from gpubuild.events import Listener, Note
from gpubuild.pyproject.table.extensions import module_names
from gpubuild.pyproject.table.read import lookup
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import ConfigSettings

# Its hooks change the folder, sys.argv and logging, so they get a process of their own.
_CALL = (
    "import sys; del sys.path[:sys.path[0] == '']; import json, setuptools.build_meta as backend;"
    " hook, arguments, answer = json.loads(sys.argv.pop());"
    " result = getattr(backend, hook)(*arguments); open(answer, 'w').write(json.dumps(result))"
)
_BACKENDS = ("gpubuild.buildapi", "setuptools.build_meta", "setuptools.build_meta:__legacy__")
_DISCOVERY_KEYS = ("packages", "py-modules", "package-dir")


def has_script(tree: Tree) -> bool:
    """Every sdist has a setup.cfg, which says nothing of packages."""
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
    """Left alone, setuptools takes `csrc` for a second package, and `src` for the only place."""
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


def _write_defaults(tree: Tree, hook: str, scratch: Path) -> Path:
    config = configparser.ConfigParser(interpolation=None)
    config.read(os.environ.get("DIST_EXTRA_CONFIG") or (), "utf-8")
    defaults = {"options": _flat_layout(tree)}
    if hook == "build_wheel":
        # In the project's own build folder, deleted files would live on and reach the wheel.
        defaults["build"] = {"build_base": str(scratch / "build").replace("%", "%%")}
    config.read_dict(defaults)
    with (path := scratch / "defaults.cfg").open("w", encoding="utf-8") as file:
        config.write(file)
    return path


def call_setuptools(
    tree: Tree, hook: str, folder: Path | None, settings: ConfigSettings | None, listener: Listener
) -> Any:
    """What the PEP 517 hook of that name returns."""
    _check_packable(tree)
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as scratch:
        answer = Path(scratch, "answer.json")
        arguments = [*([str(folder.absolute())] if folder else []), settings or None]
        defaults = _write_defaults(tree, hook, Path(scratch))
        done = subprocess.run(
            [sys.executable, "-c", _CALL, json.dumps([hook, arguments, str(answer)])],
            cwd=tree.root,
            env={**os.environ, "DIST_EXTRA_CONFIG": str(defaults)},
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
            raise BuildError(f"setuptools could not package {tree.name}:\n{text}")
        if warnings := re.sub(r".*byte-compiling is disabled.*", "", done.stderr).strip():
            listener(Note(f"setuptools says: {warnings}"))
        return json.loads(answer.read_text())
