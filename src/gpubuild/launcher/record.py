"""Saves what `replay` needs to repeat a compile. That module describes the record."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import gpubuild
from gpubuild.backends.cuda.variables import tool_variables
from gpubuild.backends.host.flags import keyed_variables
from gpubuild.engine.cache.files import Files, Observations, signature, touched_since
from gpubuild.engine.cache.store import Store
from gpubuild.engine.pytool import TOOL_SOURCES
from gpubuild.environment import Environment
from gpubuild.launcher.replay import Replayed, entries_digest, record_key
from gpubuild.launcher.request import VARIABLES, Request, precompiled_headers
from gpubuild.launcher.toolchain import Toolchain
from gpubuild.machine.compiler import INCLUDE_VARIABLES


@dataclass(frozen=True)
class Compile:
    """A compile that has succeeded, with all that it rested on."""

    request: Request
    toolchain: Toolchain
    answers: Sequence[str]  # to the toolchain's questions, from before the first step
    observations: Observations
    torch: tuple[str, str] | None
    outputs: Sequence[tuple[str, bytes]]
    outcome: Replayed


def _variables(environment: Environment) -> dict[str, str | None]:
    """Those that are asked for by what makes the steps' keys, and those that find the tools."""
    asked = Environment(environment.for_child(), environment.cwd)
    keyed_variables(asked, *INCLUDE_VARIABLES, *VARIABLES, "PATH", "LD_LIBRARY_PATH")
    tool_variables(asked)
    return {name: asked.lookup(name) for name in asked.names_read}


def _own_code() -> Iterator[str]:
    """The modules that have decided this compile. An editable install changes under one version."""
    package = Path(gpubuild.__file__).resolve().parent
    for name, module in list(sys.modules.items()):
        if name.startswith("gpubuild.") and module.__file__:
            yield os.path.abspath(module.__file__)
    yield from (str(file) for pattern in TOOL_SOURCES for file in package.glob(pattern))


def _has_links(folder: str) -> bool:
    """A link comes to life, or dies, with no change to the folder that holds it."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return any(entry.is_symlink() for entry in entries)
    return False


def save_record(done: Compile, store: Store, environment: Environment, no_narrow: bool) -> None:
    request, seen = done.request, done.observations
    precompiled = precompiled_headers(request.host_flags, environment)
    tools = {path: signature(path) for path in (*done.toolchain.files, *precompiled, *_own_code())}
    reader = Files()
    response_files = {path: (None, reader.digest(path)) for path in request.command.response_files}
    # These were not watched while they were used, so only old ones are sure to be the same.
    unwatched = (*filter(tools.__getitem__, tools), *response_files)
    if any(touched_since(path, request.read_ns) for path in unwatched):
        return

    def stored(data: bytes) -> list[object]:
        return [store.put(data).digest, len(data)]

    record = {
        "variables": _variables(environment),
        "questions": list(zip(done.toolchain.questions, done.answers, strict=True)),
        "tools": list(tools.items()),
        "files": [[path, *state] for path, state in (seen.files | response_files).items()],
        "folders": [
            [path, None if _has_links(path) else found, entries_digest(entries, seen.names)]
            for path, (found, entries) in seen.folders.items()
        ],
        "names": stored(os.fsencode("/".join(sorted(seen.names)))),
        "aliases": seen.aliases,
        "torch": done.torch,
        "outputs": [[path, stored(data)] for path, data in done.outputs],
        "outcome": done.outcome,
    }
    store.save(record_key(request.argv, environment, no_narrow), record)
