"""Runs steps on a Dask cluster, for `--executor dask`.

Only self-contained steps are sent: those that need nothing but their programs and their inputs.
`worker.py` is the other end. If a step fails there, or no worker has its compiler, or the cluster
is lost, `Cluster.run` returns None and the engine runs the step on this machine. The only error
is being unable to connect in the first place.
"""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib.util
import logging
import os
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from gpubuild.engine.remote.bundle import Bundle, DamagedBundle
from gpubuild.engine.remote.urls import redact
from gpubuild.engine.remote.worker import Locate, Reply, run_step
from gpubuild.engine.resources import available_memory_mb
from gpubuild.engine.scheduler import ALONE, Scheduler
from gpubuild.engine.step import Step
from gpubuild.engine.waiting import stop, within
from gpubuild.errors import ToolchainError
from gpubuild.events import Listener, Note

MEMORY = "MEMORY"  # the Dask resource by which workers declare their memory, in bytes
_ANSWER_SECONDS = 15  # how long the Dask scheduler may take to answer
_WORKERLESS_SECONDS = 120  # how long to wait while the cluster has no worker
_POLL_SECONDS = 1.0
# How many steps to submit while there is no worker, so that an adaptive cluster sees the demand.
_SLOTS_WITHOUT_WORKERS = 16
_SCHEDULER_LOST = "the Dask scheduler was lost; the remaining steps run here"


class Cluster:
    """A Dask client that connects when the first step needs it.

    With no address, it starts a cluster of its own on the loopback interface.
    """

    def __init__(self, address: str | None, jobs: int, locate: Locate, listener: Listener) -> None:
        if importlib.util.find_spec("distributed") is None:
            raise ToolchainError(
                "--executor dask needs Dask",
                f"pip install distributed for {sys.executable}, or build with --executor local",
            )
        self._address = address
        self._jobs = jobs
        self._locate = locate
        self._listener = listener
        # This queue limits only the number of steps that are submitted. Dask budgets their memory.
        self._queue = Scheduler(1, lambda: ALONE)
        self._cleanup = contextlib.AsyncExitStack()
        self._connection: asyncio.Future[Any] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._workers: dict[str, Any] = {}
        # For each program's identity, the workers that have said that they do not have it.
        self._lacking_program: dict[str, set[str]] = defaultdict(set)
        self._warned: set[str] = set()

    async def run(
        self, step: Step, key: str, inputs: Callable[[], Bundle], on_start: Callable[[], None]
    ) -> tuple[Bundle, Reply] | None:
        """Run the step on a worker and return its outputs, or return None if it must run here.

        `inputs` and `on_start` are called when the step's turn comes.
        """
        self._connection = self._connection or asyncio.ensure_future(self._connect())
        client = await asyncio.shield(self._connection)
        async with self._queue.slot(step.priority, 0):
            if not self._can_try(step):
                return None
            on_start()
            packed = await asyncio.to_thread(lambda: inputs().pack(key))
            reply = await self._send(client, step, key, packed)
        if reply and reply.outputs:
            with contextlib.suppress(DamagedBundle):
                bundle = await asyncio.to_thread(Bundle.unpack, key, reply.outputs, step.outputs)
                return bundle, reply
        return None

    async def aclose(self) -> None:
        # Stop the connecting task first, or it could start a watcher after that was stopped.
        if self._connection:
            await stop([self._connection])
        if self._watcher:
            await stop([self._watcher])
        with contextlib.suppress(Exception):
            await within(_ANSWER_SECONDS, self._cleanup.aclose())

    async def _connect(self) -> Any:
        # On a thread, beside a busy build, the import would take seconds while the workers idle.
        import dask
        from distributed import Client

        # A step's inputs travel inside its task, so that no data is lost with a worker. That makes
        # tasks large, which Dask would otherwise warn about.
        settings = {"distributed.admin.large-graph-warning-threshold": "4 GB"}
        if not self._address:
            scratch = tempfile.TemporaryDirectory(prefix="gpubuild-")
            settings["temporary-directory"] = self._cleanup.enter_context(scratch)
        self._cleanup.enter_context(dask.config.set(settings))
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            self._cleanup.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            target = self._address or await self._start_local_cluster()
            client = Client(
                target, timeout=_ANSWER_SECONDS, set_as_default=False, asynchronous=True
            )
            # The client's own timeout covers the connection, and not the answers that follow.
            await within(2 * _ANSWER_SECONDS, self._cleanup.enter_async_context(client))
            await within(_ANSWER_SECONDS, self._refresh_workers(client))
        except Exception as error:
            where = redact(self._address or "127.0.0.1")
            raise ToolchainError(
                f"cannot reach the Dask scheduler at {where} ({type(error).__name__})",
                "check --scheduler and Dask's TLS settings, or build with --executor local",
            ) from None
        self._watcher = asyncio.ensure_future(self._watch(client))
        return client

    async def _start_local_cluster(self) -> Any:
        from distributed import LocalCluster

        memory_mb = max(available_memory_mb() * 9 // 10, 1)
        cluster = LocalCluster(
            n_workers=1,
            threads_per_worker=self._jobs,
            processes=False,  # spawning a process would run the caller's setup.py again
            protocol="tcp://",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            resources={MEMORY: memory_mb << 20},
            memory_limit=0,
            silence_logs=False,
            asynchronous=True,
        )
        return await self._cleanup.enter_async_context(cluster)

    async def _refresh_workers(self, client: Any) -> None:
        """Ask Dask which workers there are, and size the queue to fit them."""
        try:
            described = await client.scheduler.identity(n_workers=-1)
        except TypeError:  # before Dask 2025.4, which lists every worker unasked
            described = await client.scheduler.identity()
        self._workers = described["workers"]
        threads = sum(worker["nthreads"] for worker in self._workers.values())
        # Submit half as many steps again as there are threads, so that no worker idles during a
        # round trip. The rest wait here, where a step of higher priority can still overtake them.
        slots = threads + (threads + 1) // 2
        self._queue.resize(slots or _SLOTS_WITHOUT_WORKERS)

    async def _watch(self, client: Any) -> None:
        """Keep the list of workers up to date, until the cluster is lost or stays empty."""
        last_had_workers = time.monotonic()
        while time.monotonic() - last_had_workers < _WORKERLESS_SECONDS:
            if self._workers:
                last_had_workers = time.monotonic()
            else:
                self._warn(f"the cluster has no worker; waiting up to {_WORKERLESS_SECONDS} s")
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await within(_ANSWER_SECONDS, self._refresh_workers(client))
            except Exception:
                return self._warn(_SCHEDULER_LOST)
        self._warn("no worker joined the cluster; the remaining steps run here")

    def _workers_lacking_programs(self, step: Step) -> set[str]:
        return set().union(*(self._lacking_program[program.identity] for program in step.programs))

    def _can_try(self, step: Step) -> bool:
        """Whether the cluster is still in use, and has or may get a worker that suits the step."""
        if self._watcher is None or self._watcher.done():
            return False
        if not self._workers:
            return True
        return not self._workers_lacking_programs(step).issuperset(self._workers)

    def _placement(self, step: Step) -> dict[str, Any]:
        """Return the arguments of `client.submit` that restrict where the step may run."""
        placement: dict[str, Any] = {}
        if unsuitable := self._workers_lacking_programs(step):
            # A mere preference would not do: those workers are idle, and would steal the task.
            placement["workers"] = sorted(self._workers.keys() - unsuitable) or None
        # A task waits for ever for a resource that no worker has, so ask only for what all have.
        offered = [worker["resources"].get(MEMORY, 0) for worker in self._workers.values()]
        if offered and all(offered):
            placement["resources"] = {MEMORY: min(step.memory_mb << 20, max(offered))}
        return placement

    async def _wait_until_gone(self, workers: list[str] | None) -> None:
        """Return once all of `workers` have left the cluster. With none named, never return."""
        while not workers or not self._workers.keys().isdisjoint(workers):
            await asyncio.sleep(_POLL_SECONDS)

    async def _send(self, client: Any, step: Step, key: str, inputs: bytes) -> Reply | None:
        """Submit the step, again if need be, until it reaches a worker that has its programs."""
        while self._can_try(step):
            placement = self._placement(step)
            # A task would wait for ever if the workers that it names left, so submit it anew then.
            workers_left = asyncio.ensure_future(self._wait_until_gone(placement.get("workers")))
            sending = asyncio.ensure_future(self._submit(client, step, key, inputs, placement))
            await _until_first_of(sending, workers_left)
            if sending.cancelled() or not sending.done():
                continue
            reply = sending.result()
            if reply is None or reply.lacking is None:
                return reply
            self._lacking_program[reply.lacking.identity].add(reply.worker)
            name = os.path.basename(reply.lacking.path)
            self._warn(f"a worker lacks this machine's {name}; steps that need it run elsewhere")
            if not self._workers:
                await asyncio.sleep(_POLL_SECONDS)  # let the watcher learn of the workers
        return None

    async def _submit(
        self, client: Any, step: Step, key: str, inputs: bytes, placement: dict[str, Any]
    ) -> Reply | None:
        """Run one Dask task. If it gives no reply, warn and return None."""
        assert self._watcher

        async def ask() -> Reply:
            # Dask takes dataclasses and tuples among a task's arguments apart, so bind them.
            task = functools.partial(run_step, step, key, locate=self._locate)
            name = f"{step.tool}-{os.urandom(16).hex()}"
            future = client.submit(task, inputs, key=name, priority=step.priority, **placement)
            try:
                reply: Reply = await future
                return reply
            finally:
                future.release()

        asking = asyncio.ensure_future(ask())
        try:
            await asyncio.wait([asking, self._watcher], return_when=asyncio.FIRST_COMPLETED)
        finally:
            await stop([asking])
        error: BaseException | None = asyncio.CancelledError()
        if asking.done() and not asking.cancelled():
            error = asking.exception()
            if error is None:
                return asking.result()
        if client.status != "running":
            self._watcher.cancel()
            self._warn(_SCHEDULER_LOST)
        elif not self._watcher.done():
            self._warn(f"the cluster could not run a step ({type(error).__name__}); it runs here")
        return None

    def _warn(self, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._listener(Note(text, warning=True))


async def _until_first_of(*tasks: asyncio.Future[Any]) -> None:
    """Wait for one task to end, and cancel the others."""
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(tasks)
