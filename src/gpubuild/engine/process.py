"""Runs a step's commands on this machine, never through a shell."""

from __future__ import annotations

import contextlib
import errno
import os
import signal
import sys
import tempfile
import threading
import time
from dataclasses import dataclass, replace
from pathlib import Path

from gpubuild.engine import children
from gpubuild.engine.messages import read_messages
from gpubuild.engine.slots import IN_STEP_VARIABLE
from gpubuild.engine.step import Step
from gpubuild.environment import Environment

_OUT_OF_MEMORY = ("Killed signal terminated program", "out of memory", "memory exhausted")
_NEGLIGIBLE_MB = 100
_FULL_DISK_BYTES = 64 << 10
_TIGHT_DISK_BYTES = 100 << 20


@dataclass(frozen=True)
class Outcome:
    """How a step's commands ended, and what they took."""

    status: int
    log: str
    seconds: float
    memory_mb: int

    @property
    def starved(self) -> bool:
        """Whether it was killed or ran out of memory, which is no fault of the source's."""
        killed = self.status in (-signal.SIGKILL, 128 + signal.SIGKILL)
        return killed or (self.status != 0 and any(sign in self.log for sign in _OUT_OF_MEMORY))


class Cancellation:
    """Lets one thread end the process that another is waiting for."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._pid: int | None = None
        self.requested = False

    def watch(self, pid: int | None) -> None:
        with self._guard:
            self._pid = pid
        if self.requested:
            self.cancel()

    def cancel(self) -> None:
        self.requested = True
        with self._guard:
            if self._pid is not None:
                _kill_tree(self._pid)


def _kill_tree(pid: int) -> None:
    import psutil

    with contextlib.suppress(psutil.Error):
        process = psutil.Process(pid)
        process.suspend()  # or it could start a child after we have listed them
        for child in process.children():
            _kill_tree(child.pid)
        process.kill()


def _variables(step: Step, folder: Path, environment: Environment) -> dict[str, str]:
    env = environment.for_child()
    env.pop("LC_ALL", None)
    # English messages can be diagnosed, and a second cache behind ours only costs time.
    env |= {"LC_MESSAGES": "C", "LANGUAGE": "C", "CCACHE_DISABLE": "1"}
    env[IN_STEP_VARIABLE] = "1"
    # Compilers spend a tenth of their time on page faults unless malloc asks for huge pages.
    env.setdefault("GLIBC_TUNABLES", "glibc.malloc.hugetlb=1")
    env["TMPDIR"] = str(folder) if step.cwd else "."
    # Debug information records $PWD, and the private folder's name is random.
    env["PWD"] = str(step.cwd or "/proc/self/cwd")
    for program in step.programs:
        env.update(program.env)
    return env | dict(step.env)


def _offer_to_oom_killer(pid: int) -> None:
    """A killed compiler runs again. The caller, which may be the largest process, cannot."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/oom_score_adj", "wb", 0) as score:
        score.write(b"1000")


def _peak_mb(reported: int) -> int:
    """0 if unknown: a child's figure starts at its parent's, and that may hold a model."""
    import resource

    megabytes = reported >> (20 if sys.platform == "darwin" else 10)
    inherited = reported <= resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return 0 if inherited and megabytes > _NEGLIGIBLE_MB else megabytes


def write_input(folder: Path, name: str, data: bytes) -> None:
    if "/" in name:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)


def run_locally(
    step: Step, folder: Path, cancellation: Cancellation, environment: Environment
) -> Outcome:
    """Run the commands. `folder` holds the inputs already, and gets the outputs."""
    start = time.monotonic()
    env, cwd = _variables(step, folder, environment), step.cwd or folder
    status = peak = 0
    with tempfile.TemporaryFile(dir=folder) as log:
        for argv in step.argvs(str(folder) if step.cwd else "."):
            try:
                with children.start(argv, cwd=cwd, env=env, stdout=log, stderr=log) as child:
                    _offer_to_oom_killer(child.process.pid)
                    cancellation.watch(child.process.pid)
                    ending = child.wait()
            except OSError as error:
                return Outcome(127, f"error: cannot run {argv[0]}: {error.strerror}", 0.0, 0)
            finally:
                cancellation.watch(None)
            status, peak = ending.status, max(peak, _peak_mb(ending.peak_memory))
            if status:
                break
        text = read_messages(log, failed=bool(status))
    return Outcome(status, text, time.monotonic() - start, peak)


def _no_room(folder: Path) -> OSError:
    return OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder))


def require_room(folder: Path, size: int = _FULL_DISK_BYTES) -> None:
    disk = os.statvfs(folder)
    free_blocks = disk.f_bavail if os.geteuid() else disk.f_bfree
    if disk.f_blocks and free_blocks * disk.f_frsize < size:
        raise _no_room(folder)


def collect_outputs(step: Step, folder: Path, outcome: Outcome) -> tuple[Outcome, dict[str, bytes]]:
    """The outputs of a step that succeeded, or an outcome that says how it did not."""
    # Not every tool notices a short write, and its truncated output must not reach a cache.
    # Some tools that do notice delete their output and say nothing.
    silent = outcome.status > 0 and not outcome.log
    require_room(folder.parent, _TIGHT_DISK_BYTES if silent else _FULL_DISK_BYTES)
    if outcome.status and os.strerror(errno.ENOSPC) in outcome.log:
        raise _no_room(folder.parent)
    missing = [name for name in step.outputs if not (folder / name).is_file()]
    if missing and not outcome.status:
        complaint = f"{outcome.log}error: {step.tool} wrote no {missing[0]}\n"
        outcome = replace(outcome, status=1, log=complaint)
    names = () if outcome.status else step.outputs
    return outcome, {name: (folder / name).read_bytes() for name in names}
