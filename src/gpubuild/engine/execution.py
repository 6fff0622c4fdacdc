"""Running one step on this machine, and recording what it read and made. Runs in a thread."""

from __future__ import annotations

import os
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

from gpubuild.engine.cache.depfile import parse_depfile
from gpubuild.engine.cache.files import Files, any_touched_since, under
from gpubuild.engine.cache.lookup import Key, Reading, StepCache
from gpubuild.engine.cache.store import Store
from gpubuild.engine.process import Cancellation, Outcome, collect_outputs, run_locally, write_input
from gpubuild.engine.step import DEPFILE, Result, Step
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError


@dataclass(frozen=True)
class Execution:
    result: Result | None  # None if it failed
    outcome: Outcome | None = None  # None if another process ran it while we waited
    why: str = ""
    read: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LocalExecutor:
    store: Store
    files: Files
    cache: StepCache
    environment: Environment

    def execute(self, step: Step, key: Key, cancellation: Cancellation) -> Execution:
        with self.store.lock(key.digest, lambda: cancellation.requested):
            if result := self.cache.find(step, key):
                return Execution(result)
            why = self.cache.explain(step, key)
            with tempfile.TemporaryDirectory(prefix="gpubuild-") as name:
                folder = Path(name)
                for input_name, blob in step.inputs.items():
                    write_input(folder, input_name, self.store.read(blob))
                outcome, read, reading = self._run_settled(step, folder, cancellation)
                outcome, outputs = collect_outputs(step, folder, outcome)
            for path in filter(self.files.was_replaced, step.executables):
                # The key names the old release, so the result must not be kept.
                raise ToolchainError(f"{path} was replaced during the build", "build again")
            if outcome.status:
                return Execution(None, outcome, why)
            result = Result({n: self.store.put(data) for n, data in outputs.items()}, outcome.log)
            self.cache.note_peak(step, outcome.memory_mb)
            root = str(step.cwd or "")
            used = {under(root, path) for path in (*read, *step.reads)}
            if not self.files.changed(used):
                self.cache.save(step, key, result, reading)
            return Execution(result, outcome, why, read)

    def _run_settled(
        self, step: Step, folder: Path, cancellation: Cancellation
    ) -> tuple[Outcome, list[str], Reading | None]:
        """Run the step so that what is on record of each file is what the step saw.

        Which files matter is known only afterwards. If one is first seen then, and is newer than
        the step's start, the step runs again.
        """
        root = str(step.cwd or "")
        rivals: set[str] = set()
        while True:
            known = self.files.known()
            started_ns = time.time_ns()
            outcome = run_locally(step, folder, cancellation, self.environment)
            if outcome.status or step.search_dirs is None:
                return outcome, [], None
            listed = parse_depfile(os.fsdecode((folder / DEPFILE).read_bytes()))
            own = str(folder)
            read = [p for p in listed if not p.startswith(own) and (step.cwd or os.path.isabs(p))]
            reading = self.cache.survey(step, read)
            paths = {under(root, path) for path in read}
            if not any_touched_since((paths - known) | (reading.rivals - rivals), started_ns):
                return outcome, read, reading
            rivals |= reading.rivals
