"""A lock saves work, and never holds a build for ever."""

import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import sys
import time

import pytest
from engine_support import Build, write_project

from gpubuild.engine.cache import locks

HOLDER = """
import os, sys
from gpubuild.engine.cache import locks
locks._HEARTBEAT_SECONDS = 0.02
with locks.locked(sys.argv[1], "cicc k.cu", lambda: False, print):
    if sys.argv[2] == "fork" and not os.fork():
        print("held", flush=True)
        sys.stdin.read()
        os._exit(0)
    if sys.argv[2] != "fork":
        print("held", flush=True)
    sys.stdin.read()
"""


@contextlib.contextmanager
def holder(path, mode=""):
    argv = [sys.executable, "-c", HOLDER, path, mode]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"held\n"
            yield process
        finally:
            process.kill()


def test_a_long_wait_says_for_whom_and_lasts_while_the_holder_lives(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_ANNOUNCE_SECONDS", 0)
    monkeypatch.setattr(locks, "_SILENCE_SECONDS", 2)
    path, told = str(tmp_path / "lock"), []
    with holder(path) as process:
        deadline = time.monotonic() + 3
        with locks.locked(path, "", lambda: time.monotonic() > deadline, told.append):
            pass
    assert told == [f"waiting for process {process.pid} on {os.uname().nodename} (cicc k.cu)"]


def test_a_holder_that_stops_answering_is_not_waited_for(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "_SILENCE_SECONDS", 0.2)
    path, told = str(tmp_path / "lock"), []
    with holder(path) as process:
        process.send_signal(signal.SIGSTOP)
        with locks.locked(path, "", lambda: False, told.append):
            assert f"process {process.pid} " in told[-1] and "going on without it" in told[-1]


def test_a_forked_child_does_not_keep_the_lock_of_its_killed_parent(tmp_path):
    path, told = str(tmp_path / "lock"), []
    with holder(path, "fork") as process:
        process.kill()
        process.wait()
        with locks.locked(path, "mine", lambda: False, told.append):
            assert told == [] and "(mine)" in (tmp_path / "lock").read_text()


def test_a_build_tells_of_its_wait(work, monkeypatch):
    def busy(descriptor, operation):
        raise BlockingIOError

    monkeypatch.setattr(fcntl, "flock", busy)
    monkeypatch.setattr(locks, "_SILENCE_SECONDS", 0)
    write_project(work)
    assert "another build has been silent" in Build(work).notes[0]
    assert work.call("out.so") == 11


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK])
def test_with_no_flock_what_a_killed_builder_left_is_no_obstacle(tmp_path, monkeypatch, code):
    def unsupported(descriptor, operation):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", unsupported)
    (tmp_path / "lock").write_text("process 1 on another-host (cicc k.cu)\n")
    told = []
    with locks.locked(str(tmp_path / "lock"), "", lambda: False, told.append):
        assert told == []
