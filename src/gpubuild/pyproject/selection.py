"""Which extensions are built, and for which back end."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpubuild.backends.choice import pick_backend
from gpubuild.backends.plan import Plan
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.events import Note
from gpubuild.machine.machine import Machine
from gpubuild.model import Choice, Extension, Options, Project
from gpubuild.model.limits import MAX_SOURCES
from gpubuild.pipeline import Session
from gpubuild.pyproject.outputs import Destination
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
        """The forms in which it could be built with this back end, the best first."""
        if backend in self.gpu_backends:
            yield to_extension(self.entry, self.sections[backend], root)
        if "cpu" in self.sections or not self.sections:
            yield to_extension(self.entry, self.sections.get("cpu") or BackendTable(), root)


@dataclass
class Selection:
    """What becomes of each extension of a table."""

    built: list[tuple[ExtensionTable, Plan]] = field(default_factory=list)
    skipped: list[tuple[ExtensionTable, Skipped]] = field(default_factory=list)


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


def select(
    session: Session,
    project: Project,
    wanted: list[Wanted],
    switched_off: list[tuple[ExtensionTable, Skipped]],
    destination: Destination,
) -> Selection:
    """Plan each wanted extension once. `project` has its back end, and no extensions yet."""
    selection = Selection(skipped=list(switched_off))
    plans: dict[str, Plan] = {}  # by the name in the table
    required: dict[str, Extension] = {}
    source_count = 0
    for each in wanted:
        name = each.entry.name
        if each.optional:
            try:
                plans[name] = _best_plan(session, project, each, destination)
            except ToolchainError as error:
                fix = error.fix or "install its toolchain"
                selection.skipped.append((each.entry, Skipped(error.cause, fix)))
                continue
            source_count += len(plans[name].units)
        else:
            required[name] = next(_candidates(project, each, destination))
            source_count += len(required[name].sources)
        if source_count > MAX_SOURCES:
            raise UsageError(f"the project is over the limit of {MAX_SOURCES} sources")
    for entry, skipped in selection.skipped:
        text = f"{entry.name} is skipped: {skipped.reason} (to build it: {skipped.fix})"
        session.announce(Note(text, warning=entry.mode == "optional"))
    if required:
        # They are planned together, so that one error lists the faults of them all.
        planned = session.plan(replace(project, extensions=tuple(required.values())))
        plans.update(zip(required, planned, strict=True))
    selection.built = [(w.entry, plans[w.entry.name]) for w in wanted if w.entry.name in plans]
    return selection


def _candidates(project: Project, wanted: Wanted, destination: Destination) -> Iterator[Extension]:
    """The wanted extension's candidates with their outputs. Raises if there is none at all."""
    backend = project.backend
    assert backend
    if wanted.sections and not {backend.value, "cpu"} & wanted.sections.keys():
        raise ToolchainError(
            f"{wanted.entry.name} has no sources for the {backend.value} back end"
            f" ({backend.reason})",
            f"install a toolkit for {' or '.join(wanted.gpu_backends)}, and a torch for it if it"
            f" uses torch; or choose it with --backend {wanted.gpu_backends[0]},"
            f" or GPUBUILD_BACKEND={wanted.gpu_backends[0]}",
        )
    for extension in wanted.candidates(backend.value, project.root):
        yield destination.assign(wanted.entry, extension)


def _best_plan(
    session: Session, project: Project, wanted: Wanted, destination: Destination
) -> Plan:
    """The plan of the best candidate whose toolchain is present. Raises if none has one."""
    failures = []
    for extension in _candidates(project, wanted, destination):
        try:
            (plan,) = session.plan_optional(replace(project, extensions=(extension,)))
        except ToolchainError as error:
            failures.append(error)
            continue
        if failures:
            session.announce(Note(f"{extension.name} has no GPU code: {failures[0]}", warning=True))
        return plan
    raise failures[0]
