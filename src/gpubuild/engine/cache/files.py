"""One build's view of the files outside the cache. No edit can hide behind its mtime."""

from __future__ import annotations

import marshal
import os
import stat as modes
import time
from collections.abc import Iterable, Mapping, Sequence

from gpubuild.engine.step import digest_of

Signature = tuple[int, int, int, int]

_NOTHING: frozenset[str] = frozenset()


def _signature(stat: os.stat_result) -> Signature:
    # ctime cannot be set back, so it gives away an edit that keeps size and mtime.
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def signature(path: str) -> Signature | None:
    try:
        return _signature(os.stat(path))
    except OSError:
        return None


def under(root: str, path: str) -> str:
    """`os.path.join`, for loops over thousands of headers."""
    return path if not root or path.startswith("/") else f"{root}/{path}"


def read_file(path: str) -> tuple[bytes, os.stat_result]:
    """The content, and the status from before reading. Half the system calls of `open`."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        stat = os.fstat(descriptor)
        parts = [os.read(descriptor, stat.st_size + 1)]
        while len(parts[0]) != stat.st_size and parts[-1]:
            parts.append(os.read(descriptor, 1 << 24))
        return b"".join(parts), stat
    finally:
        os.close(descriptor)


def _is_since(changed_ns: int, time_ns: int) -> bool:
    # File times lag the clock by a tick, or by seconds where they hold no fraction.
    slack = 20_000_000 if changed_ns % 1_000_000_000 else 2_000_000_000
    return changed_ns + slack >= time_ns


def touched_since(path: str, time_ns: int) -> bool:
    found = signature(path)
    return found is None or _is_since(found[3], time_ns)


def any_touched_since(paths: Iterable[str], time_ns: int) -> bool:
    """Also notices a link, or a folder on the way, that was swapped for an older one."""
    checked = set()
    for path in paths:
        found = signature(path)
        if found and _is_since(found[3], time_ns):
            return True
        while path not in checked and os.path.basename(path):
            checked.add(path)
            try:
                stat = os.lstat(path)
            except OSError:
                return True
            # A new entry sets both of a folder's times, and a rename only its ctime.
            swapped = modes.S_ISLNK(stat.st_mode) or stat.st_ctime_ns != stat.st_mtime_ns
            if swapped and _is_since(stat.st_ctime_ns, time_ns):
                return True
            path = os.path.dirname(path)
    return False


def _list(folder: str) -> frozenset[str]:
    try:
        return frozenset([*os.listdir(folder), ".", ".."])
    except OSError:
        return _NOTHING


def _settled(found: Signature | None) -> Signature | None:
    """None for a signature so fresh that another write could leave it as it is."""
    return None if found and _is_since(found[3], time.time_ns()) else found


def _release(program: str) -> tuple[int, ...] | None:
    found = signature(program)
    return found and found[:3]  # installers add hard links, which change the ctime


def _seal(signatures: list[Signature | None]) -> str:
    return digest_of(marshal.dumps(signatures, 2))


class Files:
    """Reads each file and folder once, and can say afterwards which have changed."""

    def __init__(self) -> None:
        self._seen: dict[str, tuple[Signature | None, str]] = {}
        self._fresh: set[str] = set()
        self._listings: dict[str, tuple[Signature | None, frozenset[str]]] = {}
        self._entry_digests: dict[str, str] = {}
        self._programs: dict[str, tuple[int, ...] | None] = {}
        self._links: dict[tuple[str, ...], str] = {}
        self._spellings: dict[tuple[str, str], str] = {}

    def read(self, path: str) -> tuple[bytes, str]:
        """The content, and its digest as first seen. A missing file has an empty digest."""
        try:
            data, stat = read_file(path)
        except OSError:
            return b"", self._seen.setdefault(path, (signature(path), ""))[1]
        if path not in self._seen:
            if not _settled(before := _signature(stat)):
                self._fresh.add(path)
            self._seen.setdefault(path, (before, digest_of(data)))
        return data, self._seen[path][1]

    def digest(self, path: str) -> str:
        known = self._seen.get(path)
        return known[1] if known else self.read(path)[1]

    def seal(self, paths: Iterable[str]) -> str | None:
        """Stands for these files as they were read. None if their times cannot vouch for them."""
        signatures: list[Signature | None] = []
        for path in paths:
            found = self._seen[path][0]
            if found is None or path in self._fresh:
                return None
            signatures.append(found)
        return _seal(signatures)

    def assume(self, digests: Mapping[str, str], seal: str | None) -> bool:
        """Take the files to have these digests, unread, if nothing touched them since `seal`."""
        if seal is None:
            return False
        seen = self._seen
        signatures = [seen[path][0] if path in seen else signature(path) for path in digests]
        if _seal(signatures) != seal:
            return False
        for (path, digest), found in zip(digests.items(), signatures, strict=True):
            # File systems that keep whole seconds, such as sshfs and squashfs, make up the ctime.
            if found and found[3] % 1_000_000_000:
                seen.setdefault(path, (found, digest))
        return True

    def listing(self, folder: str) -> frozenset[str]:
        known = self._listings.get(folder)
        if known is None:
            known = self._listings.setdefault(folder, (_settled(signature(folder)), _list(folder)))
        return known[1]

    def entries_digest(self, folders: Sequence[str]) -> str:
        """Stands for the names in each of these folders."""
        known = self._entry_digests
        for folder in folders:
            if folder not in known:
                known[folder] = digest_of(os.fsencode("/".join(sorted(self.listing(folder)))))
        return digest_of("".join([known[folder] for folder in folders]).encode())

    def links(self, folders: tuple[str, ...]) -> str:
        """Where those of the absolute `folders` really are that are reached through a link."""
        if folders not in self._links:
            real = {os.path.normpath(f): os.path.realpath(f) for f in folders if os.path.isabs(f)}
            self._links[folders] = "\n".join(to for at, to in real.items() if to != at)
        return self._links[folders]

    def plain_spelling(self, root: str, folder: str) -> str:
        """`folder` without its detours through "..", unless a link makes them lead elsewhere."""
        if (root, folder) not in self._spellings:
            plain = os.path.normpath(folder)
            try:
                same = plain == folder or os.path.samefile(under(root, folder), under(root, plain))
            except OSError:
                same = False
            self._spellings[root, folder] = plain if same else folder
        return self._spellings[root, folder]

    def watch_program(self, path: str) -> None:
        if path not in self._programs:
            self._programs[path] = _release(path)

    def was_replaced(self, program: str) -> bool:
        return _release(program) != self._programs[program]

    def known(self) -> frozenset[str]:
        return frozenset(self._seen.copy())

    def changed(self, paths: Iterable[str] | None = None) -> list[str]:
        """Those of `paths`, by default all that were read, that are not as they were then."""
        return sorted(filter(self._has_changed, self.known() if paths is None else paths))

    def _has_changed(self, path: str) -> bool:
        before, digest = self._seen[path]
        if signature(path) != before:
            return True
        return path in self._fresh and Files().digest(path) != digest

    def moved(self) -> list[str]:
        """The entries that appeared or vanished in a folder after it was listed."""
        return sorted(
            os.path.join(folder, name)
            for folder, (before, names) in self._listings.copy().items()
            if before is None or signature(folder) != before
            for name in names ^ _list(folder)
        )
