"""Waits for an edit to a project, for `gpubuild build --watch`.

It polls, which needs no dependency and also works on a network file system.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpubuild.backends.plan import Plan
from gpubuild.engine.cache.files import Signature, changed_ns, signature
from gpubuild.model.project import SOURCE_SUFFIXES
from gpubuild.pipeline import Built
from gpubuild.pyproject.own_files import own_files

_SUFFIXES = (*SOURCE_SUFFIXES, ".h", ".hh", ".hpp", ".hxx", ".cuh", ".inc", ".inl", ".ipp", ".tpp")
_SKIPPED_FOLDERS = ("build", "node_modules", "__pycache__")
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_SHORTEST_PAUSE_SECONDS = 0.1
_PAUSE_PER_SCAN = 10  # so a large tree takes a tenth of a core at most

_Snapshot = dict[str, Signature]


class Watcher:
    """Watches what the builds have read, and any file near it that looks like code.

    The second kind is for a new source that a glob finds, and for the headers of a failed build.
    """

    def __init__(self, root: Path) -> None:
        self._folders = {str(root)}
        self._files = {str(root / "pyproject.toml")}
        self._seen: _Snapshot = {}
        self._started_ns = 0
        self._scan_seconds = 0.0

    def start_build(self) -> None:
        """An edit from now on may come too late for this build, and so calls for another."""
        self._started_ns = time.time_ns()
        self._seen = self._snapshot()

    def add_plans(self, plans: Sequence[Plan]) -> None:
        for plan in plans:
            root, extension = plan.context.root, plan.extension
            sources = own_files(plan, (str(root / each.path) for each in extension.sources))
            includes = own_files(plan, (str(root / d) for d in extension.settings.include_dirs))
            self._files.update(sources, (str(root / path) for path in plan.response_files))
            folders = map(os.path.normpath, (*includes, *map(os.path.dirname, sources)))
            self._folders.update(each for each in folders if not Path(each).is_relative_to(root))

    def add_built(self, built: Sequence[Built]) -> None:
        for each in built:
            self._files.update(own_files(each.plan, each.dependencies))

    def wait(self) -> str:
        """Return the path of a file that changed, as soon as the files are at rest."""
        current = self._snapshot()
        # The build has made more files known. Those that are older than it are as it saw them.
        older = {p: found for p, found in current.items() if changed_ns(found) < self._started_ns}
        seen = older | self._seen
        while current == seen:
            current = self._after_a_pause()
        changed = min(path for path, _ in current.items() ^ seen.items())
        # An editor saves in several steps, and a checkout writes many files.
        while current != (latest := self._after_a_pause()):
            current = latest
        return changed

    def _after_a_pause(self) -> _Snapshot:
        time.sleep(max(_SHORTEST_PAUSE_SECONDS, _PAUSE_PER_SCAN * self._scan_seconds))
        return self._snapshot()

    def _snapshot(self) -> _Snapshot:
        start = time.thread_time()
        paths = self._files.union(*map(_code_below, self._folders))
        snapshot = {path: found for path in paths if (found := signature(path))}
        self._scan_seconds = time.thread_time() - start
        return snapshot


def _code_below(top: str) -> Iterator[str]:
    for folder, inner, names in os.walk(top):
        if folder != top and any(mark in names or mark in inner for mark in _ENVIRONMENT_MARKS):
            inner.clear()
            continue
        inner[:] = [each for each in inner if each[0] != "." and each not in _SKIPPED_FOLDERS]
        yield from (f"{folder}/{n}" for n in names if n.endswith(_SUFFIXES) and n[0] != ".")
