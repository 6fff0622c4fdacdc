"""Many heavy sources and little memory."""

import os
import resource
import sys
from pathlib import Path

import pytest
from engine_support import Build, script, wait_for, write_project

from gpubuild.engine import scheduler
from gpubuild.errors import BuildError
from support import GPUBUILD, ran

# A few lines that the assembler expands to 500 MB, so no estimate from the text can foresee it.
HEAVY = r"""
asm(".rept 500000\n.if 0\n{filler}\n.endif\n.endr");
extern "C" int part{number}() {{ return {number}; }}
"""
TORCH_BUILD = """
import sys
from torch.utils.cpp_extension import load
load("heavy", sys.argv[1:], build_directory="by-torch", is_python_module=False)
"""


def compiler(folder, action):
    """Runs the shell text `action` before compiling the text of a.cpp."""
    hook = f'case " $* " in *" -c "*) if grep -qs "int a() {{" unit.ii; then {action}; fi;; esac'
    return str(script(folder / "c++", f'{hook}\nexec c++ "$@"'))


def test_a_killed_step_runs_again_alone(work, monkeypatch):
    write_project(work)
    once = f"mkdir {work.root}/killed 2>/dev/null && kill -KILL $$"
    monkeypatch.setenv("CXX", compiler(work.root / "bin", once))
    build = Build(work, jobs=4)
    assert "a.cpp ran out of memory or was killed" in build.notes[0]
    (rerun,) = (step for step in build.ran if (step.tool, step.source) == ("compile", "a.cpp"))
    for other in (step for step in build.ran if step is not rerun):
        first, second = sorted((rerun, other), key=lambda step: step.started)
        assert first.started + first.seconds <= second.started
    assert work.call("out.so") == 11


def test_a_step_that_is_killed_even_alone(work, monkeypatch):
    write_project(work)
    monkeypatch.setenv("CXX", compiler(work.root / "bin", "kill -KILL $$"))
    with pytest.raises(BuildError, match=r"(?s)a\.cpp.*memory"):
        Build(work)


def test_a_measured_peak_replaces_a_low_estimate(work, monkeypatch):
    asked, slot = [], scheduler.Scheduler.slot
    monkeypatch.setattr(scheduler.Scheduler, "slot", lambda *a: asked.append(a[2]) or slot(*a))
    megabytes = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10) + 700
    hog = f"{sys.executable} -Sc 'bytes(range(256)) * {megabytes << 12}'"
    monkeypatch.setenv("CXX", compiler(work.root / "bin", hog))
    for value in (1, 2):
        asked.clear()
        work.write("a.cpp", f"int a() {{ return {value}; }}\n")
        Build(work, ["a.cpp"])
        assert (max(asked) >= megabytes) == (value == 2)


class Cgroup:
    """A new cgroup below our own, so that every limit on us still holds."""

    def __init__(self):
        self.path = None
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, own = line.split(":", 2)
            parent = Path("/sys/fs/cgroup", controllers, own.lstrip("/"))
            usable = any((parent / n).exists() for n in ("memory.max", "memory.limit_in_bytes"))
            if usable and os.access(parent, os.W_OK):
                self.path = parent / f"gpubuild-test-{os.getpid()}"
        if self.path is None:
            pytest.skip("needs a memory cgroup that can be divided")
        self.path.mkdir()
        self.enter = ("sh", "-c", 'echo $$ > "$0" && exec "$@"', self.path / "cgroup.procs")

    def limit(self, megabytes):
        size = megabytes << 20
        v1 = {"memory.limit_in_bytes": size, "memory.memsw.limit_in_bytes": size}
        settings = v1 | {"memory.max": size, "memory.swap.max": 0}
        present = [name for name in settings if (self.path / name).exists()]
        if not present:
            pytest.skip("the memory controller is not delegated")
        for name in present:
            (self.path / name).write_text(str(settings[name]))

    def kills(self):
        files = (self.path / name for name in ("memory.events", "memory.oom_control"))
        words = next(path for path in files if path.exists()).read_text().split()
        return int(words[words.index("oom_kill") + 1])

    def drain(self):
        wait_for(lambda: not (self.path / "cgroup.procs").read_text())

    def close(self):
        self.drain()
        self.path.rmdir()


@pytest.fixture
def cgroup():
    group = Cgroup()
    yield group
    group.close()


@pytest.mark.slow
def test_two_steps_worth_of_memory_fails_torch_and_not_us(work, cgroup):
    sources = [
        work.write(f"{n}.cpp", HEAVY.format(number=n, filler="x" * 1000)).name for n in range(8)
    ]
    alone = work.build("compile", sources[0], "-o", "one.so", "--no-cache")
    peak = ran(alone, "compile")[0]["memory_mb"]
    assert peak > 400
    cgroup.limit(peak * 5 // 2)  # half a step is for the build's own process

    (work.root / "by-torch").mkdir()
    by_torch = (*cgroup.enter, sys.executable, "-c", TORCH_BUILD, *sources)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    failed = work.run(*by_torch, env={"MAX_JOBS": 8, "PATH": path}, status=None)
    assert failed.returncode != 0 and cgroup.kills() > 0, failed.stderr
    cgroup.drain()

    work.run(*cgroup.enter, *GPUBUILD, "compile", *sources, "-o", "out.so", "-j", "8")
    assert work.call("out.so", "part7") == 7


@pytest.mark.slow
def test_ninja_with_sixteen_jobs_finishes_in_two_steps_worth_of_memory(work, cgroup):
    for n in range(16):
        work.write(f"{n}.cpp", HEAVY.format(number=n, filler="x" * 1000))
    rules = "rule cxx\n  command = $launcher c++ -fPIC -c $in -o $out\n"
    rules += "".join(f"build {n}.o: cxx {n}.cpp\n" for n in range(16))
    work.write("plain.ninja", rules)
    work.write("build.ninja", f"launcher = {sys.executable} -m gpubuild.launcher\n{rules}")
    alone = work.build("compile", "0.cpp", "-o", "one.so", "--no-cache")
    cgroup.limit(2 * ran(alone, "compile")[0]["memory_mb"])

    failed = work.run(*cgroup.enter, "ninja", "-j", "16", "-f", "plain.ninja", status=None)
    assert failed.returncode != 0 and cgroup.kills() > 0, failed.stdout
    cgroup.drain()

    # As on a machine with 16 cores, where only the memory holds the steps back.
    work.run(*cgroup.enter, "ninja", "-j", "16", env={"GPUBUILD_JOBS": 16})
    work.run("c++", "-shared", *(f"{n}.o" for n in range(16)), "-o", "out.so")
    assert work.call("out.so", "part15") == 15
