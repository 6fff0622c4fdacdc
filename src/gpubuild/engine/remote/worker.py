"""What a Dask worker runs: one self-contained step, with its own copies of the step's programs."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from gpubuild.engine.process import Cancellation, collect_outputs, run_locally, write_input
from gpubuild.engine.remote.bundle import Bundle
from gpubuild.engine.step import Program, Step
from gpubuild.environment import Environment

# Finds this machine's program of the same identity. It is sent by name, so it must be importable.
Locate = Callable[[Program], Program | None]

_WATCH_SECONDS = 0.2


@dataclass(frozen=True)
class Reply:
    """What a worker sends back. It has neither outputs nor `lacking` if the step failed."""

    worker: str
    lacking: Program | None = None
    outputs: bytes | None = None  # a bundle, if the step succeeded
    memory_mb: int = 0


def run_step(step: Step, key: str, inputs: bytes, locate: Locate) -> Reply:
    from distributed import get_worker

    worker = get_worker()
    task = worker.get_current_task()
    own: dict[str | Program, str | Program] = {}
    for program in step.programs:
        if (found := locate(program)) is None:
            return Reply(worker.address, lacking=program)
        own[program] = found
    step = replace(step, commands=tuple(tuple(own.get(w, w) for w in c) for c in step.commands))
    cancellation, done = Cancellation(), threading.Event()

    def watch() -> None:
        # Dask marks a running task as cancelled, but leaves stopping it to the task.
        while not done.wait(_WATCH_SECONDS):
            state = getattr(worker.state.tasks.get(task), "state", "cancelled")
            if state == "cancelled" or worker.status.name in ("closing", "closed"):
                cancellation.cancel()

    with tempfile.TemporaryDirectory(prefix="gpubuild-") as name:
        folder = Path(name)
        for input_name, data in Bundle.unpack(key, inputs, tuple(step.inputs)).files.items():
            write_input(folder, input_name, data)
        threading.Thread(target=watch, daemon=True).start()
        try:
            outcome = run_locally(step, folder, cancellation, Environment.current())
            outcome, files = collect_outputs(step, folder, outcome)
        finally:
            done.set()
    outputs = None if outcome.status else Bundle(files, outcome.log, outcome.seconds).pack(key)
    return Reply(worker.address, outputs=outputs, memory_mb=outcome.memory_mb)
