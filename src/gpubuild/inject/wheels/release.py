"""Takes each cell of a matrix from its environment to a wheel that has been imported there."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename

from gpubuild.engine.place import place
from gpubuild.environment import Environment
from gpubuild.errors import BuildError, GpubuildError
from gpubuild.inject.fetching import announce
from gpubuild.inject.wheels.backend import build_wheel
from gpubuild.inject.wheels.environments import KeptEnvironment, kept_environment
from gpubuild.inject.wheels.toolkits import with_toolkit
from gpubuild.inject.wheels.trial import try_wheel
from gpubuild.model.read_options import read_options, variable_name
from gpubuild.pyproject.publishing.contents import Binary, binaries_of, refuse_leftovers
from gpubuild.pyproject.publishing.label import Label, labelled
from gpubuild.pyproject.publishing.manylinux import left_out, repaired
from gpubuild.pyproject.publishing.matrix import CPU, Cell, Combination
from gpubuild.pyproject.publishing.project import Publication
from gpubuild.pyproject.publishing.stable_abi import stable_floor
from gpubuild.pyproject.publishing.tools import Tools
from gpubuild.pyproject.shipping import archives
from gpubuild.pyproject.shipping.build_requires import build_requirements
from gpubuild.pyproject.table.switches import Switches


@dataclass
class Wheel:
    """A finished wheel. It counts only as long as it has failed in no combination."""

    path: Path  # in the run's temporary folder
    label: Label
    built_in: Combination
    steps: Counter[str] | None  # how many of each tool ran, if the build went through gpubuild
    failed_in: Combination | None = None
    is_placed: bool = False

    def serves(self, kept: KeptEnvironment, cuda: str | None) -> bool:
        """Whether an installer would take it there. A stable ABI or abi3 makes that so for many."""
        version = kept.python.version
        abi = "cp{}{}".format(*version) + ("t" if kept.python.free_threaded else "")
        tags = parse_wheel_filename(self.path.name)[3]
        platforms = [tag.platform for tag in tags]
        accepted = {
            *cpython_tags(version, [abi], platforms),
            *compatible_tags(version, abi, platforms),
        }
        torch = kept.torch.version if kept.torch else "0"
        suits_torch = self.label.torch_specifier.contains(torch, prereleases=True)
        return self.label.cuda == cuda and suits_torch and not accepted.isdisjoint(tags)


@dataclass
class Outcome:
    """What became of one combination."""

    combination: Combination
    wheel: Wheel | None = None
    error: GpubuildError | None = None
    seconds: float = 0.0

    @property
    def failure(self) -> str | None:
        if self.error:
            return str(self.error)
        if self.wheel and self.wheel.failed_in:
            return f"its wheel failed in {self.wheel.failed_in.name}, which it claims to serve"
        return None


@dataclass
class Release:
    """One run of `gpubuild wheels`. `environment` has the build options as variables."""

    publication: Publication
    environment: Environment
    tools: Tools
    output: Path
    scratch: Path
    _wheels: list[Wheel] = field(default_factory=list)

    def build(self, cell: Cell) -> list[Outcome]:
        """A failure is returned and not raised. It ends this cell, and no other."""
        outcomes: list[Outcome] = []
        for combination in cell.combinations:
            outcome, started = Outcome(combination), time.monotonic()
            if outcomes and outcomes[0].error:
                outcome.error = BuildError(f"it shares the wheel of {cell.name}, which failed")
            else:
                announce(f"== {combination.name}")
                try:
                    self._serve(outcome)
                except GpubuildError as error:
                    outcome.error = error
                except OSError as error:
                    outcome.error = BuildError(str(error))
            outcomes.append(replace(outcome, seconds=time.monotonic() - started))
        return outcomes

    def _serve(self, outcome: Outcome) -> None:
        combination, matrix = outcome.combination, self.publication.matrix
        scratch = self.scratch / combination.name
        scratch.mkdir()
        uv = self.tools.uv
        with kept_environment(combination, uv, self.environment, matrix.torch_index) as kept:
            cuda, environment = self._toolchain(kept)
            earlier = next((each for each in self._wheels if each.serves(kept, cuda)), None)
            outcome.wheel = wheel = earlier or self._build(kept, cuda, environment, scratch)
            if wheel.failed_in:
                return
            placed = self.output / wheel.path.name
            try:
                try_wheel(wheel.path, kept, matrix.import_binaries_only, scratch)
            except GpubuildError:
                wheel.failed_in = combination
                if wheel.is_placed:
                    placed.unlink(missing_ok=True)
                raise
        if not wheel.is_placed:
            place(wheel.path.read_bytes(), placed, executable=False)
            wheel.is_placed = True

    def _toolchain(self, kept: KeptEnvironment) -> tuple[str | None, Environment]:
        """The CUDA release or "cpu" that the wheel is for, and the variables to build it with."""
        options, environment = read_options(self.environment), kept.activated
        cuda = (kept.torch.cuda or CPU) if kept.torch else kept.combination.cuda
        changes = {}
        if options.report:
            report = Path(options.report)
            changes["report"] = str(report.with_stem(f"{report.stem}-{kept.combination.name}"))
        if CPU in (cuda, options.backend):
            cuda = changes["backend"] = CPU
        elif self.publication.has_cuda:
            cuda, environment = with_toolkit(kept, cuda, options)
            changes["backend"] = "cuda"
        return cuda, environment.with_variables({variable_name(k): v for k, v in changes.items()})

    def _build(
        self, kept: KeptEnvironment, cuda: str | None, environment: Environment, scratch: Path
    ) -> Wheel:
        publication, tree = self.publication, self.publication.tree
        for_cell = environment.with_variables({"GPUBUILD_PYTHON": kept.python.executable})
        options = replace(read_options(environment), no_fetch=True)
        kept.prepare_build(publication.build_requirements)
        # Left to the backend, headers would be in a new folder each time, and miss the cache.
        if more := build_requirements(tree, options, Switches(environment), for_cell):
            kept.prepare_build([*publication.build_requirements, *more])
        built, steps = build_wheel(publication, kept, environment, scratch)

        name, members = built.name, archives.read_wheel(built)
        binaries = binaries_of(members)
        self._refuse_without_code(binaries, cuda)
        refuse_leftovers(binaries, kept.python, kept.torch)
        torch = kept.torch if any(each.uses_torch for each in binaries) else None
        label = Label(cuda, None)
        if torch:
            floor = stable_floor(binaries, torch, environment)
            label = Label(cuda, "{}.{}".format(*(floor or torch.release)), stable=bool(floor))
        if binaries:
            excluded = left_out(torch, publication.matrix.external_libraries)
            name, members = repaired(built, excluded, scratch, self.tools, self.environment)
        name, members = labelled(name, members, label)
        built.unlink()
        archives.write_wheel(scratch / name, members, archives.archive_time(environment))
        self._wheels.append(Wheel(scratch / name, label, kept.combination, steps))
        return self._wheels[-1]

    def _refuse_without_code(self, binaries: Sequence[Binary], cuda: str | None) -> None:
        """Many a script leaves out its extensions or its kernels, and reports success."""
        publication = self.publication
        if not binaries and not publication.tree.table.kernels:
            raise BuildError(
                "the wheel holds no compiled code",
                "switch the project's extensions on, as its own instructions say",
            )
        wants_kernels = cuda != CPU and publication.has_cuda and not publication.has_table
        if wants_kernels and not any(each.has_kernels for each in binaries):
            raise BuildError(
                f"the project has CUDA code, but its wheel for CUDA {cuda} holds no kernel",
                "set the variable by which its script turns CUDA on, or pass --backend cpu",
            )
