"""A project's folder and what its pyproject.toml says."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from gpubuild.pyproject.table.layout import source_folder
from gpubuild.pyproject.table.read import lookup, read_pyproject, read_table
from gpubuild.pyproject.table.schema import Table


@dataclass(frozen=True)
class Tree:
    """A project's folder, its whole pyproject.toml, and the checked table from that."""

    root: Path
    document: dict[str, Any]
    table: Table

    @property
    def name(self) -> str:
        names = (lookup(self.document, key) for key in ("project.name", "tool.poetry.name"))
        return str(next(filter(None, names), self.root.name))

    def folder(self, installed_as: str) -> Path:
        return source_folder(self.root, self.document, self.table, installed_as)

    def requirement(self, key: str, package: str) -> Requirement | None:
        """What the list at `key`, such as `build-system.requires`, asks of `package`."""
        listed = lookup(self.document, key)
        for text in listed if isinstance(listed, list) else ():
            try:
                requirement = Requirement(str(text))
            except InvalidRequirement:
                continue  # the installer reports it
            applies = requirement.marker is None or requirement.marker.evaluate()
            if applies and canonicalize_name(requirement.name) == package:
                return requirement
        return None


def read_tree(folder: str | Path) -> Tree:
    root = Path(folder).resolve()
    return Tree(root, read_pyproject(root), read_table(root))


def package_of(module: str) -> str:
    """`mypkg/ops` for `mypkg.ops._C`."""
    return module.rpartition(".")[0].replace(".", "/")
