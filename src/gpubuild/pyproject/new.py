"""A new project, from the files in `template`."""

from __future__ import annotations

import json
import keyword
import os
import re
import sys
from pathlib import Path
from string import Template

from gpubuild.errors import UsageError

_TEMPLATES = Path(__file__).with_name("template")
_FILES = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    ".gitignore": "gitignore.in",
    "csrc/module.cpp": "module.cpp.in",
    "csrc/saxpy.cu": "saxpy.cu.in",
    "csrc/saxpy.h": "saxpy.h.in",
    "src/$package/__init__.py": "init.py.in",
    "tests/test_saxpy.py": "test_saxpy.py.in",
}
_IMPORTED_BY_THE_BUILD = ("gpubuild", "numpy", "pip", "pytest", "setuptools", "torch")


def _package_name(name: str) -> str:
    package = re.sub(r"[-_.]+", "_", name).lower()
    if not re.fullmatch(r"[A-Za-z]([\w.-]*[A-Za-z0-9])?", name, re.ASCII):
        raise UsageError(
            f"{name!r} cannot name a Python package",
            "use ASCII letters, digits, - and _, starting with a letter, as in my-ops",
        )
    if keyword.iskeyword(package) or package in (*sys.stdlib_module_names, *_IMPORTED_BY_THE_BUILD):
        raise UsageError(
            f"`import {package}` already has a meaning", f"choose another name, such as {name}-ops"
        )
    return package


def create_project(folder: Path, requirement: str) -> None:
    """Write a project that is named after `folder`, which must be absent or empty.

    `requirement` says where an isolated build gets gpubuild.
    """
    name = os.path.basename(os.path.abspath(folder))
    values = {"name": name, "package": _package_name(name), "requirement": json.dumps(requirement)}
    try:
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise UsageError(f"{folder} already exists", "choose another name, or an empty folder")
        for target, source in _FILES.items():
            path = folder / Template(target).substitute(values)
            path.parent.mkdir(parents=True, exist_ok=True)
            text = (_TEMPLATES / source).read_text(encoding="utf-8")
            path.write_text(Template(text).substitute(values), encoding="utf-8")
    except OSError as error:
        raise UsageError(f"cannot write {error.filename}: {error.strerror}") from None
