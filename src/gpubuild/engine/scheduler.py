"""One queue for the whole project: longest chain first, within the cores and the memory."""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator, Callable

from gpubuild.engine.resources import available_memory_mb

ALONE = 1 << 40  # a memory estimate that nothing fits beside


class Scheduler:
    def __init__(self, jobs: int, free_memory_mb: Callable[[], int] = available_memory_mb) -> None:
        self._jobs = jobs
        self._free_memory_mb = free_memory_mb
        self._budget_mb = 0
        self._reserved_mb = 0
        self._running = 0
        self._order = itertools.count()
        self._waiting: list[tuple[float, int, int, asyncio.Future[None]]] = []
        self._dispatch_due = False

    def resize(self, jobs: int) -> None:
        self._jobs = jobs
        self._dispatch_soon()

    @contextlib.asynccontextmanager
    async def slot(self, priority: float, memory_mb: int) -> AsyncIterator[None]:
        admitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (-priority, next(self._order), memory_mb, admitted))
        self._dispatch_soon()
        try:
            await admitted
            yield
        finally:
            if admitted.done() and not admitted.cancelled() and not admitted.exception():
                self._running -= 1
                self._reserved_mb -= memory_mb
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        # The pause lets the successors of a finished step join the queue and compete.
        if not self._dispatch_due:
            self._dispatch_due = True
            asyncio.get_running_loop().call_later(0.002, self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        try:
            self._admit()
        except Exception as error:
            # asyncio would only log what a timer raises, and the queue would wait for ever.
            for *_, admitted in self._waiting:
                if not admitted.done():
                    admitted.set_exception(error)
            self._waiting.clear()

    def _admit(self) -> None:
        free_mb = None
        while self._waiting and self._running < self._jobs:
            _, _, memory_mb, admitted = self._waiting[0]
            if not admitted.cancelled():
                if free_mb is None:
                    free_mb = self._free_memory_mb()
                # What is free leaves out what our own steps hold, so it can only raise the budget.
                self._budget_mb = max(free_mb * 9 // 10, self._budget_mb if self._running else 0)
                # Running steps may not have reached their peak, so count estimates as well.
                if self._running and memory_mb > min(free_mb, self._budget_mb - self._reserved_mb):
                    return
                self._running += 1
                self._reserved_mb += memory_mb
                admitted.set_result(None)
            heapq.heappop(self._waiting)
