"""Starts a program and learns how it ended, in a process that may do anything with its children.

A server often ignores SIGCHLD, or has a handler that collects every child. The exit status is then
lost, and `subprocess` takes a failure for a success. The signal is not ours to change, so in such a
process the program runs below a go-between, which writes the status to a file.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubuild.engine.forks import on_fork
from gpubuild.engine.scratch import scratch_folder

_GO_BETWEEN = """
import os, signal, sys
signal.signal(signal.SIGCHLD, signal.SIG_DFL)
_, record, *argv = sys.argv
try:
    ignored_by_python = signal.SIGPIPE, signal.SIGXFSZ
    pid = os.posix_spawnp(argv[0], argv, os.environ, setsigdef=ignored_by_python)
    _, status, usage = os.wait4(pid, 0)
    numbers = 0, os.waitstatus_to_exitcode(status), usage.ru_maxrss
except OSError as error:
    numbers = error.errno, 0, 0
with open(record, "w") as file:
    print(*numbers, file=file)
"""

# While a program starts, this process holds the writing ends of its pipes. A child that another
# thread forked just then would keep them open, and we would wait for as long as it lived.
_starting = threading.RLock()
on_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release
)


@dataclass(frozen=True)
class Ending:
    status: int  # negative for a signal
    peak_memory: int = 0  # as `ru_maxrss`, or 0 if unknown


@dataclass(frozen=True)
class Child:
    """A running program."""

    process: subprocess.Popen[Any]
    _record: Path | None = None

    def wait(self) -> Ending:
        """Wait for the program to end. Raises `OSError` if it turns out not to have started."""
        process = self.process
        if self._record:
            process.wait()
            numbers = self._record.read_text().split()
            if not numbers:
                return Ending(-signal.SIGKILL)  # the go-between itself was killed
            error, status, peak_memory = map(int, numbers)
            if error:
                raise OSError(error, os.strerror(error))
            return Ending(status, peak_memory)
        if process.returncode is not None:
            return Ending(process.returncode)
        _, raw_status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(raw_status)
        return Ending(process.returncode, usage.ru_maxrss)


def _statuses_may_be_lost() -> bool:
    import ctypes

    # `signal.getsignal` does not see what a C library has set.
    return bool(ctypes.pythonapi.PyOS_getsig(signal.SIGCHLD) != signal.SIG_DFL)


@contextlib.contextmanager
def start(argv: Sequence[str], **options: Any) -> Iterator[Child]:
    """Start a program with no input and with these options of `Popen`. An error kills it."""
    with contextlib.ExitStack() as stack:
        record = None
        if _statuses_may_be_lost():
            record = stack.enter_context(scratch_folder()) / "ending"
            record.touch()
            argv = [sys.executable, "-ISBc", _GO_BETWEEN, str(record), *argv]
        with _starting:
            process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, **options)
        with process:
            try:
                yield Child(process, record)
            except (Exception, KeyboardInterrupt):
                process.kill()
                raise
