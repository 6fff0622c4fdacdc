"""The engine: `await engine.run(step)` gives the step's result, from the cache if it can.

The graph is the flow of the coroutines that call it, so a step may depend on what another said.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import itertools
import math
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from gpubuild.engine.cache.files import Files, Observations, under
from gpubuild.engine.cache.lookup import Key, StepCache
from gpubuild.engine.cache.store import LostBlob, Store
from gpubuild.engine.execution import LocalExecutor
from gpubuild.engine.jobserver import Jobserver
from gpubuild.engine.priorities import Priorities
from gpubuild.engine.process import Cancellation, Outcome
from gpubuild.engine.remote.bundle import Bundle
from gpubuild.engine.scheduler import ALONE, Scheduler
from gpubuild.engine.slots import MachineSlots
from gpubuild.engine.step import Blob, Result, Step
from gpubuild.engine.threads import Threads
from gpubuild.engine.waiting import within
from gpubuild.environment import Environment
from gpubuild.events import Listener, Note, StepFinished, StepStarted

if TYPE_CHECKING:
    from gpubuild.engine.remote.cluster import Cluster
    from gpubuild.engine.remote.shared import SharedCache

T = TypeVar("T")

_MOST_THREADS = 4  # of one step, which leaves idle cores for the next
_IDLE_CORE_SECONDS = 0.05  # a core that takes longer to get is not idle
# How long a step that would end the build alone waits for busy cores, and at most what share of
# its own time.
_BUSY_CORE_SECONDS, _BUSY_CORE_SHARE = 1.0, 0.1


class StepFailed(Exception):
    """A step's command failed. Callers may catch it and try another way."""

    def __init__(self, step: Step, outcome: Outcome) -> None:
        super().__init__(f"{step.tool} failed with status {outcome.status}")
        self.step = step
        self.outcome = outcome


async def gather(awaitables: Iterable[Awaitable[T]]) -> list[T]:
    """All the results in order. The first failure cancels the rest, and waits for them."""
    tasks = [asyncio.ensure_future(each) for each in awaitables]
    try:
        return await asyncio.gather(*tasks)
    except BaseException:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        raise


class Engine:
    """Serves one attempt at a build: it assumes that no file changes, and can tell if one did."""

    def __init__(
        self,
        environment: Environment,
        store: Store,
        jobs: int,
        listener: Listener,
        shared: SharedCache | None = None,
        cluster: Cluster | None = None,
        jobs_are_explicit: bool = False,
    ) -> None:
        self.environment = environment
        self.store = store
        self._files = Files()
        self._cache = StepCache(store, self._files)
        self._local = LocalExecutor(store, self._files, self._cache, environment)
        self._shared = shared
        self._cluster = cluster
        self._jobs = jobs
        self._scheduler = Scheduler(jobs)
        # As for a sub-make, a number of jobs that the user gave overrides the jobserver.
        self._jobserver = Jobserver(None if jobs_are_explicit else environment)
        self._machine = MachineSlots(environment, jobs)
        self._priorities = Priorities(store)
        self._threads = Threads()
        self._listener = listener
        self._epoch = time.monotonic()
        self._ids = itertools.count()
        self._makers: dict[str, int] = {}
        self._in_flight: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._links: dict[str, Step] = {}  # the latest of each owner
        self._readers: list[tuple[Step, Key]] = []
        self._noted: set[str] = set()

    def close(self) -> None:
        self._threads.shutdown()
        self._jobserver.close()
        with contextlib.suppress(OSError):  # it must not hide why a build failed
            self._priorities.save()

    def changed_files(self) -> list[str]:
        """Files that changed after a step read them. If any did, the results may not agree."""
        return self._files.changed() or self._cache.added_or_removed_headers()

    def dependencies(self, *steps: Step) -> list[str]:
        """The files that finished steps read, as they spelled them."""
        lists = {}  # by identity, so that torch's thousands of headers are gone through once
        for step in steps:
            for paths in (step.reads, *self._cache.dependencies(step, self._cache.key(step))):
                lists[id(paths)] = paths
        return list(dict.fromkeys(itertools.chain(*lists.values())))

    def observations(self) -> Observations | None:
        """The files and folders that decided the results. None if that is not all that did."""
        return self._cache.observations(self._readers)

    def linked_files(self, owner: str) -> list[str]:
        """The libraries, objects and scripts that the linker says it read for `owner`."""
        if not (step := self._links.get(owner)):
            return []
        return [under(str(step.cwd or ""), path) for path in self.dependencies(step)]

    async def run(self, step: Step) -> Result:
        for path in step.executables:
            self._files.watch_program(path)
        key = self._cache.key(step)
        result = self._cache.find(step, key)
        makers = self._makers
        needs = {makers[blob.digest] for blob in step.inputs.values() if blob.digest in makers}
        record = StepFinished(
            next(self._ids),
            step.tool,
            step.source,
            step.arch,
            "cached",
            self._now(),
            commands=step.argvs("."),
            output=result.log if result else "",
            needs=tuple(sorted(needs)),
        )
        if result:
            self._listener(record)
        else:
            result = await self._obtain(step, key, record)
            self._note_untracked(step, key)
        if step.libraries:
            self._links[step.owner] = step
        if step.search_dirs is not None:
            self._readers.append((step, key))
        for blob in result.outputs.values():
            makers[blob.digest] = record.id
        self._priorities.note_result(record.id, step, record.needs)
        return result

    def _note_untracked(self, step: Step, key: Key) -> None:
        if cause := self._cache.untracked(step, key):
            text = f"the {step.tool} step runs on every build, because of {cause}"
            if text not in self._noted:
                self._noted.add(text)
                self._listener(Note(text))

    def _now(self) -> float:
        return time.monotonic() - self._epoch

    async def _obtain(self, step: Step, key: Key, record: StepFinished) -> Result:
        """Get what the local cache lacks, from the shared cache, a worker or a run here."""
        twin = key.digest in self._in_flight
        shared = self._shared if step.self_contained and step.cacheable else None
        async with self._in_flight[key.digest]:
            if twin and (result := self._cache.find(step, key)):
                self._listener(replace(record, output=result.log))
                return result
            if shared and (bundle := await shared.get(key.digest, step.outputs)):
                result = await asyncio.to_thread(self._adopt, step, key, bundle)
                self._listener(replace(record, output=result.log, where="shared cache"))
                return replace(result, cached=True)
            will_wait = bool(self._cluster) or not self._scheduler.has_room
            step = replace(step, priority=self._priorities.of(step, will_wait))
            made, seconds = await self._send(step, key, record) or await self._run_here(
                step, key, record
            )
        if not made.cached:
            self._priorities.note_run(record.id, step, seconds)
        if shared and not made.cached:
            shared.put(key.digest, lambda: self._to_share(made, seconds))
        return made

    def _bundle(self, blobs: Mapping[str, Blob]) -> Bundle:
        return Bundle({name: self.store.read(blob) for name, blob in blobs.items()})

    def _to_share(self, result: Result, seconds: float) -> Bundle | None:
        with contextlib.suppress(LostBlob):
            return replace(self._bundle(result.outputs), log=result.log, seconds=seconds)
        return None

    def _adopt(self, step: Step, key: Key, bundle: Bundle) -> Result:
        """Keep what another machine made."""
        result = Result({n: self.store.put(bundle.files[n]) for n in step.outputs}, bundle.log)
        self._cache.save(step, key, result)
        return result

    async def _send(
        self, step: Step, key: Key, record: StepFinished
    ) -> tuple[Result, float] | None:
        """Run a step on the cluster. If that fails it runs here, as the worker may be at fault."""
        if not (self._cluster and step.self_contained):
            return None
        started = sent = None

        def announce() -> None:
            nonlocal started
            started = self._now()
            self._listener(StepStarted(record.id, step.tool, step.source, step.arch))

        try:
            sized = replace(step, memory_mb=self._cache.memory_mb(step))
            sent = await self._cluster.run(
                sized, key.digest, lambda: self._bundle(step.inputs), announce
            )
        finally:
            if started is not None and sent is None:
                self._listener(replace(record, status="cancelled", started=started))
        if sent is None:
            return None
        bundle, reply = sent
        why = self._cache.explain(step, key)
        self._cache.note_peak(step, reply.memory_mb)
        result = await asyncio.to_thread(self._adopt, step, key, bundle)
        start = max(started or 0.0, self._now() - bundle.seconds)
        record = replace(record, status="ran", started=start, seconds=bundle.seconds, why=why)
        self._listener(
            replace(record, output=result.log, memory_mb=reply.memory_mb, where=reply.worker)
        )
        return result, bundle.seconds

    async def _run_here(self, step: Step, key: Key, record: StepFinished) -> tuple[Result, float]:
        """Run a step on this machine, and once more alone if it ran out of memory."""
        try:
            return await self._admit(step, key, record, self._cache.memory_mb(step))
        except StepFailed as failure:
            if not failure.outcome.starved:
                raise
        what = " ".join(filter(None, (step.tool, step.source)))
        self._listener(Note(f"{what} ran out of memory or was killed; running it again alone"))
        return await self._admit(step, key, record, ALONE)

    @contextlib.asynccontextmanager
    async def _core(self, priority: float, memory_mb: int) -> AsyncIterator[Callable[[], None]]:
        """Hold a core and this much memory. Gives a function that frees the machine's slot."""
        # The machine's slot comes last, so that whoever holds one waits for nothing else.
        async with (
            self._scheduler.slot(priority, memory_mb),
            self._jobserver.job(),
            self._machine.slot(memory_mb) as free_slot,
        ):
            yield free_slot

    async def _with_more_cores(
        self, step: Step, memory_mb: int, held: contextlib.AsyncExitStack
    ) -> Step:
        """The step to run, after taking the idle cores that it can use.

        One that would outlast all the waiting steps also takes the cores that are about to be free.
        """
        if not step.threaded:
            return step
        would_end_last = step.priority > self._scheduler.backlog_seconds
        patience = min(_BUSY_CORE_SECONDS, _BUSY_CORE_SHARE * step.priority)
        deadline = time.monotonic() + (patience if would_end_last else 0)
        cores = 1
        with contextlib.suppress(asyncio.TimeoutError):
            while cores < min(_MOST_THREADS, self._jobs):
                seconds_left = deadline - time.monotonic()
                if seconds_left <= 0 and not self._scheduler.has_room:
                    break
                core = self._core(math.inf if would_end_last else -math.inf, memory_mb // 2)
                await within(max(seconds_left, _IDLE_CORE_SECONDS), held.enter_async_context(core))
                cores += 1
        return step.on_cores(cores) if cores > 1 else step

    async def _admit(
        self, step: Step, key: Key, record: StepFinished, memory_mb: int
    ) -> tuple[Result, float]:
        """Wait for a core and this much memory, and then run the step in a thread."""
        loop = asyncio.get_running_loop()
        async with contextlib.AsyncExitStack() as held:
            free_slot = await held.enter_async_context(self._core(step.priority, memory_mb))
            step = await self._with_more_cores(step, memory_mb, held)
            self._listener(StepStarted(record.id, step.tool, step.source, step.arch))
            record = replace(record, started=self._now(), commands=step.argvs("."))
            cancellation = Cancellation()
            # If another build is running the same step, waiting for it needs no core.
            on_wait = functools.partial(loop.call_soon_threadsafe, free_slot)
            work = self._threads.submit(self._local.execute, step, key, cancellation, on_wait)
            try:
                done = await asyncio.wrap_future(work)
            except BaseException:
                cancellation.cancel()
                self._listener(replace(record, status="cancelled"))
                raise
        if outcome := done.outcome:
            record = replace(
                record,
                status="ran" if done.result else "failed",
                seconds=outcome.seconds,
                memory_mb=outcome.memory_mb,
                why=done.why,
            )
        if done.result is None:
            assert outcome is not None
            self._listener(replace(record, output=outcome.log))
            raise StepFailed(step, outcome)
        self._listener(replace(record, output=done.result.log))
        return done.result, record.seconds
