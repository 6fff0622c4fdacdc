"""Compiles what `--on-demand` left: one kernel at its first use, or all that a library lacks."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubuild.backends.cuda.on_demand.archive import Archive
from gpubuild.backends.cuda.on_demand.compiling import SourceCompiler
from gpubuild.backends.cuda.on_demand.description import Description
from gpubuild.backends.cuda.on_demand.ready import WHOLE, Slot
from gpubuild.backends.cuda.on_demand.tools import find_lto_linker, find_tools
from gpubuild.engine import Blob, Engine, StepFailed, gather
from gpubuild.engine.cache.locks import locked
from gpubuild.engine.cache.store import cache_dir
from gpubuild.engine.waiting import stop
from gpubuild.errors import BuildError, UsageError
from gpubuild.events import Listener, Note, Planned, SourceFinished
from gpubuild.machine.demangle import demangled
from gpubuild.pipeline.execute import job_count
from gpubuild.pipeline.session import Session

_LONGEST_NAME = 100
_Records = dict[Slot, bytes]


@dataclass(frozen=True)
class Wanted:
    """A deferred source, and the targets to compile it for."""

    archive: Archive
    key: str
    source: Description
    targets: Sequence[str]

    def slots(self, kernel: str) -> list[Slot]:
        return [Slot(self.key, target, kernel) for target in self.targets]


def _error_for(failure: StepFailed, what: str) -> BuildError:
    from gpubuild.pipeline.mends.matching import mends_for_error
    from gpubuild.report.explain import first_error

    if failure.outcome.starved:
        return BuildError(f"{what} cannot be compiled: {failure.step.tool} ran out of memory")
    error = first_error(failure.outcome.log) or str(failure)
    # A mend changes flags and headers, and only the preprocessed text is left.
    fix = "build it without --on-demand, which mends this" if mends_for_error(error) else None
    return BuildError(f"{what} cannot be compiled:\n{error}", fix)


def _subject(session: Session, wanted: Wanted, kernel: str) -> str:
    """Such as "scale<float> of csrc/scale.cu for sm_90"."""
    source = f"{wanted.source.path} for {' '.join(wanted.targets)}"
    if kernel == WHOLE:
        return source
    (name,) = demangled([kernel], session.environment)
    name = name.removeprefix("void ")
    return f"{name if len(name) <= _LONGEST_NAME else name[:_LONGEST_NAME] + '...'} of {source}"


def _cached_records(wanted: Wanted, kernel: str, cache: Path) -> bytes | None:
    for name in (WHOLE, kernel):
        records = [slot.read(cache) for slot in wanted.slots(name)]
        if all(records):
            return b"".join(filter(None, records))
    return None


@contextlib.contextmanager
def _turn(wanted: Wanted, kernel: str, cache: Path, listener: Listener) -> Iterator[None]:
    """Ranks take turns, so that all but the first find the kernel in the cache."""
    path = f"{wanted.slots(kernel)[0].path(cache)}.lock"
    with locked(path, wanted.source.path, lambda: False, lambda text: listener(Note(text))):
        yield


def compile_at_first_use(
    session: Session, wanted: Wanted, kernel: str, reply: Callable[[bytes], None]
) -> None:
    """Reply with a record for each target, of `kernel` or of the whole source, and cache them.

    It returns later, when the work for the source's other kernels has ended.
    """
    try:
        cache = cache_dir(session.environment)
    except UsageError:  # the session has said that nothing is cached
        return _compile(session, wanted, kernel, lambda records: reply(b"".join(records.values())))
    with contextlib.ExitStack() as turn:
        turn.enter_context(_turn(wanted, kernel, cache, session.announce))
        if cached := _cached_records(wanted, kernel, cache):
            return reply(cached)

        def deliver(records: _Records) -> None:
            with contextlib.suppress(OSError):
                for slot, record in records.items():
                    slot.write(cache, record)
                    session.machine.store.bytes_added += len(record)
            turn.close()
            reply(b"".join(records.values()))

        _compile(session, wanted, kernel, deliver)


def _compile(
    session: Session, wanted: Wanted, kernel: str, deliver: Callable[[_Records], None]
) -> None:
    source, subject = wanted.source, _subject(session, wanted, kernel)
    tools = find_tools(source, session.machine)
    linker = find_lto_linker(tools, session.machine)
    spare = job_count(session.options) // len(wanted.targets) - 1
    session.announce(Note(f"compiling {subject}, at its first use"))
    session.machine.store.wait_in_silence()  # it may wait for IR that the launch does not need

    async def records(engine: Engine, compiler: SourceCompiler) -> _Records:
        name, fatbins = kernel, list[Blob]()
        try:
            if kernel != WHOLE:
                apart = (compiler.kernel(target, kernel, spare) for target in wanted.targets)
                fatbins = list(filter(None, await gather(apart)))
            if len(fatbins) < len(wanted.targets):
                name, fatbins = WHOLE, await gather(map(compiler.whole, wanted.targets))
        except StepFailed as failure:
            raise _error_for(failure, subject) from None
        pairs = zip(wanted.slots(name), fatbins, strict=True)
        return {slot: slot.record(engine.store.read(fatbin)) for slot, fatbin in pairs}

    async def attempt(engine: Engine) -> None:
        compiler = SourceCompiler(engine, wanted.archive, source, tools, linker)
        try:
            deliver(await records(engine, compiler))
            await gather(compiler.unfinished)
        finally:
            await stop(compiler.unfinished)

    session.run(attempt)


def finish(session: Session, sources: Sequence[Wanted]) -> None:
    """Put the whole code of each source in the cache. One failure does not stop the others."""
    cache = cache_dir(session.environment)

    async def finish_target(engine: Engine, compiler: SourceCompiler, slot: Slot) -> None:
        record = slot.record(engine.store.read(await compiler.whole(slot.target)))
        slot.write(cache, record)
        engine.store.bytes_added += len(record)

    async def finish_source(engine: Engine, wanted: Wanted) -> BuildError | None:
        source = wanted.source
        if lacking := [slot for slot in wanted.slots(WHOLE) if not slot.read(cache)]:
            tools = find_tools(source, session.machine)
            compiler = SourceCompiler(engine, wanted.archive, source, tools)
            try:
                await gather(finish_target(engine, compiler, slot) for slot in lacking)
            except StepFailed as failure:
                return _error_for(failure, f"{source.path} for {failure.step.arch}")
        is_narrowed = any(len(each.texts) > 1 for each in source.passes.values())
        reason = "as the build left it"
        session.listener(SourceFinished(source.path, source.extension, is_narrowed, reason))
        return None

    async def attempt(engine: Engine) -> list[BuildError | None]:
        session.listener(Planned(len(sources)))
        return await gather(finish_source(engine, wanted) for wanted in sources)

    errors = list(filter(None, session.run(attempt)))
    # The trimming that follows should take the intermediate files, and not these.
    for slot in (slot for wanted in sources for slot in wanted.slots(WHOLE)):
        with contextlib.suppress(OSError):
            os.utime(slot.path(cache))
    if errors:
        raise BuildError("\n".join(error.cause for error in errors), errors[0].fix)
