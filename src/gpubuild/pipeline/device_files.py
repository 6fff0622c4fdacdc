"""Builds kernel files, checks their entry points, and only then puts them in place."""

from __future__ import annotations

import difflib
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpubuild.backends.cuda.device_file import KINDS, Contents, KernelPlan
from gpubuild.engine.place import place
from gpubuild.errors import BuildError, GpubuildError, ToolchainError, UsageError
from gpubuild.events import Event, Finished, Listener, Note, Planned, ignore
from gpubuild.model import Choice, Extension, Options, Project, Settings, Source
from gpubuild.pipeline import Built, run_build
from gpubuild.pipeline.manifest import Manifest, manifest_path, write_manifest

__all__ = ["KINDS", "BuiltKernels", "Kernels", "build_kernels"]


@dataclass(frozen=True)
class Kernels:
    output: Path
    sources: tuple[Source, ...]
    emit: str = "ptx"
    settings: Settings = field(default_factory=Settings)
    entry_points: tuple[str, ...] = ()
    optional: bool = False
    binding: str = "none"


@dataclass(frozen=True)
class BuiltKernels:
    output: Path
    manifest: Manifest
    dependencies: tuple[str, ...]

    @property
    def available(self) -> bool:
        return self.manifest.available

    @property
    def reason(self) -> str | None:
        return self.manifest.reason

    @property
    def files(self) -> list[Path]:
        return [*([self.output] if self.available else []), manifest_path(self.output)]


def _check_outputs(wanted: Sequence[Kernels], root: Path) -> None:
    sources = {(root / source.path).resolve() for each in wanted for source in each.sources}
    outputs = [each.output.resolve() for each in wanted]
    for output in outputs:
        if output in sources:
            raise UsageError(f"the output would overwrite the source {output}")
        if outputs.count(output) > 1:
            raise UsageError(f"two kernel files are both called {output}")
        if output.is_dir():
            raise UsageError(f"the output {output} is a folder", "name a file")


def _missing_entry(kernels: Kernels, name: str, arch: str, found: list[str]) -> BuildError:
    if mangled := [each for each in found if f"{len(name)}{name}" in each and each[:2] == "_Z"]:
        fix = f'declare it extern "C", or ask for it as {mangled[0]}'
    elif close := difflib.get_close_matches(name, found, 1):
        fix = f"did you mean {close[0]}?"
    else:
        fix = f"it has {', '.join(found) or 'no kernel at all'}"
    return BuildError(f"{kernels.output.name} has no entry point {name} for {arch}", fix)


def _checked_entries(kernels: Kernels, contents: Contents) -> tuple[str, ...]:
    """The kernels that every target has, since `__CUDA_ARCH__` can hide one."""
    for arch, found in sorted(contents.entry_points.items()):
        for name in kernels.entry_points:
            if name not in found:
                raise _missing_entry(kernels, name, arch, found)
    return tuple(sorted(set.intersection(*map(set, contents.entry_points.values()))))


def _describe(kernels: Kernels, built: Built) -> BuiltKernels:
    plan, name = built.plan, kernels.output.name
    if kernels.output.resolve() in {Path(path).resolve() for path in built.dependencies}:
        raise UsageError(f"the output would overwrite the header {kernels.output}")
    manifest = Manifest(
        kernels.emit, True, file=name, sha256=built.digest, entry_points=None, targets=plan.targets
    )
    if isinstance(plan, KernelPlan):
        manifest = replace(
            manifest,
            entry_points=_checked_entries(kernels, plan.contents),
            ptx_version=plan.contents.ptx_version,
            max_registers=plan.contents.max_registers,
            toolkit=plan.contents.toolkit,
        )
    elif kernels.entry_points:
        raise UsageError(f"{name}: entry points can be checked in CUDA code only")
    return BuiltKernels(kernels.output, manifest, built.dependencies)


def _unavailable(
    kernels: Kernels, root: Path, why: GpubuildError, listener: Listener
) -> BuiltKernels:
    try:
        kernels.output.unlink(missing_ok=True)  # it would be of an older source
    except OSError as error:
        raise BuildError(f"cannot remove {kernels.output}: {error.strerror}") from error
    manifest = Manifest(kernels.emit, False, why.cause, why.fix)
    write_manifest(manifest, kernels.output)
    listener(Note(f"{kernels.output.name} is optional and was not built: {why}", warning=True))
    sources = tuple(str(root / source.path) for source in kernels.sources)
    return BuiltKernels(kernels.output, manifest, sources)


def _backend(wanted: Sequence[Kernels], options: Options) -> Choice | None:
    if options.backend or any(s.language != "cuda" for each in wanted for s in each.sources):
        return None
    return Choice("cuda", "the kernels are CUDA code")


def build_kernels(
    project: Project, wanted: Sequence[Kernels], options: Options, listener: Listener = ignore
) -> list[BuiltKernels]:
    """`project` gives the root and the purpose of the build. Its extensions play no part."""
    _check_outputs(wanted, project.root)
    optional = all(each.optional for each in wanted)
    if options.backend == "cpu":
        refusal = UsageError("the back end is cpu, which builds no kernels", "leave out --backend")
        if not optional:
            raise refusal
        return [_unavailable(each, project.root, refusal, listener) for each in wanted]
    seen: dict[type, Event] = {}

    def watch(event: Event) -> None:
        seen[type(event)] = event
        if not isinstance(event, Finished):  # not until the entry points are checked
            listener(event)

    with tempfile.TemporaryDirectory(prefix="gpubuild-") as folder:
        staged = [Path(folder, str(index), each.output.name) for index, each in enumerate(wanted)]
        extensions = tuple(
            Extension(path.name, path, each.sources, each.binding, each.emit, each.settings)
            for each, path in zip(wanted, staged, strict=True)
        )
        project = replace(project, extensions=extensions, backend=_backend(wanted, options))
        try:
            built = run_build(project, options, watch, with_dependencies=True)
        except ToolchainError as error:
            # Once a compiler has run, whatever goes wrong is a compile error.
            if not optional or Planned in seen:
                raise
            return [_unavailable(each, project.root, error, listener) for each in wanted]
        results = [_describe(*pair) for pair in zip(wanted, built, strict=True)]
        for result, path in zip(results, staged, strict=True):
            place(path.read_bytes(), result.output, executable=False)
            write_manifest(result.manifest, result.output)
    finished = seen[Finished]
    assert isinstance(finished, Finished)
    listener(replace(finished, outputs=tuple(str(each.output) for each in wanted)))
    return results
