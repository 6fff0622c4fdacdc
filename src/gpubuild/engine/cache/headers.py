"""Records the headers that a step read, and checks later whether it would read the same ones.

A cached result goes stale in two ways. A header may be edited, which its digest shows. Or a new
header may shadow an old one, by appearing under the same name earlier in the search path. To catch
that, the cache also keeps a digest of the *candidates*: all the existing files that the step's
includes could resolve to, in any of its include folders. `lookup.py` compares both before a hit.
"""

from __future__ import annotations

import functools
import json
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from gpubuild.engine.cache.files import Files, under
from gpubuild.engine.cache.spellings import SpellingTree
from gpubuild.engine.cache.store import Store
from gpubuild.engine.cache.unlisted import LARGE_SET, Scanner, Unlisted
from gpubuild.engine.step import Blob, Step, digest_of, fingerprint

# {folder: {file name: digest}}. A folder ends in a slash, or is "" for the working directory.
DigestsByFolder = dict[str, dict[str, str]]


def _split(path: str) -> tuple[str, str]:
    """Split a path into its folder, with the last slash, and its file name."""
    cut = path.rfind("/") + 1
    return path[:cut], path[cut:]


@dataclass(frozen=True)
class Candidates:
    """The existing files that a step's includes could resolve to, from one include folder."""

    names_by_folder: list[tuple[str, list[str]]]
    digest: str  # of `names_by_folder`, and empty if that is
    listed_folders: list[str]  # the answer holds as long as these have the same entries


class HeaderSet:
    """Headers that a step read, with their digests. One blob in the store holds each set.

    `root` is the step's working directory, `digest` is that of the blob, and `tested_names` are
    names that were looked for without being read, as by `__has_include`.
    """

    def __init__(
        self, root: str, digest: str, by_folder: DigestsByFolder, tested_names: Sequence[str]
    ) -> None:
        self.root = root
        self.digest = digest
        self.folders = {folder.rstrip("/") or folder or "." for folder in by_folder}
        self.folders.update(os.path.dirname(name) for name in tested_names if name[0] == "/")
        self.is_large = sum(map(len, by_folder.values())) > LARGE_SET
        self.edited: list[str] | None = None  # `Headers.edited` keeps its answer here
        self._by_folder = by_folder
        self._tested_names = tested_names
        self._candidates: dict[str, Candidates] = {}

    @functools.cached_property
    def _spellings(self) -> SpellingTree:
        tested = [(folder, (name,)) for folder, name in map(_split, self._tested_names)]
        return SpellingTree.of([*self._by_folder.items(), *tested])

    def digests(self, root: str = "") -> dict[str, str]:
        """Return each header's recorded digest by its path, with relative paths below `root`."""
        folders = ((under(root, folder), names) for folder, names in self._by_folder.items())
        return {
            folder + name: digest for folder, names in folders for name, digest in names.items()
        }

    def names(self) -> set[str]:
        """Return each name of a file or a folder that an include could have spelled."""
        paths = (*self._by_folder, *self._tested_names)
        parts = {part for path in paths for part in path.split("/")}
        return parts.union(*self._by_folder.values())

    @functools.cached_property
    def spelled_paths(self) -> list[str]:
        return list(self.digests())

    def could_include(self, path: str) -> bool:
        """Whether `path` is a file that an include could ask for, or a folder that holds one."""
        _, name = _split(path)
        if name in self._spellings.file_names:
            return True
        subtree = self._spellings.subfolders.get(name)
        return subtree is not None and any(map(os.path.exists, subtree.paths(path)))

    def candidates(self, files: Files, include_dir: str) -> Candidates:
        """Return the files that exist below `include_dir` under any spelling of these headers."""
        if include_dir not in self._candidates:
            self._candidates[include_dir] = self._search(files, include_dir)
        return self._candidates[include_dir]

    def _search(self, files: Files, include_dir: str) -> Candidates:
        """Walk the disk and the tree of spellings together, entering only folders in both."""
        found = []
        listed_folders = []
        pending = [(include_dir, self._spellings)]
        while pending:
            folder, spellings = pending.pop()
            full_path = under(self.root, folder)
            listed_folders.append(full_path)
            entries = files.listing(full_path)
            if names := entries & spellings.file_names:
                found.append((folder, sorted(names)))
            # The compiler can pass through a subfolder that it has no permission to list.
            is_unlistable = not entries and folder != include_dir
            for name, subtree in spellings.subfolders.items():
                if name in entries or is_unlistable:
                    pending.append((f"{folder}/{name}", subtree))
        found.sort()
        text = "\0".join([f"{folder}\0{'/'.join(names)}" for folder, names in found])
        digest = digest_of(os.fsencode(text)) if found else ""
        return Candidates(found, digest, listed_folders)


class Headers:
    """Saves and loads header sets, and compares them with the disk, each only once in a build.

    A step's headers form two sets: those with absolute paths, which are mostly installed ones, and
    those with relative paths, which are the project's. Most sources read the same installed
    headers, so they share that large set and the work of checking it.
    """

    def __init__(self, files: Files, store: Store) -> None:
        self._files = files
        self._store = store
        self._sets: dict[tuple[str, str], HeaderSet] = {}  # by root and blob digest
        self._absolute_digests: dict[tuple[HeaderSet, tuple[str, ...]], str] = {}
        self._scanner = Scanner(files, store)

    def record(self, step: Step, paths: Sequence[str]) -> tuple[list[Blob], Unlisted]:
        """Store the two sets of the headers that a step read, and return their blobs.

        The second value is what the step depends on besides those. It is not cacheable if a header
        is volatile or could not be read.
        """
        root = str(step.cwd or "")

        def digests(paths: Sequence[str]) -> list[dict[str, str]]:
            absolute = [path for path in paths if path.startswith("/")]
            relative = [path for path in paths if not path.startswith("/")]
            return [
                {path: self._files.digest(under(root, path)) for path in group}
                for group in (absolute, relative)
            ]

        read = digests(paths)
        unlisted = self._scanner.scan(step, read)
        if not all(all(group.values()) for group in read):
            unlisted = replace(unlisted, cacheable=False)
        # The names go with the project's set, so that sources can still share the other one.
        tested_names: tuple[list[str], ...] = ([], sorted(unlisted.tested_names))
        blobs = []
        for group, twins, tested in zip(read, digests(unlisted.twins), tested_names, strict=True):
            by_folder: DigestsByFolder = defaultdict(dict)
            for path, digest in (group | twins).items():
                folder, name = _split(path)
                by_folder[folder][name] = digest
            blobs.append(self._store.put(json.dumps([by_folder, tested], sort_keys=True).encode()))
        return blobs, unlisted

    def load(self, root: str, blobs: Iterable[Blob]) -> list[HeaderSet]:
        """Return the sets that `record` stored. Raises `LostBlob` if one has left the store."""
        sets = []
        for blob in blobs:
            key = root, blob.digest
            if key not in self._sets:
                by_folder, tested_names = json.loads(self._store.read(blob).decode())
                self._sets[key] = HeaderSet(root, blob.digest, by_folder, tested_names)
            sets.append(self._sets[key])
        return sets

    def names(self) -> set[str]:
        """Return the `HeaderSet.names` of every set that has been loaded."""
        return {name for headers in self._sets.values() for name in headers.names()}

    def edited(self, headers: HeaderSet) -> list[str]:
        """Return the headers whose content is no longer what was recorded."""
        if headers.edited is None:
            root_prefix = under(headers.root, "")
            headers.edited = [path.removeprefix(root_prefix) for path in self._find_edited(headers)]
        return headers.edited

    def _find_edited(self, headers: HeaderSet) -> list[str]:
        files = self._files
        recorded = headers.digests(headers.root)

        def compare() -> list[str]:
            return [path for path, digest in recorded.items() if files.digest(path) != digest]

        if not headers.is_large:
            return compare()
        # Reading torch's thousands of headers would be most of a build with nothing to do. So once
        # they have been read and found unchanged, later builds only compare their stat digest.
        record_key = fingerprint("checked", headers.root, headers.digest)
        untouched = files.trust_digests(recorded, self._store.load(record_key))
        edited = compare()
        if not untouched and not edited and (stat_digest := files.stat_digest(recorded)):
            self._store.save(record_key, stat_digest)
        return edited

    def added_or_removed(self, sets: Iterable[HeaderSet] | None = None) -> list[str]:
        """Return the candidates that have appeared or vanished during this build.

        Only those of `sets` count, or by default those of every set that has been loaded.
        """
        relevant = list(self._sets.values() if sets is None else sets)
        return [
            path
            for path in self._files.added_or_removed()
            if any(headers.could_include(path) for headers in relevant)
        ]

    def candidates(self, sets: Sequence[HeaderSet], search_dirs: Iterable[str]) -> list[Candidates]:
        """Return every existing file that the includes behind `sets` could resolve to."""
        folders = self._include_dirs(sets, search_dirs)
        return [headers.candidates(self._files, folder) for headers in sets for folder in folders]

    def candidates_digest(self, sets: Sequence[HeaderSet], search_dirs: Iterable[str]) -> str:
        """Return a digest that changes when a candidate appears or vanishes.

        The project's own folders are searched in every build. Absolute folders hold many more
        candidates and seldom change, so their part of the digest is reused where it can be.
        """
        folders = self._include_dirs(sets, search_dirs)
        absolute = tuple(folder for folder in folders if folder.startswith("/"))
        relative = [folder for folder in folders if not folder.startswith("/")]
        relative_digests = [
            headers.candidates(self._files, folder).digest
            for headers in sets
            for folder in relative
        ]
        absolute_digests = [self._absolute_digest(headers, absolute) for headers in sets]
        return fingerprint(relative_digests, absolute_digests)

    def _absolute_digest(self, headers: HeaderSet, include_dirs: tuple[str, ...]) -> str:
        key = headers, include_dirs
        if key not in self._absolute_digests:
            self._absolute_digests[key] = self._load_or_search(headers, include_dirs)
        return self._absolute_digests[key]

    def _load_or_search(self, headers: HeaderSet, include_dirs: tuple[str, ...]) -> str:
        """Return the digest of the candidates in `include_dirs`.

        For a large set it is stored, along with the folders that the search listed. It stays right
        for as long as those folders have the same entries.
        """
        files = self._files
        record_key = None
        if headers.is_large:
            record_key = fingerprint("candidates", headers.digest, include_dirs)
            if record := self._store.load(record_key):
                listed, entries_digest, stored_digest = record
                if entries_digest == files.entries_digest(listed):
                    return str(stored_digest)
        found = [headers.candidates(files, folder) for folder in include_dirs]
        digest = digest_of("".join([each.digest for each in found]).encode())
        if record_key:
            listed = sorted({folder for each in found for folder in each.listed_folders})
            self._store.save(record_key, [listed, files.entries_digest(listed), digest])
        return digest

    def _include_dirs(self, sets: Sequence[HeaderSet], search_dirs: Iterable[str]) -> list[str]:
        """Return the folders where an include may look.

        Besides the search path, `#include "x.h"` looks beside the header that says so. Includes
        such as "../x.h" give one folder many spellings, which are merged here.
        """
        root = sets[0].root
        folders = {".", *search_dirs}.union(*(headers.folders for headers in sets))
        return sorted({self._files.normalize_folder(root, folder) for folder in folders})
