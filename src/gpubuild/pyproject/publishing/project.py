"""A project that `gpubuild wheels` builds, whether a table or a script describes it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpubuild.errors import UsageError
from gpubuild.machine.cuda_code import has_cuda_code
from gpubuild.pyproject.table.read import lookup, read_pyproject, read_table
from gpubuild.pyproject.table.schema import MatrixTable, Table
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.validate import Checker, closest

# The flag that replaces each key of the matrix.
FLAGS = {
    "torch": "--torch",
    "cuda": "--cuda",
    "python": "--python",
    "requires": "--requires",
    "import_binaries_only": "--import-binaries-only",
    "external_libraries": "--external-library",
    "torch_index": "--torch-index",
}
_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_IMPORTS_TORCH = re.compile(rb"^(?:import|from) +torch\b", re.MULTILINE)


def _has_outputs(table: Table) -> bool:
    return bool(table.extensions or table.kernels)


@dataclass(frozen=True)
class Publication:
    """A project's tree, with its matrix as the flags left it. A script's table is empty."""

    tree: Tree
    matrix: MatrixTable
    build_requirements: tuple[str, ...]

    @property
    def has_table(self) -> bool:
        return _has_outputs(self.tree.table)

    @property
    def needs_torch(self) -> bool:
        """Whether the project plainly builds against torch."""
        extensions, script = self.tree.table.extensions, self.tree.root / "setup.py"
        return (
            any(each.binding == "torch" for each in extensions)
            or self.tree.requirement("build-system.requires", "torch") is not None
            or (script.is_file() and bool(_IMPORTS_TORCH.search(script.read_bytes())))
        )

    @cached_property
    def has_cuda(self) -> bool:
        if not self.has_table:
            return has_cuda_code(self.tree.root)
        table = self.tree.table
        added = any(when.cuda for each in table.extensions for when in each.when)
        return bool(table.kernels) or added or any(each.cuda for each in table.extensions)

    @property
    def backend(self) -> tuple[str, list[str] | None]:
        """The module that has the build hooks, and the folders of the project that hold it."""
        name = lookup(self.tree.document, "build-system.build-backend") or _LEGACY_BACKEND
        # As under `build --wheel`. setuptools alone would leave the table's extensions out.
        if self.has_table and str(name).startswith("setuptools."):
            return "gpubuild.buildapi", None
        return str(name), lookup(self.tree.document, "build-system.backend-path")


def _requirement(text: object) -> Requirement:
    try:
        return Requirement(str(text))
    except InvalidRequirement as error:
        raise UsageError(f"{text!r} is not a requirement for the build: {error}") from None


def _build_requirements(tree: Tree, matrix: MatrixTable) -> tuple[str, ...]:
    """What a cell installs for the build. It has its own torch, and is lent this gpubuild."""
    listed = lookup(tree.document, "build-system.requires")
    texts = [*(listed if isinstance(listed, list) else ["wheel"]), *matrix.requires]
    wanted = map(_requirement, texts)
    others = [r for r in wanted if canonicalize_name(r.name) not in ("torch", "gpubuild")]
    for_table = ["setuptools>=70.1", "msgspec>=0.18"] if _has_outputs(tree.table) else []
    return "setuptools", *for_table, *map(str, others)


def _read_tree(root: Path) -> Tree:
    if not (root / "pyproject.toml").exists():
        if (root / "setup.py").is_file():
            return Tree(root, {}, Table())
        cause = f"{root} has neither a pyproject.toml nor a setup.py"
        raise UsageError(cause, "name the project's folder")
    document = read_pyproject(root)
    # `read_table` names the mistake in a header that is only nearly ours.
    tables = (value for value in document.values() if isinstance(value, dict))
    has_ours = any((closest("gpubuild", keys) or "").lower().startswith("gpu") for keys in tables)
    return Tree(root, document, read_table(root) if has_ours else Table())


def _checked(key: str, value: object) -> Any:
    """A flag's value, held to the rules of its key."""
    info = msgspec.inspect.type_info(MatrixTable)
    assert isinstance(info, msgspec.inspect.StructType)
    expected = next(field.type for field in info.fields if field.name == key)
    checker = Checker()
    checker.check(list(value) if isinstance(value, tuple) else value, expected, FLAGS[key])
    for problem in checker.problems:
        text = problem.text.replace("a string such as", "one such as").replace(", in quotes", "")
        raise UsageError(f"{FLAGS[key]}: {text}")
    return value


def _check_exclusions(matrix: MatrixTable) -> None:
    """A mistyped release would exclude nothing. A list that only a flag gives is not checked."""
    for exclusion in matrix.exclude:
        for key, release in msgspec.structs.asdict(exclusion).items():
            if release and (listed := getattr(matrix, key)) and release not in listed:
                cause = f"`exclude` names {key} {release}, which the matrix lacks"
                raise UsageError(cause, f"choose from {', '.join(listed)}")


def read_publication(folder: Path, flags: Mapping[str, object]) -> Publication:
    """`flags` has the keys of `FLAGS`. One that is not empty replaces the table's value."""
    tree = _read_tree(folder.resolve())
    given = {key: _checked(key, value) for key, value in flags.items() if value}
    matrix = tree.table.matrix or MatrixTable()
    _check_exclusions(matrix)
    matrix = msgspec.structs.replace(matrix, **given)
    return Publication(tree, matrix, _build_requirements(tree, matrix))
