"""Runs a build from start to finish. Every front door calls `run_build`."""

from __future__ import annotations

import asyncio
import contextlib
import gc
import os
import sys
import tempfile
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from gpubuild.backends.base import Context, Plan
from gpubuild.engine import Engine, StepFailed, gather
from gpubuild.engine.cache.files import under
from gpubuild.engine.cache.store import LostBlob, Store, cache_dir, size_limit
from gpubuild.engine.cache.upkeep import trim_when_due
from gpubuild.engine.place import place
from gpubuild.engine.process import require_room
from gpubuild.engine.resources import usable_cores
from gpubuild.engine.waiting import run_loop
from gpubuild.errors import BuildError, GpubuildError, UsageError
from gpubuild.events import Finished, Listener, Note, Planned, ignore
from gpubuild.machine.machine import Machine
from gpubuild.model import Options, Project
from gpubuild.pipeline import remote
from gpubuild.pipeline.extension import ExtensionBuild
from gpubuild.pipeline.resolve import resolve
from gpubuild.report.explain import explain_failure
from gpubuild.report.journal import Journal

T = TypeVar("T")
_ATTEMPTS = 3
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@dataclass(frozen=True)
class Built:
    plan: Plan
    digest: str  # of the file at `plan.extension.output`
    dependencies: tuple[str, ...]  # sources and headers, where the caller asked for them


class _Edited(Exception):
    """A file changed under the build, so its results may be of two versions."""


@contextlib.contextmanager
def _open_store(cache: Path | None, listener: Listener) -> Iterator[Store]:
    def warn(error: OSError) -> None:
        listener(Note(f"the cache in {cache} cannot be written: {error.strerror}", warning=True))

    limit = size_limit()
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as spill:
        store = Store(cache, Path(spill), warn)
        try:
            yield store
        finally:
            if cache and store.bytes_added:
                trim_when_due(cache, store.bytes_added, limit)


@contextlib.contextmanager
def _rare_collections() -> Iterator[None]:
    """A build makes little garbage, and a full collection walks all of the caller's torch."""
    before = gc.get_threshold()
    with contextlib.ExitStack() as undo:
        if 0 < before[0] < _OBJECTS_BETWEEN_COLLECTIONS:
            undo.callback(gc.set_threshold, *before)
            gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        yield


def _context(project: Project, options: Options, store: Store, listener: Listener) -> Context:
    if sys.platform == "win32":
        raise UsageError("gpubuild does not build on Windows", "use WSL, or torch's own builder")
    return Context(project, options, Machine(store, project.python), listener)


def _run_to_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run in a thread of its own, since the caller's may already have an event loop."""
    interrupted: Future[None] = Future()

    async def interruptible() -> T:
        task = asyncio.ensure_future(coroutine)
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: task.cancel())
        return await task

    with ThreadPoolExecutor(1) as thread:
        try:
            return thread.submit(run_loop, interruptible()).result()
        except BaseException:
            interrupted.set_result(None)  # on Ctrl-C, this ends every child
            raise


async def _attempt(
    context: Context, plans: list[Plan], engine: Engine, with_dependencies: bool
) -> list[Built]:
    with contextlib.closing(engine):
        builds = [ExtensionBuild(plan, context, engine) for plan in plans]
        context.listener(Planned(sum(len(plan.units) for plan in plans)))
        try:
            outputs = await gather(build.run() for build in builds)
        except StepFailed as failure:
            if changed := engine.changed_files():
                raise _Edited(changed[0]) from None
            raise explain_failure(failure) from None
    if changed := engine.changed_files():
        raise _Edited(changed[0])
    built = []
    contents = [engine.store.read(output) for output in outputs]
    for plan, build, output, data in zip(plans, builds, outputs, contents, strict=True):
        place(data, plan.extension.output, executable=plan.extension.emit == "shared")
        readers = [s for unit in build.compiled for s in unit.readers] if with_dependencies else []
        read, root = set().union(*map(engine.dependencies, readers)), str(context.root)
        built.append(Built(plan, output.digest, tuple(sorted({under(root, p) for p in read}))))
    return built


async def _execute(context: Context, plans: list[Plan], with_dependencies: bool) -> list[Built]:
    """Attempt the build until nothing disturbs it. Finished steps carry over."""
    store, jobs = context.machine.store, context.options.jobs or usable_cores()
    remedies = [store.leave_cache, store.suspect_damage]
    edits = 0
    async with remote.shared_cache(context) as shared, remote.cluster(context, jobs) as cluster:
        while True:
            engine = Engine(store, jobs, context.listener, shared, cluster)
            try:
                return await _attempt(context, plans, engine, with_dependencies)
            except _Edited as edit:
                problem = f"{edit} changed during the build"
                if (edits := edits + 1) == _ATTEMPTS:
                    fix = "build again when nothing else writes it"
                    raise BuildError(f"{problem}, {edits} times over", fix) from None
            except LostBlob:
                problem = "a cache entry was damaged or removed during the build"
                if not remedies:
                    fix = f"check the disk, and what cleans {tempfile.gettempdir()} (TMPDIR)"
                    raise BuildError(problem, fix) from None
                remedies.pop()()
            context.listener(Note(f"{problem}; starting again"))


def _build(
    project: Project,
    options: Options,
    cache: Path | None,
    listener: Listener,
    with_dependencies: bool,
) -> list[Built]:
    with _rare_collections(), _open_store(cache, listener) as store:
        context = _context(project, options, store, listener)
        require_room(Path(tempfile.gettempdir()))  # or the compilers would only seem broken
        return _run_to_end(_execute(context, resolve(context), with_dependencies))


def run_build(
    project: Project,
    options: Options,
    listener: Listener = ignore,
    *,
    with_dependencies: bool = False,
) -> list[Built]:
    """Build every extension, and place the outputs only if all of them succeed."""
    journal = Journal(listener)
    cache = None if options.no_cache else cache_dir()
    try:
        try:
            built = _build(project, options, cache, journal, with_dependencies)
        except OSError as error:
            raise BuildError(
                f"the build could not read or write a file: {error}",
                f"check for space and permissions there and in {tempfile.gettempdir()} (TMPDIR)",
            ) from error
    except GpubuildError as error:
        if isinstance(error, BuildError):
            error.log = journal.write_log(cache)
        if options.report:
            with contextlib.suppress(BuildError):
                journal.write_report(Path(options.report), str(error))
        raise
    if cache and (log := journal.write_log(cache)):
        with contextlib.suppress(OSError):
            trim_when_due(cache, os.path.getsize(log), size_limit())
    if options.report:
        journal.write_report(Path(options.report), None)
    listener(Finished(tuple(str(each.plan.extension.output) for each in built), journal.seconds))
    return built


def plan_project(project: Project, options: Options, listener: Listener = ignore) -> list[Plan]:
    """What `run_build` would do, without compiling."""
    with _open_store(None if options.no_cache else cache_dir(), listener) as store:
        return resolve(_context(project, options, store, listener))
