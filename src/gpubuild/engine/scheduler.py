"""Decides when each step may start, so that a build stays within the cores and the memory.

All the steps of a project wait in one queue, highest priority first. The step at its head starts
when a job is free and its memory estimate fits. No step overtakes it, so small steps cannot starve
a large one. When nothing is running, the head starts whatever its estimate.
"""

from __future__ import annotations

import asyncio
import contextlib
import heapq
import itertools
from collections.abc import AsyncIterator, Callable
from typing import NamedTuple

from gpubuild.engine.resources import available_memory_mb

# A memory estimate so large that the step runs with no other beside it.
ALONE = 1 << 40
# This pause lets the successors of a finished step join the queue and compete for its place.
_DISPATCH_DELAY_SECONDS = 0.002


class _Waiter(NamedTuple):
    """A step in the queue. The first two fields give the order of the min-heap."""

    negated_priority: float
    arrival: int
    memory_mb: int
    admitted: asyncio.Future[None]


class Scheduler:
    """Hands out up to `jobs` slots at a time. Use it only from the event loop's thread."""

    def __init__(self, jobs: int, free_memory_mb: Callable[[], int] = available_memory_mb) -> None:
        self._jobs = jobs
        self._free_memory_mb = free_memory_mb
        self._budget_mb = 0
        self._reserved_mb = 0
        self._running = 0
        self._arrivals = itertools.count()
        self._waiting: list[_Waiter] = []
        self._dispatch_due = False

    def resize(self, jobs: int) -> None:
        """Change the number of slots. Steps that are already running keep theirs."""
        self._jobs = jobs
        self._dispatch_soon()

    @property
    def has_room(self) -> bool:
        """Whether a job is free that no step is waiting for."""
        return self._running + len(self._waiting) < self._jobs

    @property
    def backlog_seconds(self) -> float:
        """About how long the chains of the waiting steps will keep every job busy."""
        return sum(max(-waiter.negated_priority, 0) for waiter in self._waiting) / self._jobs

    @contextlib.asynccontextmanager
    async def slot(self, priority: float, memory_mb: int) -> AsyncIterator[None]:
        """Wait for a turn, and hold one job and `memory_mb` until the `async with` block ends."""
        admitted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, _Waiter(-priority, next(self._arrivals), memory_mb, admitted))
        self._dispatch_soon()
        try:
            await admitted
            yield
        finally:
            got_slot = admitted.done() and not admitted.cancelled() and not admitted.exception()
            if got_slot:
                self._running -= 1
                self._reserved_mb -= memory_mb
            self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._dispatch_due:
            self._dispatch_due = True
            asyncio.get_running_loop().call_later(_DISPATCH_DELAY_SECONDS, self._dispatch)

    def _dispatch(self) -> None:
        self._dispatch_due = False
        try:
            self._admit()
        except Exception as error:
            # asyncio would only log what a timer raises, and the queue would wait for ever.
            for waiter in self._waiting:
                if not waiter.admitted.done():
                    waiter.admitted.set_exception(error)
            self._waiting.clear()

    def _admit(self) -> None:
        """Start steps from the head of the queue, until one does not fit."""
        free_mb = None
        while self._waiting and self._running < self._jobs:
            head = self._waiting[0]
            if not head.admitted.cancelled():
                if free_mb is None:
                    free_mb = self._free_memory_mb()
                self._update_budget(free_mb)
                # Running steps may not have reached their peak yet, so their estimates count too.
                room_mb = min(free_mb, self._budget_mb - self._reserved_mb)
                if self._running and head.memory_mb > room_mb:
                    return
                self._running += 1
                self._reserved_mb += head.memory_mb
                head.admitted.set_result(None)
            heapq.heappop(self._waiting)

    def _update_budget(self, free_mb: int) -> None:
        """Set the memory that all running steps together may reserve to 90% of what is free.

        While steps run, the free memory excludes what they hold and so understates the budget.
        It may then raise the budget, but not lower it.
        """
        lowest_mb = self._budget_mb if self._running else 0
        self._budget_mb = max(free_mb * 9 // 10, lowest_mb)
