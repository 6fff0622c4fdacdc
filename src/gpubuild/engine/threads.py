"""Runs functions on threads, at any time in the life of the process.

`ThreadPoolExecutor` refuses all work once the main thread has ended, and cannot even be imported
then. A server's threads may go on for days after that, and may build.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Threads(Executor):
    """Gives each call a thread of its own. Limiting their number is left to the caller."""

    def __init__(self) -> None:
        self._running: list[threading.Thread] = []

    def submit(self, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()

        def run() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(function(*args, **kwargs))
                except BaseException as error:
                    future.set_exception(error)

        thread = threading.Thread(target=run)
        thread.start()
        self._running = [*filter(threading.Thread.is_alive, self._running), thread]
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for thread in self._running if wait else ():
            thread.join()
