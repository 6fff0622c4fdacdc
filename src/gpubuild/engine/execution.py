"""Runs one step on this machine, and saves its result in the cache.

The engine (`runner.py`) calls this on a worker thread after a cache miss. Starting the processes is
left to `process.py`. The care here is for files that are edited while the step runs: a result must
never be cached under the digest of content that the tool did not see.
"""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections.abc import Callable, Sized
from dataclasses import dataclass, field
from pathlib import Path

from gpubuild.engine.cache.depfile import parse_depfile
from gpubuild.engine.cache.files import Files, any_touched_since, under
from gpubuild.engine.cache.libraries import snapshot_libraries
from gpubuild.engine.cache.lookup import Key, Snapshot, StepCache
from gpubuild.engine.cache.store import Store
from gpubuild.engine.process import Cancellation, Outcome, collect_outputs, run_locally, write_input
from gpubuild.engine.scratch import scratch_folder
from gpubuild.engine.step import DEPFILE, Result, Step
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError

_MANY_HEADERS = 100  # a shorter list is not worth waiting for a turn


@dataclass(frozen=True)
class Execution:
    """What came of executing a step."""

    result: Result | None  # None if the step failed
    outcome: Outcome | None = None  # None if another process ran the step while this one waited
    why: str = ""  # the reason for the cache miss


@dataclass(frozen=True)
class LocalExecutor:
    """Runs a step under its lock, and saves the result if no input changed meanwhile."""

    store: Store
    files: Files
    cache: StepCache
    environment: Environment
    # Threads take turns to go through long lists of headers. At once they would each hash the same
    # ones, and would pass Python's global lock around at every system call.
    _header_turn: threading.Lock = field(default_factory=threading.Lock)

    def _turn_for(self, paths: Sized) -> contextlib.AbstractContextManager[object]:
        return self._header_turn if len(paths) > _MANY_HEADERS else contextlib.nullcontext()

    def execute(
        self, step: Step, key: Key, cancellation: Cancellation, on_wait: Callable[[], object]
    ) -> Execution:
        """Run the step in a temporary folder, unless another build produces its result first.

        A lock on the key makes concurrent builds wait for one run instead of each repeating it.
        `on_wait` is called during such a wait.
        """

        def give_up() -> bool:
            on_wait()
            return cancellation.requested

        work = " ".join(filter(None, (step.tool, step.source, step.arch)))
        with self.store.lock(key.digest, work, give_up):
            if result := self.cache.find(step, key):
                return Execution(result)
            why = self.cache.explain(step, key)
            with scratch_folder() as folder:
                for input_name, blob in step.inputs.items():
                    write_input(folder, input_name, self.store.read(blob))
                if step.carried and (earlier := self.cache.carried(step)):
                    write_input(folder, step.carried, earlier)
                outcome, read, snapshot = self._run_until_stable(step, folder, cancellation)
                outcome, outputs = collect_outputs(step, folder, outcome)
            for path in filter(self.files.was_replaced, step.executables):
                # The key identifies the old program, so this result must not be saved under it.
                raise ToolchainError(f"{path} was replaced during the build", "build again")
            if outcome.status:
                return Execution(None, outcome, why)
            blobs = {output: self.store.put(data) for output, data in outputs.items()}
            result = Result(blobs, outcome.log)
            self.cache.note_peak(step, outcome.memory_mb)
            self.cache.note_carried(step, result)
            root = str(step.cwd or "")
            used = {under(root, path) for path in (*read, *step.reads)}
            with self._turn_for(used):
                is_current = not self.files.changed(used)
            if is_current:
                self.cache.save(step, key, result, snapshot)
            return Execution(result, outcome, why)

    def _run_until_stable(
        self, step: Step, folder: Path, cancellation: Cancellation
    ) -> tuple[Outcome, list[str], Snapshot | None]:
        """Run the step, and run it again if a header may have changed before it was hashed.

        Which headers a step reads is known only after it has run, so some are first hashed then.
        If one of those is newer than the step's start, its digest may not be of what the tool saw.
        The same goes for a new file that could shadow a header. Returns the outcome, the files
        that were read, and their snapshot.
        """
        root = str(step.cwd or "")
        known_candidates: set[str] = set()
        while True:
            already_hashed = self.files.known()
            started_ns = time.time_ns()
            outcome = run_locally(step, folder, cancellation, self.environment)
            if step.libraries and not outcome.status:
                return outcome, [], snapshot_libraries(step, folder, outcome.log, started_ns)
            if outcome.status or step.search_dirs is None:
                return outcome, [], None
            read = _files_read(step, folder)
            with self._turn_for(read):
                snapshot = self.cache.snapshot_headers(step, read)
                newly_hashed = {under(root, path) for path in read} - already_hashed
                new_candidates = snapshot.unread_candidates - known_candidates
                if not any_touched_since(newly_hashed | new_candidates, started_ns):
                    return outcome, read, snapshot
            known_candidates |= new_candidates


def _files_read(step: Step, folder: Path) -> list[str]:
    """Return the files in the step's depfile, except its inputs, which the key already covers."""
    listed = parse_depfile(os.fsdecode((folder / DEPFILE).read_bytes()))
    private_folder = str(folder)
    # A step with no `cwd` runs in its private folder, so relative paths lie inside that too.
    return [
        path
        for path in listed
        if not path.startswith(private_folder) and (step.cwd or os.path.isabs(path))
    ]
