"""From a setup.py to the pyproject.toml that builds the same package."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubuild.engine.place import place
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError, UsageError
from gpubuild.machine.header_packages import well_known_distribution
from gpubuild.machine.python import Python, find_python
from gpubuild.pyproject.migrate.changes import Changes, changes_for
from gpubuild.pyproject.migrate.edit import with_changes
from gpubuild.pyproject.migrate.flags import Keys
from gpubuild.pyproject.migrate.gaps import script_gaps
from gpubuild.pyproject.migrate.packages import distribution_of
from gpubuild.pyproject.migrate.render import edit_lines, extension_lines, gap_lines, table_lines
from gpubuild.pyproject.migrate.script import open_script
from gpubuild.pyproject.migrate.switches import SwitchFinder
from gpubuild.pyproject.table.read import lookup, read_pyproject, read_text


@dataclass(frozen=True)
class Migration:
    """What a project's pyproject.toml needs in order to do without setup.py."""

    root: Path
    document: dict[str, Any]  # what it has now
    changes: Changes
    extensions: list[Keys]
    gaps: list[str]  # what is not expressed

    @property
    def edits(self) -> Changes:
        """The changes to tables that exist, which no appended text can make."""
        return {
            name: keys
            for name, keys in self.changes.items()
            if lookup(self.document, name) is not None
        }

    def text_to_append(self) -> str:
        """TOML that starts with a blank line, in case the file lacks its last newline."""
        new = {name: keys for name, keys in self.changes.items() if name not in self.edits}
        lines = [line for name, keys in new.items() for line in table_lines(name, keys)]
        lines += extension_lines(self.extensions)
        return "\n".join([*lines, *edit_lines(self.edits), *gap_lines(self.gaps), ""])

    def write(self) -> Path:
        path = self.root / "pyproject.toml"
        if lookup(self.document, "tool.gpubuild.extensions") is not None:
            raise UsageError(f"{path} has extensions already", "delete them, and migrate again")
        text = with_changes(read_text(self.root) if path.exists() else "", self.changes)
        text += "\n".join([*extension_lines(self.extensions), *gap_lines(self.gaps), ""])
        place(text.lstrip("\n").encode(), path.resolve(), executable=False)
        return path


def _header_items(keys: Keys) -> Iterator[str]:
    yield from keys.get("include-packages", ())
    for inner in (keys.get("cuda"), keys.get("cpu"), *keys.get("when", ())):
        yield from _header_items(inner) if inner else ()


def _header_requirements(extensions: list[Keys], python: Python) -> Iterator[str]:
    """The packages of `include-packages` that an isolated build does not fetch by itself."""
    for item in dict.fromkeys(item for table in extensions for item in _header_items(table)):
        is_known = well_known_distribution(item.partition("/")[0], None)
        if not is_known and (name := distribution_of(python, item)):
            yield name


def migrate(folder: Path, gpubuild: str, environment: Environment) -> Migration:
    """`gpubuild` is the requirement by which an isolated build gets gpubuild."""
    root, python = folder.resolve(), find_python(environment)
    document = read_pyproject(root) if (root / "pyproject.toml").exists() else {}
    with open_script(root, python, environment) as script:
        finder = SwitchFinder(script, environment)
        extensions = finder.tables()
    gaps = finder.gaps
    for recording in finder.recordings:
        gaps += script_gaps(recording, environment, finder.expressed)
    if not extensions:
        raise GpubuildError(
            "\n  ".join(["setup.py gives setup() no extension", *gaps]),
            "set the variables that make it build one; a package that has none needs no gpubuild",
        )
    requirements = _header_requirements(extensions, python)
    package = finder.recordings[0].package
    changes = changes_for(document, package, root, gpubuild, requirements, gaps.append)
    return Migration(root, document, changes, extensions, list(dict.fromkeys(gaps)))
