"""Which extensions are built, and for which back end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gpubuild.backends.choice import pick_backend
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.machine.machine import Machine
from gpubuild.model import Choice, Extension, Options, Project
from gpubuild.model.limits import MAX_SOURCES
from gpubuild.pipeline import plan_project
from gpubuild.pyproject.table.extensions import sections_of, to_extension
from gpubuild.pyproject.table.schema import BackendTable, ExtensionTable
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import Skipped, Switches


@dataclass(frozen=True)
class Wanted:
    """An extension that is switched on."""

    entry: ExtensionTable
    optional: bool
    sections: dict[str, BackendTable]

    @property
    def gpu_backends(self) -> list[str]:
        return [name for name in self.sections if name != "cpu"]

    def candidates(self, backend: str, root: Path) -> Iterator[Extension]:
        """What could be built, the best first."""
        if backend in self.gpu_backends:
            yield to_extension(self.entry, self.sections[backend], root)
        if "cpu" in self.sections or not self.sections:
            yield to_extension(self.entry, self.sections.get("cpu") or BackendTable(), root)


@dataclass(frozen=True)
class Selection:
    backend: Choice
    built: list[tuple[ExtensionTable, Extension]]
    skipped: list[tuple[ExtensionTable, Skipped]]
    warnings: list[str]


def wanted_extensions(tree: Tree, switches: Switches) -> list[Wanted]:
    return [
        Wanted(entry, mode == "optional", sections_of(entry, tree.root))
        for entry, mode in switches.modes(tree.table)
        if not isinstance(mode, Skipped)
    ]


def backend_for(wanted: list[Wanted], options: Options, machine: Machine) -> Choice:
    on_gpu = [each for each in wanted if each.gpu_backends]
    return pick_backend(
        [name for each in on_gpu for name in each.gpu_backends],
        options.backend,
        machine,
        with_torch=any(each.entry.binding == "torch" for each in on_gpu),
        allow_cpu=all(each.optional or "cpu" in each.sections for each in on_gpu),
    )


def _buildable(wanted: Wanted, base: Project, options: Options) -> tuple[Extension, str | None]:
    """The best candidate that has its toolchain, and why a better one was passed over."""
    assert base.backend
    failure = None
    for extension in wanted.candidates(base.backend.value, base.root):
        try:
            if wanted.optional:
                plan_project(replace(base, extensions=(extension,)), options)
            return extension, f"{extension.name} has no GPU code: {failure}" if failure else None
        except ToolchainError as error:
            failure = failure or error
    raise failure or ToolchainError(
        f"{wanted.entry.name} has no sources for the {base.backend.value} back end"
        f" ({base.backend.reason})",
        f"install a toolkit for {' or '.join(wanted.gpu_backends)}, and a torch for it if it uses"
        " torch; or set GPUBUILD_BACKEND",
    )


def select(
    tree: Tree, wanted: list[Wanted], switches: Switches, base: Project, options: Options
) -> Selection:
    """`base` is the project with its back end, and no extensions yet."""
    assert base.backend
    modes = switches.modes(tree.table)
    skipped = [(entry, mode) for entry, mode in modes if isinstance(mode, Skipped)]
    selection = Selection(base.backend, [], skipped, [])
    for each in wanted:
        try:
            extension, warning = _buildable(each, base, options)
        except ToolchainError as error:
            if not each.optional:
                raise
            fix = error.fix or "install its toolchain"
            skipped.append((each.entry, Skipped(error.cause, fix)))
            continue
        selection.built.append((each.entry, extension))
        selection.warnings.extend(filter(None, [warning]))
        if sum(len(extension.sources) for _, extension in selection.built) > MAX_SOURCES:
            raise UsageError(f"the project is over the limit of {MAX_SOURCES} sources")
    return selection
