"""The cache on disk: blobs named by digest, and small records named by key.

Everything is written atomically and checked when read. Another format has other names.
A blob's digest and size are those of its content, however `compression.py` has it kept.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import stat as modes
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from gpubuild.engine.cache import compression
from gpubuild.engine.cache.files import read_file
from gpubuild.engine.cache.locks import locked
from gpubuild.engine.scratch import scratch_folder
from gpubuild.engine.step import Blob, digest_of, fingerprint
from gpubuild.environment import Environment
from gpubuild.errors import UsageError

T = TypeVar("T")

FORMAT = "v1"
_DEFAULT_LIMIT = "10G"
_USE_GRAIN_SECONDS = 600  # how stale the time of last use may be; renewing it is a write
_RECENT_TEXT_BYTES = 48 << 20
_NAME_A_CACHE = "set GPUBUILD_CACHE_DIR to the full path of a folder"
_UNITS = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


class LostBlob(Exception):
    """A blob was damaged, or trimmed away after a step had found it."""


def cache_dir(environment: Environment) -> Path:
    """Where the cache is. Raises `UsageError` if there is no such place."""
    if chosen := environment.get("GPUBUILD_CACHE_DIR"):
        try:
            return environment.cwd / Path(chosen).expanduser()
        except RuntimeError:
            cause = f"GPUBUILD_CACHE_DIR is {chosen}, and that home folder is unknown"
            raise UsageError(cause, _NAME_A_CACHE) from None
    import platformdirs

    # With no home folder, some releases of platformdirs raise and others leave the "~".
    with contextlib.suppress(RuntimeError):
        if (usual := platformdirs.user_cache_path("gpubuild")).is_absolute():
            return usual
    return _cache_without_home()


def _cache_without_home() -> Path:
    """A folder in TMPDIR. Code is loaded from it, so no other user may be able to write there."""
    folder = Path(tempfile.gettempdir(), f"gpubuild-cache-{os.geteuid()}")
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, exist_ok=True)
        stat = folder.lstat()
        is_private = stat.st_uid == os.geteuid() and not stat.st_mode & 0o022
        if is_private and modes.S_ISDIR(stat.st_mode):
            return folder
    cause = f"there is no home folder for the cache, and {folder} is not a private folder"
    raise UsageError(cause, _NAME_A_CACHE)


def parse_size(text: str, origin: str) -> int:
    # People write 500M, 1.5 GB or 20GiB.
    match = re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*(?:([KMGT])I?)?B?\s*", text.upper())
    if not match:
        raise UsageError(f"{origin}: {text!r} is not a size", "write one such as 500M or 20G")
    return int(float(match[1]) * _UNITS[match[2] or ""])


def size_limit(environment: Environment) -> int:
    variable = "GPUBUILD_CACHE_SIZE"
    return parse_size(environment.get(variable) or _DEFAULT_LIMIT, variable)


def write_atomically(path: str, data: bytes, mode: int = 0o666) -> None:
    """Readers see the old file or the new one, and a process that has the old one keeps it."""
    folder = os.path.dirname(path) or "."
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".gpubuild-{os.urandom(8).hex()}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        os.replace(partial, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(partial)
        raise


class _RecentTexts:
    """The last few long texts that were stored. The next step wants them back at once."""

    def __init__(self) -> None:
        self._texts: tuple[tuple[Blob, bytes], ...] = ()  # replaced whole, so it needs no lock

    def add(self, blob: Blob, text: bytes) -> None:
        texts = [*self._texts, (blob, text)]
        while sum(each.size for each, _ in texts) > _RECENT_TEXT_BYTES:
            del texts[0]
        self._texts = tuple(texts)

    def get(self, blob: Blob) -> bytes | None:
        return next((text for each, text in self._texts if each == blob), None)


class Store:
    """Writes to `cache` while it can, then to `spill`, a folder that lasts for this build."""

    def __init__(
        self,
        cache: Path | None,
        spill: Path | None = None,
        on_unwritable: Callable[[OSError], None] = lambda error: None,
        on_long_wait: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._roots = [str(root / FORMAT) for root in (cache, spill) if root]
        self._writable = list(self._roots)
        self._on_unwritable = on_unwritable
        self._on_long_wait = on_long_wait
        self._suspicious = False
        self._compresses = cache is not None  # not worth the time for files that last one build
        self._sizes_used: dict[str, int] = {}  # by path
        self._recent_texts = _RecentTexts()
        self.bytes_added = 0

    @property
    def bytes_used(self) -> int:
        """The size on disk of all that was found or written so far."""
        return sum(list(self._sizes_used.values()))  # a copy, as another thread may add to it

    @classmethod
    @contextlib.contextmanager
    def temporary(cls) -> Iterator[Store]:
        with scratch_folder() as folder:
            yield cls(None, folder)

    def suspect_damage(self) -> None:
        """From now on `has` checks content too, so that one pass finds all that is damaged."""
        self._suspicious = True

    def wait_in_silence(self) -> None:
        """From now on a long wait for another process is not reported."""
        self._on_long_wait = lambda text: None

    def leave_cache(self) -> None:
        """From now on use only the spill folder, which no other process trims."""
        self._roots = self._writable = self._roots[-1:]

    def _paths(self, kind: str, name: str) -> list[str]:
        # The spill folder comes first once it is in use: it holds the newer record.
        roots = self._roots[::-1] if len(self._writable) == 1 else self._roots[:1]
        return [f"{root}/{kind}/{name[:2]}/{name}" for root in roots]

    def _write(self, kind: str, name: str, data: bytes) -> None:
        *preferred, last = self._writable
        for root in preferred:
            path = f"{root}/{kind}/{name[:2]}/{name}"
            try:
                write_atomically(path, data)
            except OSError as error:
                before, self._writable = self._writable, [last]
                if len(before) > 1:  # another thread may have failed first
                    self._on_unwritable(error)
            else:
                self.bytes_added += len(data)
                self._sizes_used[path] = len(data)
                return
        write_atomically(f"{last}/{kind}/{name[:2]}/{name}", data)

    def _contents(self, kind: str, name: str) -> Iterator[tuple[str, bytes]]:
        for path in self._paths(kind, name):
            try:
                data, stat = read_file(path)
            except OSError:
                continue
            self._mark_used(path, stat)
            yield path, data

    def _mark_used(self, path: str, stat: os.stat_result) -> None:
        self._sizes_used[path] = stat.st_size
        if time.time() - stat.st_mtime > _USE_GRAIN_SECONDS:
            with contextlib.suppress(OSError):
                os.utime(path)

    def put(self, data: bytes) -> Blob:
        blob = Blob(digest_of(data), len(data))
        if self._intact(blob) is None:
            self._add(blob, data)
        return blob

    def _add(self, blob: Blob, data: bytes) -> None:
        if not (self._compresses and compression.is_worthwhile(data)):
            self._write("blobs", blob.digest, data)
        elif blob.size <= compression.PIECE_BYTES:
            self._write("blobs", compression.compressed_name(blob), compression.compress(data))
        else:
            pieces = map(self._put_piece, compression.cut(data))
            self.save(compression.pieces_key(blob), [[each.digest, each.size] for each in pieces])
            self._recent_texts.add(blob, data)

    def _put_piece(self, data: memoryview) -> Blob:
        """Most are there already. Whoever reads one checks it, so that is not done here."""
        piece = Blob(digest_of(data), len(data))
        if not self.has(piece):
            self._add(piece, bytes(data))
        return piece

    def has(self, blob: Blob) -> bool:
        if self._suspicious:
            return self._intact(blob) is not None
        if (pieces := self._pieces(blob)) and all(map(self.has, pieces)):
            return True
        for name, is_compressed in _file_names(blob):
            for path in self._paths("blobs", name):
                try:
                    stat = os.stat(path)
                except OSError:
                    continue
                if is_compressed or stat.st_size == blob.size:
                    self._mark_used(path, stat)
                    return True
        return False

    def read(self, blob: Blob) -> bytes:
        data = self._recent_texts.get(blob) or self._intact(blob)
        if data is None:
            raise LostBlob(blob.digest)
        return data

    def _pieces(self, blob: Blob) -> list[Blob]:
        """The blobs that make up a long text, or none if it is not kept in pieces."""
        if blob.size <= compression.PIECE_BYTES:
            return []
        return [Blob(*each) for each in self.load(compression.pieces_key(blob)) or ()]

    def _intact(self, blob: Blob) -> bytes | None:
        if pieces := self._pieces(blob):
            # The record's checksum ties the pieces to this digest, and each is checked by its own.
            with contextlib.suppress(LostBlob):
                return b"".join(map(self.read, pieces))
        for name, is_compressed in _file_names(blob):
            for path, stored in self._contents("blobs", name):
                data = compression.decompress(stored, blob) if is_compressed else stored
                if digest_of(data) == blob.digest:
                    return data
                with contextlib.suppress(OSError):
                    os.unlink(path)
        return None

    def load(self, key: str) -> Any:
        """The record saved under `key`, or None."""
        for _, data in self._contents("records", key):
            checksum, _, payload = data.partition(b"\n")
            if digest_of(key.encode() + payload).encode() == checksum:
                return json.loads(payload.decode())
        return None

    def save(self, key: str, record: object) -> None:
        payload = json.dumps(record).encode()
        self._write("records", key, digest_of(key.encode() + payload).encode() + b"\n" + payload)

    def memo(self, name: str, key: tuple[object, ...], compute: Callable[[], T]) -> T:
        """What `compute` gives, kept under `name` and `key`, which must hold all that decides it.

        The result must come back from JSON unchanged, and must not be None.
        """
        digest = fingerprint(name, *key)
        result: T | None = self.load(digest)
        if result is None:
            result = compute()
            self.save(digest, result)
        return result

    def lock(
        self, key: str, work: str, give_up: Callable[[], bool] = lambda: False
    ) -> contextlib.AbstractContextManager[None]:
        """Keep other processes from the same work. `work` describes it to those who wait."""
        return locked(f"{self._writable[0]}/locks/{key[:4]}", work, give_up, self._on_long_wait)


def _file_names(blob: Blob) -> Iterator[tuple[str, bool]]:
    """The names that one file with all of a blob may have, and whether each is compressed."""
    if compression.SMALLEST_BYTES <= blob.size <= compression.PIECE_BYTES:
        yield compression.compressed_name(blob), True
    yield blob.digest, False
