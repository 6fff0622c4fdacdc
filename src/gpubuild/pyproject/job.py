"""One build of a project's table."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from gpubuild.errors import BuildError
from gpubuild.model import Extension, Project
from gpubuild.pipeline import Built, Session
from gpubuild.pipeline.device_files import plan_kernel_files
from gpubuild.pipeline.manifest import manifest_path
from gpubuild.pyproject.freshness import freshness_facts
from gpubuild.pyproject.outputs import Destination
from gpubuild.pyproject.selection import backend_for, select, wanted_extensions
from gpubuild.pyproject.table.extensions import to_kernel_file
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import Skipped, Switches
from gpubuild.pyproject.which_torch import check_torch


class Job:
    """Making a job plans all that the table asks for, and `run` builds it."""

    def __init__(
        self,
        session: Session,
        tree: Tree,
        switches: Switches,
        *,
        staging: Path | None = None,
        for_shipping: bool = False,
    ) -> None:
        """The outputs go into `staging`, which becomes a wheel, or else into the source tree."""
        self._session, machine = session, session.machine
        self._switches, self._started_ns = switches, time.time_ns()
        self.built: list[Built] = []  # in the order of `plans`, once the job has run
        wanted = wanted_extensions(tree, switches)
        if with_torch := [each for each in wanted if each.entry.binding == "torch"]:
            check_torch(tree, machine, required=not all(each.optional for each in with_torch))
        backend = backend_for(wanted, session.options, machine)
        project = Project(tree.root, (), backend, for_shipping=for_shipping)
        opted_in = tuple(each.entry.name for each in wanted if each.entry.mode == "opt-in")
        self._destination = destination = Destination(tree, machine.python, staging, opted_in)

        modes = switches.modes(tree.table)
        switched_off = [(entry, mode) for entry, mode in modes if isinstance(mode, Skipped)]
        self._selection = select(session, project, wanted, switched_off, destination)
        self.guarded = [plan.extension.name for entry, plan in self._selection.built if entry.guard]
        for name in self.guarded:
            destination.check_guard(name)

        required: list[Extension] = []
        optional: list[Extension] = []
        for entry in tree.table.kernels:
            file = replace(to_kernel_file(entry, tree.root), output=destination.file(entry.output))
            (optional if entry.optional else required).append(file)
        self._kernel_plans, self._unavailable = plan_kernel_files(
            session, project, required, optional
        )
        self.module_plans = [plan for _, plan in self._selection.built]
        self.plans = [*self.module_plans, *self._kernel_plans]

    def run(self) -> list[Path]:
        """Build the plans, write the guards and manifests, and give every file that was made."""
        in_place = self._destination.staging is None
        self.built = self._session.execute(self.plans, with_dependencies=in_place)
        files = []
        try:
            for (entry, plan), built in zip(self._selection.built, self.built, strict=False):
                facts = {}
                if in_place and entry.guard:
                    tree = self._destination.tree
                    facts = freshness_facts(built, tree, self._switches, self._started_ns)
                files += self._destination.publish(entry, plan.extension, facts)
            for entry, skipped in self._selection.skipped:
                files += self._destination.record(entry, skipped)
        except OSError as error:
            raise BuildError(f"cannot replace {error.filename}: {error.strerror}") from error
        for plan in self._kernel_plans:
            files += [plan.extension.output, manifest_path(plan.extension.output)]
        return [*files, *(each.record(self._session) for each in self._unavailable)]
