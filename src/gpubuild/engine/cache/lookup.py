"""Finds a step's result in the local cache, saves new results, and explains misses.

This works like ccache's direct mode. A step's key covers what is known before it runs: the tool,
the command, the environment and the inputs. Which headers it reads is known only afterwards, so
the key leads to a *manifest*: a list of entries, newest first, one for each state of the headers.
An entry is a JSON object:

    outputs      [digest, size] of each output's blob
    log          what the tool printed
    headers      [digest, size] of each header set's blob (see headers.py)
    candidates   a digest of the files that the includes could have resolved to
    libraries    the files that a link read or could have read (see libraries.py)

`headers` and `candidates` are present only for a step that lists its headers, and `libraries` only
for a link.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpubuild.engine.cache import unlisted
from gpubuild.engine.cache.files import Files, Observations, under
from gpubuild.engine.cache.headers import Headers, HeaderSet
from gpubuild.engine.cache.libraries import LibrarySnapshot, changed_library
from gpubuild.engine.cache.store import LostBlob, Store
from gpubuild.engine.step import Blob, Result, Step, fingerprint

# A manifest keeps several entries so that switching back to another branch still hits.
_MAX_MANIFEST_ENTRIES = 8
_MAX_CHANGES_SHOWN = 3
_LOST_ENTRY = "its cache entry was trimmed or damaged"

_Entry = dict[str, Any]


@dataclass(frozen=True)
class Key:
    """A step's cache key, with the values that were hashed to make it."""

    digest: str
    ingredients: dict[str, str]  # each under the name that `--explain` shows when it changes


@dataclass(frozen=True)
class HeaderSnapshot:
    """The state of the headers after one run of a step, ready to be saved in its manifest."""

    header_sets: list[Blob]
    candidates_digest: str
    unread_candidates: set[str]  # if one of these is new, it may shadow a header that was read
    cacheable: bool
    read: list[str]
    untracked: str  # what keeps the step from the cache, if the user should be told


Snapshot = HeaderSnapshot | LibrarySnapshot


def _blobs(entry: _Entry, field: str) -> list[Blob]:
    return [Blob(digest, size) for digest, size in entry[field]]


def _history_key(step: Step, topic: str) -> str:
    """Return the key of a record about earlier runs of this step, such as their peak memory.

    It names only the step's place in the build, so it stays the same when a source or flag changes.
    """
    return fingerprint(topic, step.owner, step.tool, step.source, step.arch, step.outputs)


def _carrying_key(step: Step) -> str:
    return _history_key(step, fingerprint("carried", [each.identity for each in step.programs]))


def _has_volatile_macro(step: Step) -> bool:
    """Whether an argument such as -DBUILT=__DATE__ makes the result differ from run to run."""
    arguments = {word for argv in step.commands for word in argv if isinstance(word, str)}
    return any(unlisted.is_volatile(os.fsencode(word)) for word in arguments if "=" in word)


class StepCache:
    """The cache of step results, as one attempt at a build sees it through `files`."""

    def __init__(self, store: Store, files: Files) -> None:
        self._store = store
        self._files = files
        self._headers = Headers(files, store)
        self._snapshots: dict[str, Snapshot] = {}  # of the steps that ran, by key

    def added_or_removed_headers(self) -> list[str]:
        """Return the headers that appeared or vanished, where an include looks, in this build."""
        return self._headers.added_or_removed()

    def key(self, step: Step) -> Key:
        root = str(step.cwd or "")
        # Programs count by their identity and not their path, so they are blanked out here.
        arguments = [
            [word if isinstance(word, str) else "" for word in argv] for argv in step.commands
        ]
        search_path = step.search_dirs and (unlisted.VERSION, "\0".join(step.search_dirs))
        ingredients = {
            "the tool": " ".join(program.identity for program in step.programs),
            "the command": fingerprint(arguments, step.outputs, search_path),
            **{f"${name}": value for name, value in step.env.items()},
            **{f"input {name}": blob.digest for name, blob in step.inputs.items()},
            **{path: self._files.digest(under(root, path)) for path in step.reads},
            **step.facts,
        }
        if step.libraries:
            ingredients["the library path"] = fingerprint(step.libraries.folders)
        return Key(fingerprint("step", ingredients), ingredients)

    def _manifest(self, key: Key) -> list[_Entry]:
        return self._store.load(key.digest) or []

    def _header_sets(self, step: Step, entry: _Entry) -> list[HeaderSet]:
        return self._headers.load(str(step.cwd or ""), _blobs(entry, "headers"))

    def find(self, step: Step, key: Key) -> Result | None:
        """Return the newest cached result that is still valid, or None on a miss."""
        if not step.cacheable:
            return None
        for entry in self._manifest(key):
            if not self._miss_reason(step, entry):
                outputs = dict(zip(step.outputs, _blobs(entry, "outputs"), strict=True))
                return Result(outputs, entry["log"], cached=True)
        return None

    def observations(self, readers: Sequence[tuple[Step, Key]]) -> Observations | None:
        """Return all that was looked at so far, or None if a result of `readers` is not cached."""
        if not all(self.find(step, key) for step, key in readers):
            return None
        return self._files.observations(self._headers.names())

    def _miss_reason(self, step: Step, entry: _Entry) -> str | None:
        """Say why a manifest entry cannot be used, or return None if it can."""
        if step.search_dirs is not None:
            try:
                sets = self._header_sets(step, entry)
            except LostBlob:
                return _LOST_ENTRY
            for headers in sets:
                if edited := self._headers.edited(headers):
                    return f"{edited[0]} changed"
            if entry["candidates"] != self._headers.candidates_digest(sets, step.search_dirs):
                return "a header appeared or vanished where an include looks"
        if step.libraries and (library := changed_library(step, entry["libraries"])):
            return f"{library} changed"
        if not all(map(self._store.has, _blobs(entry, "outputs"))):
            return _LOST_ENTRY
        return None

    def dependencies(self, step: Step, key: Key) -> list[list[str]]:
        """Return the files that were read to make the step's result, in this build or earlier.

        They come in several lists. Steps that share a cached set of headers get the same object.
        """
        if snapshot := self._snapshots.get(key.digest):
            return [snapshot.read]
        for entry in self._manifest(key):
            if self._miss_reason(step, entry):
                continue
            if "libraries" in entry:
                return [entry["libraries"]["read"]]
            if "headers" in entry:
                return [headers.spelled_paths for headers in self._header_sets(step, entry)]
        return []

    def untracked(self, step: Step, key: Key) -> str:
        """Say which input kept a step that has run from the cache, if one did."""
        snapshot = self._snapshots.get(key.digest)
        return step.untracked or (snapshot.untracked if snapshot and step.cacheable else "")

    def snapshot_headers(self, step: Step, read: list[str]) -> HeaderSnapshot:
        """Record the files that a step has just read, and the others that it could have read."""
        root = str(step.cwd or "")
        search_dirs = step.search_dirs or ()
        blobs, besides = self._headers.record(step, read)
        sets = self._headers.load(root, blobs)
        candidate_paths: set[str] = set()
        for candidates in self._headers.candidates(sets, search_dirs):
            for folder, names in candidates.names_by_folder:
                normalized = os.path.normpath(folder)
                candidate_paths.update(f"{normalized}/{name}".removeprefix("./") for name in names)
        unread = candidate_paths.difference(map(os.path.normpath, read))
        return HeaderSnapshot(
            header_sets=blobs,
            candidates_digest=self._headers.candidates_digest(sets, search_dirs),
            unread_candidates={under(root, path) for path in unread},
            cacheable=(
                besides.cacheable
                and not _has_volatile_macro(step)
                and not self._headers.added_or_removed(sets)
            ),
            read=[*read, *besides.twins],
            untracked=besides.untracked,
        )

    def save(self, step: Step, key: Key, result: Result, snapshot: Snapshot | None = None) -> None:
        """Put a result at the front of the step's manifest, unless it must not be cached."""
        if snapshot:
            self._snapshots[key.digest] = snapshot
        if not step.cacheable or (snapshot and not snapshot.cacheable):
            return
        entry: _Entry = {
            "outputs": [[result[name].digest, result[name].size] for name in step.outputs],
            "log": result.log,
        }
        manifest = [entry]
        # Without headers the key decides the result alone, so older entries are of no use.
        if isinstance(snapshot, LibrarySnapshot):
            entry["libraries"] = snapshot.record
        elif snapshot:
            entry["headers"] = [[blob.digest, blob.size] for blob in snapshot.header_sets]
            entry["candidates"] = snapshot.candidates_digest
            manifest += self._manifest(key)
        self._store.save(key.digest, manifest[:_MAX_MANIFEST_ENTRIES])

    def carried(self, step: Step) -> bytes | None:
        """Return the output that the same programs left for this step, if it is still there."""
        with contextlib.suppress(LostBlob):
            if step.carried and (record := self._store.load(_carrying_key(step))):
                return self._store.read(Blob(*record))
        return None

    def note_carried(self, step: Step, result: Result) -> None:
        if step.carried:
            blob = result[step.carried]
            self._store.save(_carrying_key(step), [blob.digest, blob.size])

    def memory_mb(self, step: Step) -> int:
        """Return the memory to reserve: the step's estimate, or its previous peak if higher."""
        previous_peak_mb: int = self._store.load(_history_key(step, "peak memory")) or 0
        return max(step.memory_mb, previous_peak_mb)

    def note_peak(self, step: Step, peak_mb: int) -> None:
        """Save the memory that a run took, if that changes what the next run will reserve."""
        if peak_mb and max(step.memory_mb, peak_mb) != self.memory_mb(step):
            self._store.save(_history_key(step, "peak memory"), peak_mb)

    def explain(self, step: Step, key: Key) -> str:
        """Say why the step has to run, by comparing its key with that of its previous run.

        This also saves the key's ingredients for the next comparison, so call it once for each run.
        """
        if not step.cacheable:
            return "it cannot be cached"
        history_key = _history_key(step, "last run")
        current = {name: fingerprint(value)[:16] for name, value in key.ingredients.items()}
        previous = self._store.load(history_key)
        self._store.save(history_key, current)
        if manifest := self._manifest(key):
            return self._miss_reason(step, manifest[0]) or "it was not in the cache yet"
        if previous is None:
            return "it has not run before"
        changed = [name for name in current | previous if current.get(name) != previous.get(name)]
        if not changed:
            return "its last run left no entry"
        return f"{', '.join(changed[:_MAX_CHANGES_SHOWN])} changed"
