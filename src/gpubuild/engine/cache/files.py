"""Reads and hashes the files outside the cache, and notices when one changes during a build.

Cache keys are made from the content of files, never from their times. `Files` holds the digests
for one attempt at a build, so that a header that many sources include is read only once. The
result of `stat` (a file's `Signature`) has two uses: to tell afterwards whether a file has changed
since it was read, and to avoid reading large sets of installed headers that nothing has touched.
"""

from __future__ import annotations

import marshal
import os
import stat as modes
import time
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpubuild.engine.step import digest_of

# A file's (inode, size, mtime in ns, ctime in ns). Writing to the file changes it.
# It is a plain tuple because `marshal` refuses a named one, and cache keys hold its `str`.
Signature = tuple[int, int, int, int]

_SECOND_NS = 1_000_000_000
_CLOCK_TICK_NS = 20_000_000
_READ_CHUNK_BYTES = 1 << 24
# Later versions of the format depend on which objects are shared, so equal values may differ.
_MARSHAL_VERSION = 2
_NO_ENTRIES: frozenset[str] = frozenset()


def _signature(stat: os.stat_result) -> Signature:
    # No program can set the ctime back, so it reveals an edit that keeps the size and the mtime.
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def signature(path: str) -> Signature | None:
    """Return the file's signature, or None if it is missing or cannot be reached."""
    try:
        return _signature(os.stat(path))
    except OSError:
        return None


def changed_ns(signature: Signature) -> int:
    """Return when the file's content or metadata last changed: its ctime, in nanoseconds."""
    _inode, _size, _mtime_ns, ctime_ns = signature
    return ctime_ns


def under(root: str, path: str) -> str:
    """Join like `os.path.join`, which is too slow for loops over thousands of headers."""
    return path if not root or path.startswith("/") else f"{root}/{path}"


def read_file(path: str) -> tuple[bytes, os.stat_result]:
    """Return a file's content, and its status from just before it was read.

    This makes half as many system calls as the built-in `open` does.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        stat = os.fstat(descriptor)
        # Ask for one byte more than expected, to learn in one call whether that is all of it.
        data = os.read(descriptor, stat.st_size + 1)
        if len(data) == stat.st_size or not data:
            return data, stat
        chunks = [data]
        while chunk := os.read(descriptor, _READ_CHUNK_BYTES):
            chunks.append(chunk)
        return b"".join(chunks), stat
    finally:
        os.close(descriptor)


def _may_be_since(file_time_ns: int, clock_ns: int) -> bool:
    """Whether a change that got the time `file_time_ns` may have come at or after `clock_ns`.

    A file's time lags the clock by up to a tick, or by up to two seconds on a file system that
    stores no fractions of a second.
    """
    lag_ns = _CLOCK_TICK_NS if file_time_ns % _SECOND_NS else 2 * _SECOND_NS
    return file_time_ns + lag_ns >= clock_ns


def touched_since(path: str, time_ns: int) -> bool:
    """Whether the file is missing, or may have changed at or after `time_ns`."""
    found = signature(path)
    return found is None or _may_be_since(changed_ns(found), time_ns)


def any_touched_since(paths: Iterable[str], time_ns: int) -> bool:
    """Whether any of the files may have changed at or after `time_ns`.

    A path can also come to mean an older file, when a symlink or a folder along it is replaced. So
    each part of each path is checked too.
    """
    checked = set()
    for path in paths:
        found = signature(path)
        if found and _may_be_since(changed_ns(found), time_ns):
            return True
        while path not in checked and os.path.basename(path):
            checked.add(path)
            try:
                stat = os.lstat(path)
            except OSError:
                return True
            # Adding a file to a folder sets both of the folder's times, and does not matter here.
            # Renaming the folder sets only its ctime.
            renamed = stat.st_ctime_ns != stat.st_mtime_ns
            may_be_replaced = renamed or modes.S_ISLNK(stat.st_mode)
            if may_be_replaced and _may_be_since(stat.st_ctime_ns, time_ns):
                return True
            path = os.path.dirname(path)
    return False


def _list_folder(folder: str) -> frozenset[str]:
    """A dangling link is left out, since a compiler passes over it until its target appears."""
    try:
        with os.scandir(folder) as entries:
            names = [e.name for e in entries if not e.is_symlink() or os.path.exists(e.path)]
    except OSError:
        return _NO_ENTRIES
    return frozenset([*names, ".", ".."])


def _is_too_new(found: Signature) -> bool:
    """Whether the file changed so recently that another write might not change its signature."""
    return _may_be_since(changed_ns(found), time.time_ns())


def _program_signature(program: str) -> tuple[int, int, int] | None:
    """Return the signature without the ctime, which changes when an installer adds a hard link."""
    found = signature(program)
    if found is None:
        return None
    inode, size, mtime_ns, _ctime_ns = found
    return inode, size, mtime_ns


def _stat_digest(signatures: list[Signature | None]) -> str:
    return digest_of(marshal.dumps(signatures, _MARSHAL_VERSION))


class Observations(NamedTuple):
    """What an attempt saw. A signature is None where it would not reveal a change."""

    files: dict[str, tuple[Signature | None, str]]  # with the digest, which is empty if unreadable
    folders: dict[str, tuple[Signature | None, frozenset[str]]]  # with the entries
    names: set[str]  # of a folder's entries, only those with these names matter
    aliases: list[tuple[str, str]]  # the pairs of paths that were taken for one folder


def _if_telling(found: Signature | None) -> Signature | None:
    """File systems that keep only whole seconds, such as sshfs and squashfs, make up the ctime."""
    return found if found and changed_ns(found) % _SECOND_NS else None


class Files:
    """The files and folders that one attempt at a build has looked at, as it first saw them.

    Every step of the attempt gets the same answer about a file, even if the file is edited in the
    meantime. `changed` and `added_or_removed` report such edits. Several threads share one
    instance, so an entry is added with `setdefault`, which keeps the first answer.
    """

    def __init__(self) -> None:
        # The signature and the content digest of each file.
        self._seen: dict[str, tuple[Signature | None, str]] = {}
        # The files that were too new, when read, for their signature to reveal a further edit.
        self._too_new: set[str] = set()
        # The signature (None if missing or too new) and the entries of each folder.
        self._listings: dict[str, tuple[Signature | None, frozenset[str]]] = {}
        self._entry_digests: dict[str, str] = {}
        self._programs: dict[str, tuple[int, int, int] | None] = {}
        self._normalized: dict[tuple[str, str], str] = {}

    def read(self, path: str) -> tuple[bytes, str]:
        """Return the file's content now, and the digest that it had when it was first seen.

        Both are empty for a file that cannot be read.
        """
        try:
            data, stat = read_file(path)
        except OSError:
            _, digest = self._seen.setdefault(path, (signature(path), ""))
            return b"", digest
        if path not in self._seen:
            found = _signature(stat)
            if _is_too_new(found):
                self._too_new.add(path)
            self._seen.setdefault(path, (found, digest_of(data)))
        _, digest = self._seen[path]
        return data, digest

    def digest(self, path: str) -> str:
        """Return the digest of the file's content, reading it only the first time."""
        _, digest = self._seen.get(path) or self.read(path)
        return digest

    def stat_digest(self, paths: Iterable[str]) -> str | None:
        """Return one digest of the signatures that these files had when they were read.

        A later build can pass it to `trust_digests` instead of reading the files. The result is
        None if a file was missing, or too new for its signature to be relied on.
        """
        signatures: list[Signature | None] = []
        for path in paths:
            found, _ = self._seen[path]
            if found is None or path in self._too_new:
                return None
            signatures.append(found)
        return _stat_digest(signatures)

    def trust_digests(self, digests: Mapping[str, str], stat_digest: str | None) -> bool:
        """Accept `digests` without reading the files, if their signatures match `stat_digest`.

        Returns whether they match, which means that nothing has touched the files since the build
        that computed `stat_digest`.
        """
        if stat_digest is None:
            return False
        seen = self._seen
        signatures: list[Signature | None] = []
        for path in digests:
            found, _ = seen.get(path) or (signature(path), "")
            signatures.append(found)
        if _stat_digest(signatures) != stat_digest:
            return False
        for (path, digest), found in zip(digests.items(), signatures, strict=True):
            if _if_telling(found):  # any other file is still read
                seen.setdefault(path, (found, digest))
        return True

    def listing(self, folder: str) -> frozenset[str]:
        """Return the names in a folder, "." and ".." included, or none if it cannot be listed."""
        known = self._listings.get(folder)
        if known is None:
            found = signature(folder)
            reliable = None if found and _is_too_new(found) else found
            names = _list_folder(folder) if found else _NO_ENTRIES
            known = self._listings.setdefault(folder, (reliable, names))
        _, names = known
        return names

    def entries_digest(self, folders: Sequence[str]) -> str:
        """Return a digest that changes when any of the folders gains or loses an entry."""
        digests = self._entry_digests
        for folder in folders:
            if folder not in digests:
                names = "/".join(sorted(self.listing(folder)))
                digests[folder] = digest_of(os.fsencode(names))
        return digest_of("".join([digests[folder] for folder in folders]).encode())

    def normalize_folder(self, root: str, folder: str) -> str:
        """Shorten "a/b/../c" to "a/c", unless a symlink makes those two different folders."""
        if (root, folder) not in self._normalized:
            short = os.path.normpath(folder)
            try:
                same = short == folder or os.path.samefile(under(root, folder), under(root, short))
            except OSError:
                same = False
            self._normalized[root, folder] = short if same else folder
        return self._normalized[root, folder]

    def watch_program(self, path: str) -> None:
        """Note how a program looks now, so that `was_replaced` can notice an upgrade."""
        if path not in self._programs:
            self._programs[path] = _program_signature(path)

    def was_replaced(self, program: str) -> bool:
        return _program_signature(program) != self._programs[program]

    def known(self) -> frozenset[str]:
        """Return the paths whose digests have been recorded so far."""
        return frozenset(self._seen.copy())

    def observations(self, names: set[str]) -> Observations:
        files = {
            path: (None if path in self._too_new else _if_telling(found), digest)
            for path, (found, digest) in self._seen.items()
        }
        folders = {path: (_if_telling(s), entries) for path, (s, entries) in self._listings.items()}
        aliases = [
            (under(root, folder), under(root, short))
            for (root, folder), short in self._normalized.items()
            if short != folder
        ]
        return Observations(files, folders, names, aliases)

    def changed(self, paths: Iterable[str] | None = None) -> list[str]:
        """Return those of `paths` that have changed since they were read. By default, check all."""
        return sorted(filter(self._has_changed, self.known() if paths is None else paths))

    def _has_changed(self, path: str) -> bool:
        signature_then, digest_then = self._seen[path]
        if signature(path) != signature_then:
            return True
        return path in self._too_new and Files().digest(path) != digest_then

    def added_or_removed(self) -> list[str]:
        """Return the paths that have appeared in a folder, or left it, since it was listed."""
        paths = []
        for folder, (signature_then, names_then) in self._listings.copy().items():
            now = signature(folder)
            if now is None and not names_then:
                continue  # most of the folders where an include could look do not exist
            if signature_then is None or now != signature_then:
                paths += [os.path.join(folder, name) for name in names_then ^ _list_folder(folder)]
        return sorted(paths)
