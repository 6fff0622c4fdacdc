"""One build of a project's table."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from pathlib import Path

from gpubuild.backends.base import Plan
from gpubuild.engine.cache.store import Store
from gpubuild.errors import BuildError, ToolchainError
from gpubuild.events import Listener, Note
from gpubuild.machine.machine import Machine
from gpubuild.model import Extension, Options, Project
from gpubuild.pipeline import plan_project, run_build
from gpubuild.pyproject.outputs import Destination
from gpubuild.pyproject.selection import backend_for, select, wanted_extensions
from gpubuild.pyproject.table.extensions import to_kernel_file
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import Switches
from gpubuild.pyproject.which_torch import check_torch

_NATIVE = re.compile(r"-m(arch|cpu)=native|-xHost")


@dataclass(frozen=True)
class Outcome:
    files: list[Path]
    plans: list[Plan]


def _is_native(extension: Extension) -> bool:
    settings = extension.settings
    per_source = (flag for source in extension.sources for flag in source.flags)
    flags = " ".join([*settings.host_flags, *settings.device_flags, *per_source])
    return settings.simd == "native" or bool(_NATIVE.search(flags))


class Job:
    """Making one decides what to build, and raises what can be known without a compiler."""

    def __init__(
        self,
        tree: Tree,
        options: Options,
        switches: Switches,
        listener: Listener,
        *,
        staging: Path | None = None,
        for_shipping: bool = False,
    ) -> None:
        self._options = options
        self._listener = listener
        wanted = wanted_extensions(tree, switches)
        with Store.temporary() as store:
            machine = Machine(store)
            if with_torch := [each for each in wanted if each.entry.binding == "torch"]:
                check_torch(tree, machine, required=not all(each.optional for each in with_torch))
            backend = backend_for(wanted, options, machine)
            self.python = machine.python
        self._base = Project(tree.root, (), backend, for_shipping=for_shipping)
        self._selection = select(tree, wanted, switches, self._base, options)
        opted_in = tuple(each.entry.name for each in wanted if each.entry.mode == "opt-in")
        self._destination = destination = Destination(tree, self.python, staging, opted_in)
        self.extensions = tuple(destination.assign(*pair) for pair in self._selection.built)
        self.guarded = [extension.name for entry, extension in self._selection.built if entry.guard]
        self._kernels = [
            (
                entry,
                replace(to_kernel_file(entry, tree.root), output=destination.file(entry.output)),
            )
            for entry in tree.table.kernels
        ]

    def _announce(self) -> None:
        for entry, skipped in self._selection.skipped:
            text = f"{entry.name} is skipped: {skipped.reason} (to build it: {skipped.fix})"
            self._listener(Note(text, warning=entry.mode == "optional"))
        warnings = list(self._selection.warnings)
        if self._destination.staging:
            warnings += [
                f"{each.name} is tuned for this machine's CPU, and this wheel may stop with"
                ' "Illegal instruction" on another; simd = "portable" or "avx2" is safe to ship'
                for each in filter(_is_native, self.extensions)
            ]
        for warning in warnings:
            self._listener(Note(warning, warning=True))

    def plan(self, listener: Listener) -> list[Plan]:
        project = replace(self._base, extensions=self.extensions)
        plans = plan_project(project, self._options, listener) if self.extensions else []
        for entry, kernel in self._kernels:
            try:
                alone = replace(self._base, extensions=(kernel,), backend=None)
                plans += plan_project(alone, self._options, listener)
            except ToolchainError:
                if not entry.optional:
                    raise
        return plans

    def dry_run(self) -> list[Plan]:
        self._announce()
        return self.plan(self._listener)

    def _build_kernels(self) -> list[Path]:
        from gpubuild.pipeline.device_files import Kernels, build_kernels

        wanted = [
            Kernels(k.output, k.sources, k.emit, k.settings, entry.entry_points, entry.optional)
            for entry, k in self._kernels
        ]
        options = replace(self._options, report=None) if self.extensions else self._options
        built = build_kernels(replace(self._base, backend=None), wanted, options, self._listener)
        return [path for each in built for path in each.files]

    def run(self) -> Outcome:
        self._announce()
        plans, files = [], []
        if self.extensions or not self._kernels:
            project = replace(self._base, extensions=self.extensions)
            plans = [each.plan for each in run_build(project, self._options, self._listener)]
        try:
            for (entry, _), extension in zip(self._selection.built, self.extensions, strict=True):
                files += self._destination.publish(entry, extension)
            for entry, skipped in self._selection.skipped:
                files += self._destination.record(entry, skipped)
        except OSError as error:
            raise BuildError(f"cannot replace {error.filename}: {error.strerror}") from error
        return Outcome([*files, *(self._build_kernels() if self._kernels else ())], plans)
