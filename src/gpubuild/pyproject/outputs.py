"""Where the built files go: into the source tree, or into a folder that becomes a wheel."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from gpubuild.errors import UsageError
from gpubuild.machine.python import Python
from gpubuild.model import Extension
from gpubuild.pyproject.guard import MARKER, binary_facts, binary_name, is_guard, write_guard
from gpubuild.pyproject.table.extensions import module_names
from gpubuild.pyproject.table.schema import ExtensionTable, Table
from gpubuild.pyproject.table.source_tree import Tree, package_of
from gpubuild.pyproject.table.switches import Skipped

ABI3_SUFFIX = ".abi3.so"


def is_generated(table: Table, path: str, data: bytes) -> bool:
    """Whether a file that setuptools packed was left by an in-place build, for any Python."""
    modules = (name for entry in table.extensions for name in module_names(entry))
    # As in _C.so, _C.abi3.so or _C.bin.cpython-312-x86_64-linux-gnu.so.
    binary = r"(\.bin)?(\.(abi3|cpython-[\w-]+|pypy[\w-]+))?\.so"
    patterns = [re.escape(name.replace(".", "/")) + binary for name in modules]
    patterns += [re.escape(str(PurePosixPath(k.output))) + r"(\.json)?" for k in table.kernels]
    by_name = patterns and re.search(f"(^|/)({'|'.join(patterns)})$", path)
    return bool(by_name) or data.startswith(MARKER.encode())


@dataclass(frozen=True)
class Destination:
    """Decides each output's path, and writes the import guard beside a binary."""

    tree: Tree
    python: Python
    staging: Path | None  # None means in place
    opted_in: tuple[str, ...]  # a rebuild has to ask for these again

    def folder(self, installed_as: str) -> Path:
        return self.staging / installed_as if self.staging else self.tree.folder(installed_as)

    def file(self, installed_as: str) -> Path:
        path = PurePosixPath(installed_as)
        return self.folder("/".join(path.parts[:-1])) / path.name

    def _guard(self, name: str) -> Path:
        return self.file(f"{name.replace('.', '/')}.py")

    def check_guard(self, name: str) -> None:
        """Raise if a file of the project's own is where this module's guard would go."""
        guard = self._guard(name)
        if guard.exists() and not is_guard(guard):
            raise UsageError(
                f"the import guard of {name} would overwrite {guard}",
                "rename the extension or that file",
            )

    def assign(self, entry: ExtensionTable, extension: Extension) -> Extension:
        """Give `extension` the path of its output, and the rpaths that hold there."""
        package, module = package_of(extension.name), extension.module
        is_abi3 = entry.abi3 and not self.python.free_threaded
        suffix = ABI3_SUFFIX if is_abi3 else self.python.extension_suffix
        name = binary_name(module, suffix) if entry.guard else module + suffix
        install_dir = package if self.staging else None
        runtime_dirs = (*extension.settings.runtime_dirs, *self._own_library_dirs(extension))
        return replace(
            extension,
            output=self.folder(package) / name,
            install_dir=install_dir,
            settings=replace(extension.settings, runtime_dirs=runtime_dirs),
        )

    def _own_library_dirs(self, extension: Extension) -> Iterator[str]:
        """Libraries inside the package are installed with it."""
        package = package_of(extension.name)
        for folder in extension.settings.library_dirs if package else ():
            path = Path(os.path.normpath(self.tree.root / folder))
            if path.is_relative_to(self.tree.folder(package.partition("/")[0])):
                yield f"$ORIGIN/{os.path.relpath(path, self.tree.folder(package))}"

    def _write_guard(self, path: Path, facts: dict[str, Any]) -> None:
        root = None if self.staging else os.path.relpath(self.tree.root, path.parent.resolve())
        for_rebuild = {"project": self.tree.name, "root": root, "opted_in": self.opted_in}
        write_guard(path, facts | for_rebuild)

    def _remove_older(self, name: str, keep: Iterable[Path]) -> None:
        """Python would import a binary that an earlier build left, in place of this build's."""
        guard = self._guard(name)
        suffixes = (self.python.extension_suffix, ABI3_SUFFIX, ".so")
        names = [n for s in suffixes for n in (guard.stem + s, binary_name(guard.stem, s))]
        older = {guard.with_name(name) for name in names} | ({guard} if is_guard(guard) else set())
        for path in older - set(keep):
            path.unlink(missing_ok=True)

    def publish(
        self, entry: ExtensionTable, extension: Extension, more_facts: dict[str, Any]
    ) -> list[Path]:
        """Make a binary that is now in its place the one that is imported."""
        files = [extension.output]
        if entry.guard:
            files.append(self._guard(extension.name))
            self._write_guard(files[1], binary_facts(extension.output) | more_facts)
        for name in module_names(entry):
            self._remove_older(name, keep=files)
        return files

    def record(self, entry: ExtensionTable, skipped: Skipped) -> list[Path]:
        """Leave a guard that says why the extension is absent."""
        files = []
        for name in module_names(entry):
            guard = self._guard(name)
            if entry.guard and (is_guard(guard) or not guard.exists()):
                self._write_guard(guard, {"skipped": skipped.reason, "fix": skipped.fix})
                files.append(guard)
            self._remove_older(name, keep=files)
        return files
