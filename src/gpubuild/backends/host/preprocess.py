"""The step that turns a source into text that needs no other file."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gpubuild.backends.base import Context, Narrowing
from gpubuild.backends.host import flags as hostflags
from gpubuild.engine import DEPFILE, SCRATCH, Blob, Engine, Program, Result, Step
from gpubuild.engine.cache.headers import reads_at_assembly
from gpubuild.engine.pytool import python_tool
from gpubuild.machine.compiler import INCLUDE_VARIABLES, HostCompiler
from gpubuild.narrowing.tool import shortlist
from gpubuild.narrowing.tool.torch_layout import OPERATOR_LISTS

Command = tuple[str | Program, ...]

TEXT = "unit.ii"
NARROWING_REPORT = "narrowing.json"
_LAYOUT = "torch-layout.json"
DEPFILE_FLAGS = ("-MD", "-MF", f"{SCRATCH}/{DEPFILE}", "-MT", "unit")

# Preprocessing goes first, since only its output tells how long the rest will take.
_PRIORITY = 1000.0


def preprocess_step(
    context: Context,
    compiler: HostCompiler,
    flags: Sequence[str],
    source: str,
    *,
    owner: str,
    arch: str | None = None,
    narrowing: Narrowing | None = None,
    real_paths: bool = False,
) -> Step:
    """`real_paths` keeps the text tied to this machine, for debug information to find the files."""
    text = f"{SCRATCH}/{TEXT}"
    labels = {"": str(context.root)} if real_paths else installed_labels(context, flags)
    maps = [f"-fmacro-prefix-map={folder}={label}" for folder, label in labels.items() if folder]
    command: Command = (compiler.program, *flags, *maps, *DEPFILE_FLAGS, "-E", source, "-o", text)
    commands, outputs, searched = [command], [TEXT], hostflags.search_dirs(flags, compiler)
    if narrowing:
        commands = _narrowed(context, compiler, command, searched, source, narrowing, bool(arch))
        outputs.append(NARROWING_REPORT)
    return Step(
        "preprocess",
        (*commands, *relocation(text, labels)),
        tuple(outputs),
        {_LAYOUT: narrowing.layout} if narrowing else {},
        env=hostflags.keyed_environment(*INCLUDE_VARIABLES),
        cwd=context.root,
        reads=(source,),
        search_dirs=searched,
        memory_mb=350 if narrowing else 150,
        priority=_PRIORITY,
        owner=owner,
        source=source,
        arch=arch,
    )


def _narrowed(
    context: Context,
    compiler: HostCompiler,
    command: Command,
    searched: tuple[str, ...],
    source: str,
    narrowing: Narrowing,
    for_device: bool,
) -> list[Command]:
    layout = f"{SCRATCH}/{_LAYOUT}"
    narrow = (
        *python_tool("gpubuild.narrowing.tool.main"),
        layout,
        os.pathsep.join([*narrowing.system_dirs, *compiler.include_dirs]),
        # A device pass is the same either way, and so is found in the cache by a second attempt.
        "used" if narrowing.empties_bodies or for_device else "all",
        os.pathsep.join(standard_library_dirs(compiler)),
        "device" if for_device else "host",
        f"{SCRATCH}/{TEXT}",
        f"{SCRATCH}/{NARROWING_REPORT}",
    )
    root, folder = narrowing.shortlists, f"{SCRATCH}/{shortlist.FOLDER}"
    if not root or not _is_only_provider(context, root, searched):
        return [command, narrow]
    installed = (root, *context.installed, *context.toolkit_headers, *compiler.include_dirs)
    own = [each for each in searched if not each.startswith(installed)]
    return [
        (*python_tool(shortlist.__name__), layout, root, folder, source, *own),
        (command[0], f"-I{folder}", *command[1:]),
        (*narrow, root, folder, f"{SCRATCH}/{DEPFILE}", *command),
    ]


def standard_library_dirs(compiler: HostCompiler) -> list[str]:
    """The folders of the C++ library, among those that the compiler searches unasked."""
    return [
        folder
        for folder in compiler.include_dirs
        if any(os.path.isfile(f"{folder}/{name}") for name in ("cstddef", "bits/c++config.h"))
    ]


def _is_only_provider(context: Context, root: str, searched: tuple[str, ...]) -> bool:
    """Copies of torch's lists are searched first, so they must not hide somebody else's."""
    for name in OPERATOR_LISTS:
        paths = filter(os.path.exists, (os.path.join(context.root, d, name) for d in searched))
        if set(map(os.path.realpath, paths)) != {os.path.realpath(f"{root}/{name}")}:
            return False
    return True


def installed_labels(context: Context, flags: Sequence[str]) -> dict[str, str]:
    """The installed trees that these flags reach, outermost first, as the compiler wants them."""
    folders = sorted(context.installed, key=len)
    return {f: context.installed[f] for f in folders if any(f in flag for flag in flags)}


def relocation(text: str, labels: dict[str, str]) -> list[Command]:
    pairs = [word for pair in labels.items() for word in pair]
    return [(*python_tool("gpubuild.backends.host.markers"), text, *pairs)] if pairs else []


def embeds_files(engine: Engine, result: Result) -> bool:
    """Whether the assembler will read files of its own. Such text never comes from the cache."""
    return not result.cached and reads_at_assembly(engine.store.read(result[TEXT]))


def megabytes(blob: Blob) -> float:
    return blob.size / 2**20
