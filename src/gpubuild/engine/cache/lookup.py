"""Step results by key, and the reason when there is none."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Any

from gpubuild.engine.cache.files import Files, under
from gpubuild.engine.cache.headers import Headers, is_volatile
from gpubuild.engine.cache.store import LostBlob, Store
from gpubuild.engine.step import Blob, Result, Step, fingerprint

# The results kept under one key, which differ in their headers: branches that people switch.
_VARIANTS = 8


@dataclass(frozen=True)
class Key:
    digest: str
    ingredients: dict[str, str]  # by the name that `--explain` gives each


@dataclass(frozen=True)
class Reading:
    """The headers that one run of a step read."""

    headers: list[Blob]
    candidates: str
    rivals: set[str]  # files that an include could have found, and did not read
    repeatable: bool


def _blobs(entry: dict[str, Any], field: str) -> list[Blob]:
    return [Blob(*pair) for pair in entry[field]]


def _namesake(step: Step, record: str) -> str:
    return fingerprint(record, step.owner, step.tool, step.source, step.arch, step.outputs)


class StepCache:
    def __init__(self, store: Store, files: Files) -> None:
        self._store = store
        self._files = files
        self._headers = Headers(files, store)

    def moved_headers(self) -> list[str]:
        return self._headers.moved()

    def key(self, step: Step) -> Key:
        root = str(step.cwd or "")
        words = [[w if isinstance(w, str) else "" for w in argv] for argv in step.commands]
        searched = step.search_dirs and "\0".join(step.search_dirs)
        ingredients = {
            "the tool": " ".join(program.identity for program in step.programs),
            "the command": fingerprint(words, step.outputs, searched),
            **{f"${name}": value for name, value in step.env.items()},
            **{f"input {name}": blob.digest for name, blob in step.inputs.items()},
            **{path: self._files.digest(under(root, path)) for path in step.reads},
            **step.facts,
        }
        if step.search_dirs and (links := self._files.links(step.search_dirs)):
            # gcc lists a system header by its real path, which stays when the link moves on.
            ingredients["where an include folder links to"] = links
        return Key(fingerprint("step", ingredients), ingredients)

    def find(self, step: Step, key: Key) -> Result | None:
        for entry in (self._store.load(key.digest) if step.cacheable else None) or ():
            if not self._objection(step, entry):
                outputs = dict(zip(step.outputs, _blobs(entry, "outputs"), strict=True))
                return Result(outputs, entry["log"], cached=True)
        return None

    def _objection(self, step: Step, entry: dict[str, Any]) -> str | None:
        gone = "its cache entry was trimmed or damaged"
        if step.search_dirs is not None:
            root = str(step.cwd or "")
            try:
                sets = self._headers.load(root, _blobs(entry, "headers"))
            except LostBlob:
                return gone
            for headers in sets:
                if edited := self._headers.edited(headers):
                    return f"{edited[0]} changed"
            if entry["candidates"] != self._headers.candidates_digest(sets, step.search_dirs):
                return "a header appeared or vanished where an include looks"
        return None if all(map(self._store.has, _blobs(entry, "outputs"))) else gone

    def dependencies(self, step: Step, key: Key) -> list[str]:
        """The files behind the result that `find` gives."""
        for entry in self._store.load(key.digest) or ():
            if "headers" in entry and not self._objection(step, entry):
                sets = self._headers.load(str(step.cwd or ""), _blobs(entry, "headers"))
                return [path for headers in sets for path in headers.digests()]
        return []

    def survey(self, step: Step, read: list[str]) -> Reading:
        root = str(step.cwd or "")
        blobs, repeatable = self._headers.record(root, read)
        sets = self._headers.load(root, blobs)
        candidates = self._headers.candidates(sets, step.search_dirs or ())
        found = [(os.path.normpath(at), names) for each in candidates for at, names in each.found]
        rivals = {f"{at}/{name}".removeprefix("./") for at, names in found for name in names}
        rivals.difference_update(map(os.path.normpath, read))
        macros = {w for argv in step.commands for w in argv if isinstance(w, str) and "=" in w}
        return Reading(
            blobs,
            self._headers.candidates_digest(sets, step.search_dirs or ()),
            {under(root, path) for path in rivals},
            repeatable
            and not any(map(is_volatile, map(os.fsencode, macros)))
            and not self._headers.moved(sets),
        )

    def save(self, step: Step, key: Key, result: Result, reading: Reading | None = None) -> None:
        if not step.cacheable or (reading and not reading.repeatable):
            return
        entry: dict[str, Any] = {
            "outputs": [[result[name].digest, result[name].size] for name in step.outputs],
            "log": result.log,
        }
        older: list[dict[str, Any]] = []
        if reading:
            entry["headers"] = [[blob.digest, blob.size] for blob in reading.headers]
            entry["candidates"] = reading.candidates
            older = self._store.load(key.digest) or []
        self._store.save(key.digest, [entry, *older][:_VARIANTS])

    def memory_mb(self, step: Step) -> int:
        """The step's estimate, or what its namesake took if that was more."""
        peak: int = self._store.load(_namesake(step, "peak memory")) or 0
        return max(step.memory_mb, peak)

    def note_peak(self, step: Step, peak_mb: int) -> None:
        if peak_mb and max(step.memory_mb, peak_mb) != self.memory_mb(step):
            self._store.save(_namesake(step, "peak memory"), peak_mb)

    def explain(self, step: Step, key: Key) -> str:
        """Why the step has to run, judged against the last run of its namesake."""
        if not step.cacheable:
            return "it cannot be cached"
        name = _namesake(step, "last run")
        now = {part: fingerprint(value)[:16] for part, value in key.ingredients.items()}
        before = self._store.load(name)
        self._store.save(name, now)
        if entries := self._store.load(key.digest):
            return self._objection(step, entries[0]) or "it was not in the cache yet"
        if before is None:
            return "it has not run before"
        changed = [part for part in now | before if now.get(part) != before.get(part)]
        return f"{', '.join(changed[:3])} changed" if changed else "its last run left no entry"
