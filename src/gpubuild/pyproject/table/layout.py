"""Where a project keeps its packages, whatever its build backend."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from gpubuild.errors import UsageError
from gpubuild.pyproject.table.read import lookup
from gpubuild.pyproject.table.schema import Table


def _items(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _declared_roots(document: Mapping[str, Any]) -> Iterator[Any]:
    yield from _items(lookup(document, "tool.setuptools.packages.find.where"))
    yield from (lookup(each, "from") for each in _items(lookup(document, "tool.poetry.packages")))
    for package in _items(lookup(document, "tool.hatch.build.targets.wheel.packages")):
        yield str(PurePosixPath(str(package)).parent)
    yield lookup(document, "tool.pdm.build.package-dir")
    yield lookup(document, "tool.uv.build-backend.module-root")


def source_folder(root: Path, document: Mapping[str, Any], table: Table, folder: str) -> Path:
    """The folder in the project that is installed as `folder`, such as `mypkg/ops`."""
    parts = PurePosixPath(folder).parts
    if table.package_dir:
        return root.joinpath(table.package_dir, *parts)
    mapped = lookup(document, "tool.setuptools.package-dir")
    for length in reversed(range(len(parts) + 1)):
        if isinstance(mapped, dict) and (package := ".".join(parts[:length])) in mapped:
            return root.joinpath(str(mapped[package]), *parts[length:])
    declared = [root / each for each in _declared_roots(document) if isinstance(each, str)]
    if not parts:
        return next(iter(declared), root / "src" if any(root.glob("src/**/*.py")) else root)
    found = [base for base in (*declared, root / "src", root) if (base / parts[0]).is_dir()]
    if not found:
        raise UsageError(
            f"the package {parts[0]} is neither in {root} nor in its src folder",
            'correct the name, or set package-dir = "FOLDER" in [tool.gpubuild]',
        )
    # src/mypkg may hold the C++, beside a Python package of the same name.
    regular = (base for base in found if (base / parts[0] / "__init__.py").exists())
    return next(regular, found[0]).joinpath(*parts)
