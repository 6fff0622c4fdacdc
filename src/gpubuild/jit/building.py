"""From a request to a library on disk, named by its content so that it never changes."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from gpubuild.engine.cache.store import FORMAT, Store, cache_dir
from gpubuild.engine.place import place
from gpubuild.engine.scratch import scratch_folder
from gpubuild.engine.step import digest_of, fingerprint
from gpubuild.errors import BuildError, UsageError
from gpubuild.events import Event, Listener, Note, StepStarted
from gpubuild.jit.diagnostics import InlineDiagnostics
from gpubuild.jit.inline import InlineFiles, only_binds
from gpubuild.jit.prebuilt import FORBID_VARIABLE, find_prebuilt, remember
from gpubuild.jit.request import Request
from gpubuild.model import Extension, Options, Project, Source
from gpubuild.model.read_options import parse_switch
from gpubuild.pipeline import open_session
from gpubuild.report.console import reporting, say


@functools.cache
def _temporary_folder(process: int) -> Path:
    folder = tempfile.mkdtemp(prefix="gpubuild-jit-")

    @atexit.register
    def remove() -> None:
        if os.getpid() == process:  # a forked child inherits this
            shutil.rmtree(folder, ignore_errors=True)

    return Path(folder)


def _keep(request: Request, digest: str, files: dict[str, bytes], executable: bool) -> Path:
    """Write files whose content `digest` stands for, and give their folder."""

    def write(root: Path) -> Path:
        folder = root / FORMAT / "jit" / digest[:32]
        # Were two ranks to write a source, the second would change it under the first's build.
        written = all(os.path.exists(folder / name) for name in files)
        store = Store(root, on_long_wait=lambda text: say(f"gpubuild: note: {text}"))
        with contextlib.nullcontext() if written else store.lock(digest, f"save {request.name}"):
            for name, data in files.items():
                place(data, folder / name, executable)
        return folder

    if not request.options.no_cache:
        with contextlib.suppress(BuildError, UsageError):
            return write(cache_dir(request.environment))
    return write(_temporary_folder(os.getpid()))


def keep_library(request: Request, data: bytes) -> Path:
    name = request.name if request.emit == "executable" else f"{request.name}.so"
    path = _keep(request, digest_of(data), {name: data}, executable=True) / name
    with contextlib.suppress(OSError):
        os.utime(path)  # trimming takes the least recently used
    return path


@contextlib.contextmanager
def _quiet_when_cached(options: Options) -> Iterator[Listener]:
    """A load that compiles says so, like any build. One that does not says nothing."""
    held: list[Event] = []
    show: Listener | None = None
    asked_to_speak = options.verbose or options.explain or options.resource_usage

    def listener(event: Event) -> None:
        nonlocal show
        held.append(event)
        urgent = isinstance(event, StepStarted) or (isinstance(event, Note) and event.warning)
        if show is None and (urgent or asked_to_speak):
            show = stack.enter_context(reporting(options))
        while show and held:
            show(held.pop(0))

    with contextlib.ExitStack() as stack:
        yield listener


@contextlib.contextmanager
def _at_the_authors_lines(request: Request, listener: Listener) -> Iterator[Listener]:
    if not isinstance(request.texts, InlineFiles):
        yield listener
        return
    diagnostics = InlineDiagnostics(request.texts.pieces)
    with diagnostics.all_errors():
        yield diagnostics.relaying(listener)


def _root_and_sources(request: Request) -> tuple[Path, tuple[Source, ...]]:
    """The sources and their root. Keys hold paths from it, so it is not the working folder."""
    if not request.texts:
        return Path(request.files[0].path).parent, request.files
    files = {name: text.encode(errors="surrogateescape") for name, text in request.texts.items()}
    root = _keep(request, fingerprint(request.texts), files, executable=False)
    chosen = any(flag.startswith("-O") for flag in request.settings.host_flags)
    # Optimising pybind11's glue takes as long as compiling it, and torch does not either.
    glue = [] if chosen else [name for name, text in request.texts.items() if only_binds(text)]
    return root, tuple(Source(name, ("-O0",) if name in glue else ()) for name in files)


def _is_in_cache(request: Request, library: Path) -> bool:
    with contextlib.suppress(UsageError):
        return not request.options.no_cache and library.is_relative_to(
            cache_dir(request.environment)
        )
    return False


def build(request: Request) -> Path:
    """The library for `request`. Processes share the work through the engine's locks."""
    if parse_switch(request.environment.get(FORBID_VARIABLE) or "0", FORBID_VARIABLE):
        return find_prebuilt(request)
    root, sources = _root_and_sources(request)
    started_ns = time.time_ns()
    with scratch_folder() as folder:
        extension = Extension(
            request.name,
            folder / f"{request.name}.so",
            sources,
            request.binding,
            request.emit,
            request.settings,
            request.needs_gpu_runtime,
            torch_load=request.torch_load,
            front_door="load",
        )
        with (
            _quiet_when_cached(request.options) as show,
            _at_the_authors_lines(request, show) as listener,
            open_session(request.environment, request.options, listener) as session,
        ):
            plans = session.plan(Project(root, (extension,)))
            (built,) = session.execute(plans, with_dependencies=True)
        library = keep_library(request, extension.output.read_bytes())
    if _is_in_cache(request, library):
        remember(request, built, root, library, started_ns)
    return library
