"""A cache that several machines share, at any URL that fsspec can open.

The engine asks it after a miss in the local cache, and uploads what it then has to build. It holds
only self-contained steps, whose keys cover all that they read, so it needs no header checks.

The shared cache must never fail a build. If it is unreachable or slow, the build waits for a
limited time, gives one warning, and goes on without it.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import os
import threading
import time
from collections.abc import Callable
from typing import Any, TypeVar

from gpubuild.engine.remote.bundle import VERSION, Bundle, DamagedBundle
from gpubuild.engine.remote.urls import redact
from gpubuild.engine.waiting import stop, within
from gpubuild.events import Listener, Note

T = TypeVar("T")

# The limit on one lookup, on the time lost to all slow lookups, and on the wait for last uploads.
PATIENCE_SECONDS = 15.0
_FAIR_SECONDS = 1.0  # a lookup may take this long without counting as lost time
_MAX_REQUESTS = 8  # how many lookups may run at once, and likewise how many uploads
_DRIVER_PACKAGES = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs"}


def _in_background(work: Callable[[], T]) -> concurrent.futures.Future[T]:
    """Run `work` on a daemon thread, so that a request that hangs cannot keep the process alive."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def _log_unless_disconnected(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    """Log an error that no task awaited, as asyncio does, unless it is a lost connection.

    When a server goes away, aiohttp leaves such an error in the task that was writing to it. The
    request fails too, and that gives the build's one warning.
    """
    if not isinstance(context.get("exception"), ConnectionError):
        loop.default_exception_handler(context)


def _open_store(url: str) -> tuple[Any, str]:
    """Return the fsspec file system for `url`, and the path of the cache in it."""
    import fsspec

    filesystem, root = fsspec.core.url_to_fs(url)
    # fsspec has one loop for the whole program, so a handler of the program's own stays.
    loop = filesystem.loop if filesystem.async_impl else None
    if loop and not loop.get_exception_handler():
        loop.set_exception_handler(_log_unless_disconnected)
    return filesystem, root


class SharedCache:
    """One build's use of the shared cache. It connects only when a step misses the local cache."""

    def __init__(
        self, url: str, read_only: bool, listener: Listener, patience: float = PATIENCE_SECONDS
    ) -> None:
        self._url = url
        self._listener = listener
        self._patience = patience
        self._lost_seconds = 0.0
        self._readable = True
        self._writable = not read_only
        self._warned = False
        self._filesystem_and_root: tuple[Any, str] | None = None
        self._lookup_slots = asyncio.Semaphore(_MAX_REQUESTS)
        self._upload_slots = asyncio.Semaphore(_MAX_REQUESTS)
        self._uploads: list[asyncio.Task[None]] = []

    async def get(self, key: str, outputs: tuple[str, ...]) -> Bundle | None:
        """Download a step's outputs. Returns None on a miss, and on any failure."""
        async with self._lookup_slots:
            if not (self._readable and self._import_driver()):
                return None
            start = time.monotonic()
            try:
                found = await self._request(lambda: self._download(key, outputs), self._patience)
            except Exception as error:  # each driver has errors of its own
                self._give_up("cannot be read", error)
                return None
        elapsed = time.monotonic() - start
        saved = found.seconds if found else 0.0
        lost = max(0.0, elapsed - saved - _FAIR_SECONDS)
        # Lookups overlap, so each one delays the build by only a share of its own time.
        self._lost_seconds += lost / _MAX_REQUESTS
        if self._lost_seconds > self._patience:
            self._give_up("is slower than compiling")
        return found

    def put(self, key: str, bundle: Callable[[], Bundle | None]) -> None:
        """Queue an upload, which runs while the build goes on.

        `bundle` is called only when the upload starts, so that waiting uploads hold no memory.
        """
        if self._writable:
            self._uploads.append(asyncio.ensure_future(self._send(key, bundle)))

    async def finish(self) -> None:
        """Wait a limited time for the uploads that are still running when the build ends."""
        if self._uploads and self._writable:
            _, late = await asyncio.wait(self._uploads, timeout=self._patience)
            if late:
                self._warn(f"was too slow to take the last {len(late)} entries")

    async def aclose(self) -> None:
        await stop(self._uploads)

    async def _send(self, key: str, bundle: Callable[[], Bundle | None]) -> None:
        async with self._upload_slots:
            try:
                if self._writable:
                    await self._request(lambda: self._upload(key, bundle()), None)
            except Exception as error:
                self._writable = False
                self._warn("cannot be written", error)

    @staticmethod
    async def _request(work: Callable[[], T], timeout: float | None) -> T:
        return await within(timeout, asyncio.wrap_future(_in_background(work)))

    def _import_driver(self) -> bool:
        """Import fsspec and its driver for the URL, and return whether the cache is usable."""
        protocol = self._url.partition("://")[0] if "://" in self._url else "file"
        try:
            import fsspec

            for each in protocol.split("::"):
                fsspec.get_filesystem_class(each)
        except ImportError:
            package = _DRIVER_PACKAGES.get(protocol, "fsspec, and its driver for that protocol")
            self._give_up(f"needs a package: pip install {package}")
        except ValueError:
            self._give_up("has a protocol that fsspec does not know")
        except (
            RuntimeError
        ) as error:  # it needs ThreadPoolExecutor, as `engine/threads.py` explains
            self._give_up("cannot be opened once Python's main thread has ended", error)
        return self._readable

    def _locate(self, key: str) -> tuple[Any, str]:
        """Return the fsspec file system, and the path in it of the entry for `key`."""
        if self._filesystem_and_root is None:
            self._filesystem_and_root = _open_store(self._url)
        filesystem, root = self._filesystem_and_root
        return filesystem, f"{root.rstrip('/')}/v{VERSION}/{key[:2]}/{key}"

    def _download(self, key: str, outputs: tuple[str, ...]) -> Bundle | None:
        filesystem, path = self._locate(key)
        try:
            return Bundle.unpack(key, filesystem.cat_file(path), outputs)
        except (FileNotFoundError, DamagedBundle):
            return None  # the step runs, and its result replaces a damaged entry

    def _upload(self, key: str, bundle: Bundle | None) -> None:
        if bundle is None:
            return
        filesystem, path = self._locate(key)
        # fsspec's asynchronous drivers are the object stores. They need no folders, and asking for
        # one would create the bucket even if its name is mistyped.
        if not filesystem.async_impl:
            filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
        filesystem.pipe_file(path, bundle.pack(key))

    def _give_up(self, problem: str, error: Exception | None = None) -> None:
        """Stop using the shared cache for the rest of this build."""
        self._readable = self._writable = False
        self._warn(problem, error)

    def _warn(self, problem: str, error: Exception | None = None) -> None:
        if self._warned:
            return
        self._warned = True
        # An error's own text may quote a key or a signed URL, so only its kind is shown.
        if isinstance(error, asyncio.TimeoutError):
            problem += f" (no answer in {self._patience:g} s)"
        elif error:
            number = getattr(error, "errno", None)
            kind = os.strerror(number) if isinstance(number, int) else type(error).__name__
            problem += f" ({kind})"
        text = f"the shared cache at {redact(self._url)} {problem}; the build goes on"
        self._listener(Note(text, warning=True))
