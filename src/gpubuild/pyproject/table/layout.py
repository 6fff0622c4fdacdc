"""Finds the folder in a project's source tree that holds a given Python package.

An in-place build puts each extension there. The project may be packaged by another build backend,
so the settings of setuptools, Poetry, Hatch, PDM and uv count, as well as the usual layouts.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from gpubuild.errors import UsageError
from gpubuild.pyproject.table.read import lookup
from gpubuild.pyproject.table.schema import Table


def _as_list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _declared_roots(document: Mapping[str, Any]) -> Iterator[Any]:
    """Yield what other backends' settings give as folders of packages. Not all are strings."""
    yield from _as_list(lookup(document, "tool.setuptools.packages.find.where"))
    yield from (lookup(each, "from") for each in _as_list(lookup(document, "tool.poetry.packages")))
    for package in _as_list(lookup(document, "tool.hatch.build.targets.wheel.packages")):
        yield str(PurePosixPath(str(package)).parent)
    yield lookup(document, "tool.pdm.build.package-dir")
    yield lookup(document, "tool.uv.build-backend.module-root")


def source_folder(root: Path, document: Mapping[str, Any], table: Table, folder: str) -> Path:
    """Return the folder of the project that is installed as `folder`, such as "mypkg/ops".

    `document` is the whole of pyproject.toml. An empty `folder` means where top-level modules go.
    """
    parts = PurePosixPath(folder).parts
    if table.package_dir:
        return root.joinpath(table.package_dir, *parts)
    package_dirs = lookup(document, "tool.setuptools.package-dir")
    if isinstance(package_dirs, dict):
        # The longest match wins: "mypkg.ops", then "mypkg", then "", which covers every package.
        for length in reversed(range(len(parts) + 1)):
            package = ".".join(parts[:length])
            if package in package_dirs:
                return root.joinpath(str(package_dirs[package]), *parts[length:])
    declared = [root / each for each in _declared_roots(document) if isinstance(each, str)]
    if not parts:
        if declared:
            return declared[0]
        return root / "src" if any(root.glob("src/**/*.py")) else root
    top_package = parts[0]
    found = [base for base in (*declared, root / "src", root) if (base / top_package).is_dir()]
    if not found:
        raise UsageError(
            f"the package {top_package} is neither in {root} nor in its src folder",
            'correct the name, or set package-dir = "FOLDER" in [tool.gpubuild]',
        )
    # src/mypkg may hold the C++ while mypkg holds the Python, so prefer one with an __init__.py.
    with_init = (base for base in found if (base / top_package / "__init__.py").exists())
    return next(with_init, found[0]).joinpath(*parts)
