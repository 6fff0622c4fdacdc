"""Lets a launch go on as soon as its kernel is ready, while gpubuild prepares for the next one.

A library's run-time part waits until its child has ended. So that child only stands in for a fork
of itself, the worker, and ends once the worker has replied. The worker ends with the program.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import threading
import time
from typing import NoReturn

_POLL_SECONDS = 0.2


def _stand_in(program: int, replied: int) -> NoReturn:
    """Wait until the worker closes its end of the pipe `replied`, or the program has gone."""
    try:
        while os.getppid() == program and not select.select([replied], [], [], _POLL_SECONDS)[0]:
            pass
    finally:
        os._exit(0)


def _exists(process: int) -> bool:
    return os.path.exists(f"/proc/{process}")


def _release_inherited_files() -> None:
    """Whoever reads the program's pipes or sockets to their end must not wait for the worker."""
    with open(os.devnull, "r+b") as nothing:
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):  # that of the listing is closed by now
                if os.get_inheritable(descriptor):
                    os.dup2(nothing.fileno(), descriptor)


class EarlyReply:
    """Making one forks, and returns only in the worker. No thread may be running yet."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._program, self._stand_in = os.getppid(), os.getpid()
        self._is_sent = False
        replied, self._open_until_sent = os.pipe()
        if os.fork():
            os.close(self._open_until_sent)
            _stand_in(self._program, replied)
        os.close(replied)
        threading.Thread(target=self._end_when_unwanted, daemon=True).start()

    def _end_when_unwanted(self) -> None:
        while os.getppid() == self._stand_in or (self._is_sent and _exists(self._program)):
            time.sleep(_POLL_SECONDS)
        os.kill(os.getpid(), signal.SIGTERM)

    def send(self, reply: bytes) -> None:
        """Only the first reply counts: an error after it does not concern the launch."""
        if self._is_sent:
            return
        with open(self._descriptor, "wb") as file:
            file.write(reply)
        _release_inherited_files()
        self._is_sent = True
        os.close(self._open_until_sent)
