"""Sends self-contained steps to a Dask cluster. What the cluster cannot do is done here."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import importlib.util
import logging
import os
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

MEMORY = "MEMORY"  # the worker resource, in bytes
_ANSWER_SECONDS = 15
_WORKERLESS_SECONDS = 120
_POLL_SECONDS = 1.0
_FEWEST_QUEUED = 16  # while there is no worker, so that an adaptive cluster sees the demand
_LOST = "the Dask scheduler was lost; the remaining steps run here"


class Cluster:
    """Connects when the first step needs it. With no address it starts a cluster on loopback."""

    def __init__(self, address: str | None, jobs: int, locate: Locate, listener: Listener) -> None:
        if importlib.util.find_spec("distributed") is None:
            raise ToolchainError("--executor dask needs Dask", "pip install distributed")
        self._address = address
        self._jobs = jobs
        self._locate = locate
        self._listener = listener
        self._queue = Scheduler(1, lambda: ALONE)
        self._resources = contextlib.AsyncExitStack()
        self._connection: asyncio.Future[Any] | None = None
        self._watcher: asyncio.Task[None] | None = None
        self._workers: dict[str, Any] = {}
        self._lacking: dict[str, set[str]] = defaultdict(set)  # workers, by program identity
        self._warned: set[str] = set()

    async def run(
        self, step: Step, key: str, inputs: Callable[[], Bundle], on_start: Callable[[], None]
    ) -> tuple[Bundle, Reply] | None:
        """The step's outputs, or None if it has to run here."""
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
        # In this order, since the connection starts the watcher.
        if self._connection:
            await stop([self._connection])
        if self._watcher:
            await stop([self._watcher])
        with contextlib.suppress(Exception):
            await within(_ANSWER_SECONDS, self._resources.aclose())

    async def _connect(self) -> Any:
        await asyncio.to_thread(importlib.import_module, "distributed")  # beside preprocessing
        import dask
        from distributed import Client, LocalCluster

        # A step's inputs travel in its task, so that a lost worker takes nothing with it.
        settings = {"distributed.admin.large-graph-warning-threshold": "4 GB"}
        if not self._address:
            scratch = tempfile.TemporaryDirectory(prefix="gpubuild-")
            settings["temporary-directory"] = self._resources.enter_context(scratch)
        self._resources.enter_context(dask.config.set(settings))
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            self._resources.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            # No new process: spawning one would run the caller's setup.py again.
            target = self._address or await self._resources.enter_async_context(
                LocalCluster(
                    n_workers=1,
                    threads_per_worker=self._jobs,
                    processes=False,
                    protocol="tcp://",
                    host="127.0.0.1",
                    dashboard_address="127.0.0.1:0",
                    scheduler_kwargs={"dashboard": False},
                    resources={MEMORY: max(available_memory_mb() * 9 // 10, 1) << 20},
                    memory_limit=0,
                    silence_logs=False,
                    asynchronous=True,
                )
            )
            client = Client(
                target, timeout=_ANSWER_SECONDS, set_as_default=False, asynchronous=True
            )
            # The client's own timeout covers the connection, and not the answers that follow.
            await within(2 * _ANSWER_SECONDS, self._resources.enter_async_context(client))
            await within(_ANSWER_SECONDS, self._survey(client))
        except Exception as error:
            where = redact(self._address or "127.0.0.1")
            raise ToolchainError(
                f"cannot reach the Dask scheduler at {where} ({type(error).__name__})",
                "check --scheduler and Dask's TLS settings, or build with --executor local",
            ) from None
        self._watcher = asyncio.ensure_future(self._watch(client))
        return client

    async def _survey(self, client: Any) -> None:
        try:
            described = await client.scheduler.identity(n_workers=-1)
        except TypeError:  # before Dask 2025.4, which lists every worker unasked
            described = await client.scheduler.identity()
        self._workers = described["workers"]
        threads = sum(worker["nthreads"] for worker in self._workers.values())
        # A short queue there hides the round trip, and leaves the order of the rest to us.
        self._queue.resize(threads + (threads + 1) // 2 or _FEWEST_QUEUED)

    async def _watch(self, client: Any) -> None:
        """Follow the cluster's size. Ends when the cluster is of no more use."""
        staffed = time.monotonic()
        while time.monotonic() - staffed < _WORKERLESS_SECONDS:
            if self._workers:
                staffed = time.monotonic()
            else:
                self._warn(f"the cluster has no worker; waiting up to {_WORKERLESS_SECONDS} s")
            await asyncio.sleep(_POLL_SECONDS)
            try:
                await within(_ANSWER_SECONDS, self._survey(client))
            except Exception:
                return self._warn(_LOST)
        self._warn("no worker joined the cluster; the remaining steps run here")

    def _unfit(self, step: Step) -> set[str]:
        return set().union(*(self._lacking[program.identity] for program in step.programs))

    def _can_try(self, step: Step) -> bool:
        if self._watcher is None or self._watcher.done():
            return False
        return not self._workers or not self._unfit(step).issuperset(self._workers)

    def _placement(self, step: Step) -> dict[str, Any]:
        placement: dict[str, Any] = {}
        if unfit := self._unfit(step):
            # Strictly, or an unfit worker, which is always idle, would steal the task.
            placement["workers"] = sorted(self._workers.keys() - unfit) or None
        # A task waits for ever for a resource that no worker has, so ask only for what all have.
        offered = [worker["resources"].get(MEMORY, 0) for worker in self._workers.values()]
        if offered and all(offered):
            placement["resources"] = {MEMORY: min(step.memory_mb << 20, max(offered))}
        return placement

    async def _all_gone(self, workers: list[str] | None) -> None:
        while not workers or not self._workers.keys().isdisjoint(workers):
            await asyncio.sleep(_POLL_SECONDS)

    async def _send(self, client: Any, step: Step, key: str, inputs: bytes) -> Reply | None:
        while self._can_try(step):
            placement = self._placement(step)
            # A task would wait for ever for the workers that it names, so it is placed again.
            stranded = asyncio.ensure_future(self._all_gone(placement.get("workers")))
            sending = asyncio.ensure_future(self._submit(client, step, key, inputs, placement))
            await _until_first_of(sending, stranded)
            if sending.cancelled() or not sending.done():
                continue
            reply = sending.result()
            if reply is None or reply.lacking is None:
                return reply
            self._lacking[reply.lacking.identity].add(reply.worker)
            name = os.path.basename(reply.lacking.path)
            self._warn(f"a worker lacks this machine's {name}; steps that need it run elsewhere")
            if not self._workers:
                await asyncio.sleep(_POLL_SECONDS)  # until a survey has seen who is there
        return None

    async def _submit(
        self, client: Any, step: Step, key: str, inputs: bytes, placement: dict[str, Any]
    ) -> Reply | None:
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
        answered = asking.done() and not asking.cancelled()
        answer = (asking.exception() or asking.result()) if answered else asyncio.CancelledError()
        if isinstance(answer, Reply):
            return answer
        if client.status != "running":
            self._watcher.cancel()
            self._warn(_LOST)
        elif not self._watcher.done():
            self._warn(f"the cluster could not run a step ({type(answer).__name__}); it runs here")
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
