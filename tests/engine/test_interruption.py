import json
import os
import random
import signal
import subprocess
import time
from collections import Counter

import psutil
import pytest
from engine_support import (
    ENDLESS,
    SOURCES,
    Build,
    descendants,
    is_alive,
    wait_for,
    write_kernel,
    write_project,
)

from gpubuild.report.console import describe
from support import GPUBUILD, ran


def start(work, *arguments):
    return subprocess.Popen(
        [*GPUBUILD, "compile", *arguments, "-o", "out.so"],
        cwd=work.root,
        env={**os.environ, "TMPDIR": str(work.root)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finished_steps(lines, steps):
    """How often each of `steps` was announced. A killed build leaves no report to say so."""
    names = set(map(describe, steps))
    return Counter(name for name in names for line in lines if line.startswith(f"  {name} ran "))


@pytest.mark.parametrize(
    ("sources", "moments"),
    [
        pytest.param(SOURCES, 15, id="c++, briefly"),
        pytest.param(SOURCES, 50, id="c++", marks=pytest.mark.slow),
        pytest.param((*SOURCES, "kernel.cu"), 50, id="cuda", marks=pytest.mark.slow),
    ],
)
def test_sigkill_at_random_moments(work, monkeypatch, sources, moments):
    write_project(work)
    write_kernel(work)
    undisturbed = Build(work, sources, arch="9.0")
    chance, kills, reused = random.Random(6), 0, 0
    for trial in range(200):
        monkeypatch.setenv("GPUBUILD_CACHE_DIR", str(work.root / f"cache{trial}"))
        (work.root / "out.so").write_bytes(b"previous")
        with start(work, *sources, "-I", "include", "--arch", "9.0", "--explain") as build:
            # Moments are counted from a step's end, so that they cover the build under any load.
            lines, steps = [build.stderr.readline()], chance.randrange(len(undisturbed.ran) + 1)
            while lines[-1] and finished_steps(lines, undisturbed.ran).total() < steps:
                lines.append(build.stderr.readline())
            time.sleep(chance.uniform(0, chance.choice([0.003, 0.03])))
            (os.killpg if trial % 2 else os.kill)(build.pid, signal.SIGKILL)
            lines += build.stderr.readlines()
        assert (work.root / "out.so").read_bytes() in (b"previous", undisturbed.bytes)
        again = Build(work, sources, arch="9.0")
        assert again.bytes == undisturbed.bytes
        assert finished_steps(lines, undisturbed.ran) <= Counter(
            describe(s) for s in again.steps if s.cached
        )
        reused += finished_steps(lines, undisturbed.ran).total()
        kills += build.returncode == -signal.SIGKILL
        if kills == moments:
            break
    assert kills == moments and reused > moments


@pytest.mark.parametrize(
    ("send", "number", "executor"),
    [
        (os.killpg, signal.SIGINT, "local"),
        (os.kill, signal.SIGINT, "local"),
        (os.kill, signal.SIGTERM, "local"),
        (os.kill, signal.SIGINT, "dask"),
    ],
    ids=["ctrl-c", "sigint", "sigterm", "dask"],
)
def test_an_interrupt_ends_every_child_within_2_s(work, send, number, executor):
    for name in "abc":
        work.write(f"{name}.cpp", f"int {name};\n{ENDLESS}")
    # A shell starts background jobs with SIGINT ignored, and children would inherit that.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    build = start(work, "a.cpp", "b.cpp", "c.cpp", "-j", "2", "--executor", executor)
    signal.signal(signal.SIGINT, previous)
    try:
        wait_for(lambda: len(descendants(build, "as")) == 2)
        children = psutil.Process(build.pid).children(recursive=True)
        send(build.pid, number)
        wait_for(lambda: not any(map(is_alive, children)), seconds=2)
        said = build.communicate(timeout=60)[1]
        with pytest.raises(ProcessLookupError):
            wait_for(lambda: os.killpg(build.pid, 0), seconds=10)
    except BaseException:
        os.killpg(build.pid, signal.SIGKILL)
        raise
    assert build.returncode == 130
    assert "interrupted" in said and "Traceback" not in said
    assert sorted(path.name for path in work.root.iterdir()) == ["a.cpp", "b.cpp", "c.cpp"]


def test_builds_at_once_share_the_work(work):
    write_project(work)
    reports = [work.root / f"report{index}.json" for index in range(4)]
    builds = [start(work, *SOURCES, "-I", "include", "--report", path) for path in reports]
    for build in builds:
        build.communicate()
    assert [build.returncode for build in builds] == [0] * 4
    compiles = [step for path in reports for step in ran(json.loads(path.read_text()), "compile")]
    assert sorted(step["source"] for step in compiles) == sorted(SOURCES)
    assert work.call("out.so") == 11
