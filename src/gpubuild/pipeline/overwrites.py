"""Refuses an output that would replace a file of the user's, as after a slip of tab completion.

There are three checks, because a build learns only gradually what it reads. The name and content of
the existing file can be judged at once. Sources, libraries and response files are known from the
plans. Headers are known once everything has compiled, which is still before any output is placed.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubuild.backends.host.libraries import find_library
from gpubuild.backends.plan import Plan
from gpubuild.engine.place import is_stream
from gpubuild.errors import UsageError
from gpubuild.flags.host import option_values
from gpubuild.model import Extension
from gpubuild.model.project import SOURCE_SUFFIXES
from gpubuild.pipeline.manifest import manifest_path

_CODE_SUFFIXES = (*SOURCE_SUFFIXES, ".h", ".hh", ".hpp", ".hxx", ".cuh", ".py", ".toml")
_REPORT_SUFFIXES = (".json", ".html", ".htm")
# The first bytes of the files in which gpubuild describes a build.
_DESCRIPTION = re.compile(
    rb"""
      \{ \s* "version":\ [0-9]+, \s* "seconds":     # a report
    | <!doctype\ html> .* <title>gpubuild:          # a report as a page
    | \[ \s* (?: \] | \{ \s* "directory": )         # compile_commands.json
    """,
    re.VERBOSE | re.DOTALL,
)
# The linker's options whose value may be the output's name, and is not read.
_NAMING_OPTIONS = ("-soname", "--soname", "-h", "-install_name")


@dataclass(frozen=True)
class Output:
    """A file that a command will write."""

    role: str  # such as "the report"
    path: Path


class WouldOverwrite(UsageError):
    """An output's path is that of a file which has to stay."""

    def __init__(self, output: Output, victim: str) -> None:
        fix = f"give {output.role} another name"
        super().__init__(f"{output.role} would overwrite {victim}", fix)
        self.output = output


def _start_of(path: Path) -> bytes | None:
    """The first bytes of the file that writing to `path` would replace, if there is one."""
    if not os.path.isfile(path) or is_stream(path):
        return None
    try:
        with open(path, "rb") as file:
            return file.read(1024)
    except OSError:
        return b"unreadable"


def holds_description(path: Path) -> bool:
    """Whether the file at `path` is an earlier report or compile database."""
    return bool(_DESCRIPTION.match(_start_of(path) or b""))


def holds_other_content(path: Path) -> bool:
    """Whether it holds anything else. An empty file, as from mktemp, holds nothing."""
    return bool(_start_of(path)) and not holds_description(path)


def spare_code(output: Output) -> None:
    """Raise if the file that is there is code by its name, whether or not this build reads it."""
    names = (output.path.name, os.path.realpath(output.path))
    if any(name.endswith(_CODE_SUFFIXES) for name in names) and _start_of(output.path) is not None:
        raise WouldOverwrite(output, f"the source file {output.path}")


def spare_all_but_descriptions(output: Output) -> None:
    """The check for a report or a compile database.

    They are written even if the build fails, when what it reads is not known. So they replace only
    a file of their own kind, going by its name or its content.
    """
    spare_code(output)
    if output.path.suffix.lower() not in _REPORT_SUFFIXES and holds_other_content(output.path):
        raise WouldOverwrite(output, f"{output.path}, which holds something else")


def spare_all_but_kernels(output: Output) -> None:
    """The check before the file of a kernel that cannot be built is deleted, with no plan."""
    spare_code(output)
    start = _start_of(output.path)
    is_other_text = start and b"\0" not in start and b".version" not in start
    if is_other_text and not manifest_path(output.path).exists():
        raise WouldOverwrite(output, f"{output.path}, which holds something else")


def _identity(path: str | Path) -> tuple[int, int] | None:
    """What every name of one file has in common, through symbolic and hard links alike."""
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_dev, stat.st_ino


def spare_inputs(outputs: Iterable[Output], inputs: Iterable[str | Path]) -> None:
    """Raise if an output is one of `inputs`. These are not looked at unless an output exists."""
    existing = {_identity(each.path): each for each in outputs if not is_stream(each.path)}
    existing.pop(None, None)
    for path in inputs if existing else ():
        if output := existing.get(_identity(path)):
            raise WouldOverwrite(output, f"{path}, which the build reads")


def outputs_of(extension: Extension) -> list[Output]:
    outputs = [Output("the output", extension.output)]
    if extension.is_kernel_file and not is_stream(extension.output):
        outputs.append(Output("the output's manifest", manifest_path(extension.output)))
    return outputs


def _named_for_linking(plan: Plan) -> Iterator[Path]:
    """What the link's settings name. `plan.link_inputs` leaves out one that is also the output."""
    settings, root = plan.extension.settings, plan.context.root
    flags = [*plan.extension.defaults.link_flags, *settings.link_flags]
    folders = [*settings.library_dirs, *option_values(flags, "-L")]
    for name in (*settings.libraries, *option_values(flags, "-l")):
        if name and (library := find_library(name, folders, root)):
            yield library
    # "-Wl,--version-script=a.map" has the parts "-Wl", "--version-script" and "a.map".
    parts = [part for flag in flags for part in re.split("[,=@]", flag)]
    parts = [part for part in parts if part not in ("", "-Wl", "-Xlinker")]
    pairs = zip(["", *parts], parts, strict=False)
    named = [part for before, part in pairs if before not in _NAMING_OPTIONS]
    yield from (root / name for name in (*settings.objects, *settings.libraries, *named))


def _planned_inputs(plans: Sequence[Plan]) -> Iterator[str | Path]:
    for plan in plans:
        yield from (plan.context.root / source.path for source in plan.extension.sources)
        yield from (*plan.response_files, plan.compiler.program.path)


def check_plans(plans: Sequence[Plan], side_outputs: Sequence[Output]) -> None:
    """Raise if an output is an input that the plans name, or is another output too."""
    built = [output for plan in plans for output in outputs_of(plan.extension)]
    for output in built:
        spare_code(output)
    spare_inputs([*built, *side_outputs], _planned_inputs(plans))
    for plan in plans:
        # One extension may link the output of an earlier build of another.
        outputs = [*outputs_of(plan.extension), *side_outputs]
        spare_inputs(outputs, {*plan.link_inputs, *_named_for_linking(plan)})
    for position, output in enumerate(side_outputs):
        spare_outputs(output, [*built, *side_outputs[:position]])


def check_database(plans: Sequence[Plan], path: Path) -> None:
    """The checks for compile_commands.json, which is written before anything compiles."""
    database = Output("the compile database", path)
    spare_all_but_descriptions(database)
    if holds_other_content(path):
        check_plans(plans, [database])


def spare_outputs(output: Output, others: Iterable[Output]) -> None:
    """Raise if two outputs would go to one file."""
    for other in () if is_stream(output.path) else others:
        if os.path.realpath(other.path) == os.path.realpath(output.path):
            raise WouldOverwrite(output, f"{other.role}, {other.path}")
