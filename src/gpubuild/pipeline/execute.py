"""Runs the steps of all the plans in one queue, and puts the outputs in place if all succeed."""

from __future__ import annotations

import asyncio
import contextlib
import tempfile
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeVar

from gpubuild.backends.plan import Plan
from gpubuild.engine import Blob, Engine, StepFailed, gather
from gpubuild.engine.cache.files import under
from gpubuild.engine.cache.store import LostBlob
from gpubuild.engine.place import holds, is_stream, place
from gpubuild.engine.resources import usable_cores
from gpubuild.engine.threads import Threads
from gpubuild.engine.waiting import run_loop
from gpubuild.errors import BuildError
from gpubuild.events import Listener, Note, Planned
from gpubuild.machine.machine import Machine
from gpubuild.model import Options
from gpubuild.pipeline import remote
from gpubuild.pipeline.extension import ExtensionBuild
from gpubuild.pipeline.manifest import Manifest, checked_manifest, write_manifest
from gpubuild.pipeline.overwrites import Output, holds_description, outputs_of, spare_inputs

T = TypeVar("T")
_ATTEMPTS = 3


@dataclass(frozen=True)
class Built:
    """An output that is in its place."""

    plan: Plan
    digest: str  # of the file at `plan.extension.output`
    # Its sources, headers and response files, if the caller asked or if it is a kernel file.
    dependencies: tuple[str, ...]
    manifest: Manifest | None = None  # of a kernel file
    linked: tuple[str, ...] = ()  # the files that its linker read, if the caller asked


class _Edited(Exception):
    """A file changed under the build, so its results may be of two versions."""


def job_count(options: Options) -> int:
    """How many steps may run at once.

    Scripts set MAX_JOBS to spare memory on large machines, so it is only an upper limit: more
    steps than cores would just slow each other.
    """
    if options.jobs:
        return options.jobs
    cores = usable_cores()
    return min(options.max_jobs or cores, cores)


def execute(
    plans: Sequence[Plan],
    machine: Machine,
    options: Options,
    listener: Listener,
    with_dependencies: bool,
    side_outputs: Sequence[Output],
) -> list[Built]:
    """Build the plans. `side_outputs` are the files that the caller will write afterwards."""

    def attempt(engine: Engine) -> Awaitable[list[Built]]:
        return _attempt(plans, engine, listener, with_dependencies, side_outputs)

    return run_attempts(attempt, machine, options, listener)


def run_attempts(
    attempt: Callable[[Engine], Awaitable[T]],
    machine: Machine,
    options: Options,
    listener: Listener,
) -> T:
    """Attempt some work until nothing disturbs it. Finished steps carry over between attempts."""
    store, jobs = machine.store, job_count(options)

    async def until_undisturbed() -> T:
        remedies = [store.leave_cache, store.suspect_damage]
        edits = 0
        async with (
            remote.shared_cache(options, listener) as shared,
            remote.cluster(options, machine, jobs, listener) as cluster,
        ):
            while True:
                engine = Engine(
                    machine.environment, store, jobs, listener, shared, cluster, bool(options.jobs)
                )
                try:
                    with contextlib.closing(engine):
                        return await attempt(engine)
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
                listener(Note(f"{problem}; starting again"))

    return _run_to_end(until_undisturbed())


def _run_to_end(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run in a thread of its own, since the caller's may already have an event loop."""
    interrupted: Future[None] = Future()

    async def interruptible() -> T:
        task = asyncio.ensure_future(coroutine)
        asyncio.wrap_future(interrupted).add_done_callback(lambda _: task.cancel())
        return await task

    with Threads() as thread:
        try:
            return thread.submit(run_loop, interruptible()).result()
        except BaseException:
            interrupted.set_result(None)  # on Ctrl-C, this ends every child
            raise


async def _attempt(
    plans: Sequence[Plan],
    engine: Engine,
    listener: Listener,
    with_dependencies: bool,
    side_outputs: Sequence[Output],
) -> list[Built]:
    builds = [ExtensionBuild(plan, engine, listener) for plan in plans]
    listener(Planned(sum(len(plan.units) for plan in plans)))
    outputs = await gather(_output_of(build, engine) for build in builds)
    _require_no_edits(engine)
    # Whatever can still fail comes before the first output is replaced.
    contents = [engine.store.read(output) for output in outputs]
    _spare_what_was_read(builds, contents, side_outputs, engine)
    built = [
        _described(build, output, engine, with_dependencies)
        for build, output in zip(builds, outputs, strict=True)
    ]
    for each, data in zip(built, contents, strict=True):
        extension = each.plan.extension
        place(data, extension.output, executable=extension.emit == "shared")
        if each.manifest and not is_stream(extension.output):
            write_manifest(each.manifest, extension.output)
    return built


async def _output_of(build: ExtensionBuild, engine: Engine) -> Blob:
    try:
        return await build.run()
    except StepFailed as failure:
        _require_no_edits(engine)  # a file that was half saved is no error of the user's
        from gpubuild.pipeline.failure import error_for  # only a failed build needs advice

        raise error_for(failure, build.plan) from None


def _require_no_edits(engine: Engine) -> None:
    if changed := engine.changed_files():
        raise _Edited(changed[0])


def _files_read(build: ExtensionBuild, engine: Engine) -> set[str]:
    readers = (step for unit in build.compiled for step in unit.readers)
    read = set(build.plan.response_files).union(engine.dependencies(*readers))
    return {under(str(build.plan.context.root), path) for path in read}


def _spare_what_was_read(
    builds: Sequence[ExtensionBuild],
    contents: Sequence[bytes],
    side_outputs: Sequence[Output],
    engine: Engine,
) -> None:
    """Headers can be thousands, so they are listed only if a file is about to be replaced."""
    at_risk = [each for each in side_outputs if not holds_description(each.path)]
    for build, data in zip(builds, contents, strict=True):
        output, *beside = outputs_of(build.plan.extension)
        at_risk += beside if holds(output.path, data) else [output, *beside]

    def inputs() -> Iterator[str]:
        for build in builds:
            yield from _files_read(build, engine)
            yield from engine.linked_files(build.plan.extension.name)

    spare_inputs(at_risk, inputs())


def _described(
    build: ExtensionBuild, output: Blob, engine: Engine, with_dependencies: bool
) -> Built:
    plan = build.plan
    if not (with_dependencies or plan.extension.is_kernel_file):
        return Built(plan, output.digest, ())
    dependencies = tuple(sorted(_files_read(build, engine)))
    manifest = None
    if plan.extension.is_kernel_file:
        manifest = checked_manifest(plan, build.compiled, output, engine.store)
    linked = tuple(engine.linked_files(plan.extension.name))
    return Built(plan, output.digest, dependencies, manifest, linked)
