"""Keeps two builds from doing the same work at once.

A lock only saves work, since everything in the cache is written atomically. So wherever one cannot
be had, the work goes ahead without it: on a file system with no `flock`, and when the holder has
stopped answering. A suspended process keeps its lock, and so may a dead client of a file server.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from gpubuild.engine.cache.files import read_file
from gpubuild.engine.forks import on_fork

_POLL_SECONDS = 0.02
_HEARTBEAT_SECONDS = 1.0  # how often the holder writes its name again
_ANNOUNCE_SECONDS = 5.0  # a longer wait says for whom
_SILENCE_SECONDS = 15.0  # a holder that misses its heartbeat for this long is not waited for

_descriptors: set[int] = set()


def _close_inherited() -> None:
    """A forked child shares its parent's locks, and would keep them after the parent's death."""
    while _descriptors:
        os.close(_descriptors.pop())


on_fork(after_in_child=_close_inherited)


def _try_lock(descriptor: int) -> bool:
    import fcntl  # Windows has none, and is refused with a proper message later

    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _acquire(
    descriptor: int, path: str, give_up: Callable[[], bool], tell: Callable[[str], None]
) -> bool:
    """Wait for the lock while its holder is alive, and return whether it was got."""
    started = last_heard = time.monotonic()
    last_beat, announced = None, False
    while not _try_lock(descriptor):
        if give_up():
            return False
        # Opening the file anew makes a network file system ask its server.
        content, stat = read_file(path)
        holder = content.decode(errors="replace").strip() or "another build"
        now = time.monotonic()
        # Times are only compared with each other, as two machines' clocks may differ.
        if stat.st_mtime_ns != last_beat:
            last_beat, last_heard = stat.st_mtime_ns, now
        if now - last_heard > _SILENCE_SECONDS:
            tell(f"{holder} has been silent for {_SILENCE_SECONDS:g} s; going on without it")
            return False
        if now - started > _ANNOUNCE_SECONDS and not announced:
            tell(f"waiting for {holder}")
            announced = True
        time.sleep(_POLL_SECONDS if not announced else 10 * _POLL_SECONDS)
    return True


@contextlib.contextmanager
def _holding(descriptor: int, work: str) -> Iterator[None]:
    """Tell those who wait who has the lock, and keep showing them that it is alive."""
    import fcntl

    done = threading.Event()

    def beat() -> None:
        while not done.wait(_HEARTBEAT_SECONDS):
            with contextlib.suppress(OSError):
                os.pwrite(descriptor, holder, 0)

    holder = os.fsencode(f"process {os.getpid()} on {os.uname().nodename} ({work})\n")
    with contextlib.suppress(OSError):  # the disk may be full
        os.ftruncate(descriptor, 0)
        os.pwrite(descriptor, holder, 0)
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    finally:
        done.set()
        heart.join()
        if descriptor in _descriptors:
            with contextlib.suppress(OSError):
                os.ftruncate(descriptor, 0)
                fcntl.flock(descriptor, fcntl.LOCK_UN)


def _close(descriptor: int) -> None:
    if descriptor in _descriptors:
        _descriptors.remove(descriptor)
        with contextlib.suppress(OSError):
            os.close(descriptor)


@contextlib.contextmanager
def locked(
    path: str, work: str, give_up: Callable[[], bool], tell: Callable[[str], None]
) -> Iterator[None]:
    """Hold the lock at `path` if that can be done. `tell` gets a sentence about any long wait."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
            _descriptors.add(descriptor)
            stack.callback(_close, descriptor)
            if _acquire(descriptor, path, give_up, tell):
                stack.enter_context(_holding(descriptor, work))
        yield
