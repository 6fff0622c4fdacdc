"""Takes part in the jobserver of a make, ninja or cargo that started this build.

The server is a pipe with one byte, a token, for each free job. A client runs one job on the token
that it was started with. For each further one it reads a token, and writes it back afterwards.
"""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
import stat as modes
from collections.abc import AsyncIterator

from gpubuild.environment import Environment

_ADDRESS = re.compile(
    r"""
    (?: ^ | \s ) --jobserver-(?:auth|fds)=
    (?: fifo: (?P<fifo> (?: \\. | \S )+ )                # --jobserver-auth=fifo:/tmp/GMfifo12
      | (?P<read> -?[0-9]{1,9} ) , (?P<write> -?[0-9]{1,9} )   # --jobserver-auth=3,4
    )
    """,
    re.VERBOSE,
)


def _inherited_pipe(read: int, write: int) -> str | None:
    """A path to the pipe with these two descriptors, if they are still the ones that make gave.

    make closes them for a recipe that is not marked `+`, and so does Python's `subprocess`. The
    variable stays, and the numbers may now belong to a pipe of this process's own.
    """
    ends = {(stat.st_dev, stat.st_ino) for stat in map(os.fstat, (read, write))}
    is_inherited = os.get_inheritable(read) and os.get_inheritable(write)
    # Opening it anew gives a descriptor that can be non-blocking without make's becoming so.
    return f"/proc/self/fd/{read}" if len(ends) == 1 and is_inherited else None


def _connect(flags: str) -> int | None:
    """A descriptor for the server that `flags` names, or None if none can be reached."""
    # What follows " -- " are the user's variables. Of several addresses, the last one holds.
    addresses = list(_ADDRESS.finditer(flags.partition(" -- ")[0]))
    if not addresses:
        return None
    address = addresses[-1]
    with contextlib.suppress(OSError):
        if address["fifo"]:
            path: str | None = re.sub(r"\\(.)", r"\1", address["fifo"])
        else:
            path = _inherited_pipe(int(address["read"]), int(address["write"]))
        if path and modes.S_ISFIFO(os.stat(path).st_mode):
            return os.open(path, os.O_RDWR | os.O_NONBLOCK)
    return None


class Jobserver:
    """A client, which limits nothing if there is no server. Use it only from the loop's thread."""

    def __init__(self, environment: Environment | None) -> None:
        # These differ from run to run and change no output, so they do not count as read.
        variables = environment.for_child() if environment else {}
        self._flags = variables.get("CARGO_MAKEFLAGS") or variables.get("MAKEFLAGS", "")
        self._pipe: int | None = None
        self._running = 0
        self._tokens: list[bytes] = []
        self._turn = asyncio.Lock()
        self._changed = asyncio.Event()

    @contextlib.asynccontextmanager
    async def job(self) -> AsyncIterator[None]:
        """Wait until the server allows one more job, and hold it until the block ends."""
        async with self._turn:
            if self._running and self._flags:
                self._pipe, self._flags = _connect(self._flags), ""
            if self._pipe is not None:
                await self._take_token(self._pipe)
            self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            if self._pipe is not None and self._tokens:
                os.write(self._pipe, self._tokens.pop())
            self._changed.set()

    async def _take_token(self, pipe: int) -> None:
        """Read a token, unless our last job ends first and so frees the one we started with."""
        loop = asyncio.get_running_loop()
        while self._running:
            with contextlib.suppress(BlockingIOError):
                self._tokens.append(os.read(pipe, 1))
                return
            self._changed.clear()
            loop.add_reader(pipe, self._changed.set)
            try:
                await self._changed.wait()
            finally:
                loop.remove_reader(pipe)

    def close(self) -> None:
        if self._pipe is not None:
            os.close(self._pipe)
            self._pipe = None
