"""Waits that always end, even on a task that swallows its cancellation.

Before Python 3.12, `asyncio.wait_for` loses a cancellation that arrives together with the result,
and Dask calls it too. On any version it waits without limit for the task that it cancelled.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from concurrent.futures import Executor
from typing import Any, TypeVar

from gpubuild.engine.threads import Threads

T = TypeVar("T")

_CANCEL_AGAIN_SECONDS = 0.2
_ABANDON_SECONDS = 5.0


async def stop(tasks: Iterable[asyncio.Future[Any]]) -> None:
    """Cancel the tasks until they end, and abandon any that will not. Their errors are dropped."""
    deadline = time.monotonic() + _ABANDON_SECONDS
    tasks = list(tasks)
    while (pending := [task for task in tasks if not task.done()]) and time.monotonic() < deadline:
        for task in pending:
            task.cancel()
        await asyncio.wait(pending, timeout=_CANCEL_AGAIN_SECONDS)
    for task in tasks:
        if task.done() and not task.cancelled():
            task.exception()  # or asyncio would log that nobody asked for it


async def within(seconds: float | None, awaitable: Awaitable[T]) -> T:
    """The result, or `asyncio.TimeoutError`. A cancellation always reaches the caller."""
    task = asyncio.ensure_future(awaitable)
    try:
        finished, _ = await asyncio.wait([task], timeout=seconds)
    finally:
        await stop([task])
    if not finished:
        raise asyncio.TimeoutError
    return task.result()


class _Loop(asyncio.SelectorEventLoop):
    """A loop on which `asyncio.to_thread` works even after the main thread has ended."""

    def __init__(self) -> None:
        super().__init__()
        self.threads = Threads()

    def run_in_executor(  # type: ignore[override]  # 3.10 cannot spell the real signature
        self, executor: Executor | None, func: Callable[..., T], *args: Any
    ) -> asyncio.Future[T]:
        return super().run_in_executor(executor or self.threads, func, *args)


def run_loop(main: Coroutine[Any, Any, T]) -> T:
    """Like `asyncio.run`, which cancels leftover tasks only once and then waits for ever."""
    loop = _Loop()
    asyncio.set_event_loop(loop)
    try:
        return loop.run_until_complete(main)
    finally:
        loop.run_until_complete(stop(asyncio.all_tasks(loop)))
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.threads.shutdown()
        asyncio.set_event_loop(None)
        loop.close()
