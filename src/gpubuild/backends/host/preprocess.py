"""The step that turns a source into text that needs no other file."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpubuild.backends.context import Context
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.plan import TextFilter
from gpubuild.engine import DEPFILE, SCRATCH, Blob, Engine, Program, Result, Step
from gpubuild.engine.cache.unlisted import reads_at_assembly
from gpubuild.engine.pytool import python_tool
from gpubuild.machine.compiler import INCLUDE_VARIABLES, HostCompiler

Argv = tuple[str | Program, ...]

TEXT = "unit.ii"
DEPFILE_FLAGS = ("-MD", "-MF", f"{SCRATCH}/{DEPFILE}", "-MT", "unit")

# Only its output tells how long the rest will take, so only chains known to be long go before it.
_PRIORITY = 30.0


def preprocess_step(
    context: Context,
    compiler: HostCompiler,
    flags: Sequence[str],
    source: str,
    *,
    owner: str,
    arch: str | None = None,
    text_filter: TextFilter | None = None,
    real_paths: bool = False,
) -> Step:
    """The step that writes TEXT, for the host or for the device target `arch`.

    `real_paths` keeps the text tied to this machine, for debug information to find the files.
    """
    text = f"{SCRATCH}/{TEXT}"
    labels = {"": str(context.root)} if real_paths else installed_labels(context, flags)
    maps = [f"-fmacro-prefix-map={folder}={label}" for folder, label in labels.items() if folder]
    listing = (*DEPFILE_FLAGS, *hostflags.paths_as_spelled(compiler))
    step = Step(
        "preprocess",
        ((compiler.program, *flags, *maps, *listing, "-E", source, "-o", text),),
        (TEXT,),
        env=hostflags.keyed_variables(compiler.environment, *INCLUDE_VARIABLES),
        cwd=context.root,
        reads=(source,),
        search_dirs=hostflags.search_dirs(flags, compiler),
        memory_mb=150,
        priority=_PRIORITY,
        owner=owner,
        source=source,
        arch=arch,
    )
    if text_filter:
        step = text_filter(step, compiler)
    relabelling = relocation(text, labels)
    return replace(step, commands=(*step.commands, *relabelling)) if relabelling else step


def installed_labels(context: Context, flags: Sequence[str]) -> dict[str, str]:
    """The installed trees that these flags reach, outermost first, as the compiler wants them."""
    folders = sorted(context.installed, key=len)
    return {f: context.installed[f] for f in folders if any(f in flag for flag in flags)}


def relocation(text: str, labels: dict[str, str]) -> list[Argv]:
    """The command, if one is needed, that puts labels for folders into the file `text`."""
    pairs = [word for pair in labels.items() for word in pair]
    return [(*python_tool("gpubuild.backends.host.markers"), text, *pairs)] if pairs else []


def embeds_files(engine: Engine, result: Result) -> bool:
    """Whether the assembler will read files of its own. Such text never comes from the cache."""
    return not result.cached and reads_at_assembly(engine.store.read(result[TEXT]))


def megabytes(blob: Blob) -> float:
    return blob.size / 2**20
