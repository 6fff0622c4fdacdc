"""The shared cache: results of self-contained steps, at any fsspec URL.

It only ever saves time. Whatever goes wrong with it costs a bounded wait and one warning.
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

PATIENCE_SECONDS = 15.0
_FAIR_SECONDS = 1.0  # an answer within this uses up no patience
_REQUESTS = 8
_EXTRAS = {"s3": "s3fs", "s3a": "s3fs", "gs": "gcsfs", "gcs": "gcsfs", "az": "adlfs"}


def _in_background(work: Callable[[], T]) -> concurrent.futures.Future[T]:
    """On a daemon thread, so that a request that hangs cannot keep the process alive."""
    future: concurrent.futures.Future[T] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


class SharedCache:
    """Nothing is imported or contacted until a step misses the local cache."""

    def __init__(
        self, url: str, read_only: bool, listener: Listener, patience: float = PATIENCE_SECONDS
    ) -> None:
        self._url = url
        self._listener = listener
        self._patience = patience
        self._wasted = 0.0
        self._readable, self._writable = True, not read_only
        self._warned = False
        self._opened: tuple[Any, str] | None = None
        self._lookups = asyncio.Semaphore(_REQUESTS)
        self._senders = asyncio.Semaphore(_REQUESTS)
        self._uploads: list[asyncio.Task[None]] = []

    async def get(self, key: str, outputs: tuple[str, ...]) -> Bundle | None:
        async with self._lookups:
            if not (self._readable and self._import_driver()):
                return None
            start = time.monotonic()
            try:
                found = await self._request(lambda: self._download(key, outputs), self._patience)
            except Exception as error:  # each driver has errors of its own
                self._give_up("cannot be read", error)
                return None
        saved = found.seconds if found else 0.0
        self._wasted += max(0.0, time.monotonic() - start - saved - _FAIR_SECONDS) / _REQUESTS
        if self._wasted > self._patience:
            self._give_up("is slower than compiling")
        return found

    def put(self, key: str, bundle: Callable[[], Bundle | None]) -> None:
        """Upload beside the build. `bundle` is called when its turn comes, to spare memory."""
        if self._writable:
            self._uploads.append(asyncio.ensure_future(self._send(key, bundle)))

    async def finish(self) -> None:
        """Give the last uploads a while."""
        if self._uploads and self._writable:
            _, late = await asyncio.wait(self._uploads, timeout=self._patience)
            if late:
                self._warn(f"was too slow to take the last {len(late)} entries")

    async def aclose(self) -> None:
        await stop(self._uploads)

    async def _send(self, key: str, bundle: Callable[[], Bundle | None]) -> None:
        async with self._senders:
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
        protocol = self._url.partition("://")[0] if "://" in self._url else "file"
        try:
            import fsspec

            for each in protocol.split("::"):
                fsspec.get_filesystem_class(each)
        except ImportError:
            package = _EXTRAS.get(protocol, "fsspec, and its driver for that protocol")
            self._give_up(f"needs a package: pip install {package}")
        except ValueError:
            self._give_up("has a protocol that fsspec does not know")
        return self._readable

    def _locate(self, key: str) -> tuple[Any, str]:
        import fsspec

        self._opened = self._opened or fsspec.core.url_to_fs(self._url)
        filesystem, root = self._opened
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
        # Object stores have no folders, and asking for one would create a mistyped bucket.
        if not filesystem.async_impl:
            filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
        filesystem.pipe_file(path, bundle.pack(key))

    def _give_up(self, problem: str, error: Exception | None = None) -> None:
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
