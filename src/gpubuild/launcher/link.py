"""Adds the run-time part to a link whose objects have deferred kernels.

Each such object ends with its source's archive, also inside a static library. Any link is checked,
as the variable that asked for deferring may be long gone when a build system links again.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpubuild.backends.context import Context
from gpubuild.backends.cuda.on_demand.archive import (
    SOURCE_PREFIX,
    Archive,
    UnreadableArchive,
    merge,
)
from gpubuild.backends.cuda.on_demand.linking import DeferredLinker
from gpubuild.backends.cuda.split import fatbin_symbol
from gpubuild.backends.cuda.toolkit import Candidate, probe_toolkit
from gpubuild.backends.plan import CannotDefer, Deferred
from gpubuild.engine.cache.store import Store, write_atomically
from gpubuild.engine.step import fingerprint
from gpubuild.environment import Environment
from gpubuild.errors import BuildError
from gpubuild.launcher.link_inputs import DeferredLink
from gpubuild.launcher.messages import printer
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import probe_host
from gpubuild.model import Extension, Settings
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import Session, open_session

_ORDINARY_BUILD = "build it in a new folder, in the ordinary way"


def _description(archive: Archive) -> tuple[str, dict[str, Any]]:
    """The key of an object's one source, and the fields of its `Description`."""
    (name,) = (each for each in archive.files if each.startswith(SOURCE_PREFIX))
    return name.removeprefix(SOURCE_PREFIX), json.loads(archive.read(name))


def _deferred(archive: Archive, store: Store) -> Deferred:
    key, source = _description(archive)
    facts = (source["path"], tuple(source["targets"]), len(source["kernels"]))
    return Deferred(key, fatbin_symbol(source["module_id"]), *facts, store.put(merge([archive])))


def _linker(session: Session, link: DeferredLink, archive: Archive) -> DeferredLinker:
    environment, machine = session.environment, session.machine
    compiler = probe_host([link.argv[0]], environment, machine.store)
    _, source = _description(archive)
    nvcc = Path(source["tools"]["fatbinary"]["path"]).with_name("nvcc")
    candidate = Candidate(str(nvcc), "it compiled the objects")
    output = environment.cwd / link.output
    return DeferredLinker(
        Context(environment.cwd, session.options, machine, session.announce),
        Extension(output.name, output, (), settings=Settings(host_flags=link.flags)),
        compiler,
        probe_toolkit(candidate, compiler.program.path, environment),
    )


def _written(objects: Sequence[bytes], link: DeferredLink, cwd: Path) -> list[str]:
    """A linker may list its inputs for the build system, so these stay, and are no newer."""
    folder = cwd / "CMakeFiles" / "gpubuild" / fingerprint(link.output)[:16]
    paths = [str(folder / f"{index}.o") for index in range(len(objects))]
    for path, data in zip(paths, objects, strict=True):
        write_atomically(path, data)
        shutil.copystat(link.own_code[0], path)
    return paths


def _needed_symbols(link: DeferredLink, environment: Environment) -> list[str]:
    """Objects show the calls of a static runtime, and the output those of prebuilt archives."""
    listings = (
        ask(["nm", "--undefined-only", "--portability", *words], environment).stdout
        for words in (["--", *link.own_code], ["--dynamic", "--", link.output])
    )
    names = {word.partition("@")[0] for listing in listings for word in listing.split()}
    return sorted(name for name in names if "cuda" in name[:20])


def link_deferred(link: DeferredLink, environment: Environment) -> int:
    """Run the link, and give its exit status."""
    options = replace(read_options(environment), report=None)
    with open_session(environment, options, printer(options)) as session:
        store = session.machine.store
        try:
            archives = link.archives()
            linker = _linker(session, link, archives[0])
            # One object may be in several of the link's static libraries.
            deferred = list(dict.fromkeys(_deferred(each, store) for each in archives))
            part = session.run(lambda engine: linker.runtime_part(engine, deferred))
            added = _written(list(map(store.read, part.objects)), link, environment.cwd)
            # The objects go before the libraries that they need.
            argv = [link.argv[0], *added, *link.argv[1:], *part.link_flags]
            if status := subprocess.call(argv, env=environment.for_child()):
                return status if status > 0 else 128 - status
            try:
                linker.require_known_calls(_needed_symbols(link, environment), part)
            except CannotDefer:
                os.remove(link.output)  # or the build system would take it for done
                raise
        except (CannotDefer, UnreadableArchive) as error:
            what = f"the kernels of {link.output} cannot be compiled on demand"
            raise BuildError(f"{what}, as {error}", _ORDINARY_BUILD) from None
    return 0
