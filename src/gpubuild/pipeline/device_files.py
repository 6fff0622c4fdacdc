"""Plans kernel files: device code that a program loads by itself, with a manifest beside it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpubuild.backends.plan import Plan
from gpubuild.engine.place import is_stream
from gpubuild.errors import BuildError, GpubuildError, ToolchainError, UsageError
from gpubuild.events import Note
from gpubuild.model import Choice, Extension, Project
from gpubuild.pipeline.manifest import Manifest, manifest_path, write_manifest
from gpubuild.pipeline.overwrites import Output, spare_all_but_kernels
from gpubuild.pipeline.session import Session


@dataclass(frozen=True)
class Unavailable:
    """An optional kernel file that cannot be built on this machine."""

    file: Extension
    why: GpubuildError

    def record(self, session: Session) -> Path:
        """Leave only a manifest that says why, and give its path."""
        output = self.file.output
        if not is_stream(output):
            spare_all_but_kernels(Output("the output", output))
            try:
                if output.is_file():
                    output.unlink()  # it would be of an older source
            except OSError as error:
                raise BuildError(f"cannot remove {output}: {error.strerror}") from error
            manifest = Manifest(
                self.file.emit, available=False, reason=self.why.cause, fix=self.why.fix
            )
            write_manifest(manifest, output)
        text = f"{output.name} is optional and was not built: {self.why}"
        session.announce(Note(text, warning=True))
        return manifest_path(output)


def plan_kernel_files(
    session: Session,
    project: Project,
    required: Sequence[Extension] = (),
    optional: Sequence[Extension] = (),
) -> tuple[list[Plan], list[Unavailable]]:
    """`project` gives the root and the purpose of the build. Its extensions play no part."""
    _check_outputs([*required, *optional], project.root)
    if session.options.backend == "cpu":
        refusal = UsageError(
            "the back end is cpu, which builds no kernels",
            "leave out --backend, and unset GPUBUILD_BACKEND",
        )
        if required:
            raise refusal
        return [], [Unavailable(file, refusal) for file in optional]

    def project_of(*files: Extension) -> Project:
        # CUDA sources could serve HIP too, but a program that loads PTX has no use for that.
        is_cuda = all(source.language == "cuda" for file in files for source in file.sources)
        implied = is_cuda and not session.options.backend
        backend = Choice("cuda", "the kernels are CUDA code") if implied else None
        return replace(project, extensions=files, backend=backend)

    plans = session.plan(project_of(*required)) if required else []
    unavailable = []
    for file in optional:
        try:
            plans += session.plan_optional(project_of(file))
        except ToolchainError as error:
            unavailable.append(Unavailable(file, error))
    return plans, unavailable


def _check_outputs(files: Sequence[Extension], root: Path) -> None:
    """This comes before planning, as the output of an unavailable file is deleted."""
    sources = {(root / source.path).resolve() for file in files for source in file.sources}
    outputs = [file.output.resolve() for file in files]
    for output in outputs:
        if output in sources:
            raise UsageError(f"the output would overwrite the source {output}")
        if outputs.count(output) > 1:
            raise UsageError(f"two kernel files are both called {output}")
        if output.is_dir():
            raise UsageError(f"the output {output} is a folder", "name a file")
