"""The limit that all the builds on a machine share."""

import asyncio
import contextlib
import errno
import fcntl
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from engine_support import COMPILE, Build, script, wait_for, write_project

from gpubuild.engine import resources, slots
from gpubuild.engine.scheduler import ALONE
from gpubuild.engine.slots import MachineSlots
from gpubuild.engine.waiting import within
from gpubuild.environment import Environment
from support import GPUBUILD

HOLDER = """
import asyncio
from gpubuild.engine import slots
from gpubuild.environment import Environment
slots._HEARTBEAT_SECONDS = 0.02
async def main():
    async with slots.MachineSlots(Environment.current(), 1).slot(1):
        print("holding", flush=True)
        await asyncio.sleep(600)
asyncio.run(main())
"""


def build(cores=1, jobs=None, free_mb=9999, **variables):
    environment = Environment.current().with_variables(variables)
    return MachineSlots(environment, jobs or cores, lambda: cores, lambda: free_mb)


def tickets():
    return list(Path(os.environ[slots.FOLDER_VARIABLE]).glob("*/*"))


def company(steps):
    """Run a step for each (build, memory). For each, in the order of starting: who else ran."""
    running, started = set(), {}

    async def step(number, owner, memory_mb):
        async with owner.slot(memory_mb):
            started[number] = set(running)
            running.add(number)
            await asyncio.sleep(0.03)
            running.remove(number)

    async def main():
        await within(60, asyncio.gather(*(step(n, *each) for n, each in enumerate(steps))))

    asyncio.run(main())
    return started


def most_at_once(steps):
    return 1 + max(map(len, company(steps).values()))


def gets_a_slot(owner, seconds):
    async def take():
        async with owner.slot(1):
            return True

    with contextlib.suppress(asyncio.TimeoutError):
        return asyncio.run(within(seconds, take()))
    return False


@pytest.fixture
def holder():
    """Another process, which has the only slot of a machine with one core."""
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        yield process
        process.kill()


@pytest.fixture
def one_core():
    """The words that run a command on a machine with one core."""
    return ("taskset", "-c", str(min(os.sched_getaffinity(0))))


@pytest.mark.parametrize(
    ("settings", "most"),
    [
        ({"cores": 3}, 3),
        ({"cores": 8, "free_mb": 250}, 2),
        ({"cores": 8, "free_mb": 0}, 1),
        ({"cores": 2, "jobs": 5}, 5),
        ({"cores": 2, "jobs": 5, "free_mb": 350}, 3),
        ({"cores": 4, "jobs": 1}, 4),
        ({"cores": 4, "jobs": 2, slots.COMMAND_VARIABLE: "one install"}, 2),
    ],
)
def test_builds_share_the_cores_and_the_memory(settings, most):
    assert most_at_once([(build(**settings), 100) for _ in range(6)]) == most
    assert not tickets()


def test_memory_that_running_steps_hold_is_not_counted_twice():
    first, later = build(cores=4, free_mb=1000), build(cores=4, free_mb=500)
    assert most_at_once([(first, 500), (later, 400)]) == 2


def test_a_step_alone_has_the_machine_and_is_not_overtaken():
    started = company([(build(cores=4), memory_mb) for memory_mb in (1, ALONE, 1, 1)])
    assert list(started)[:2] == [0, 1]
    assert not started[1] and not any(1 in others for others in started.values())


def test_a_command_with_few_jobs_leaves_the_other_cores_free():
    narrow = [(build(cores=2, jobs=1, **{slots.COMMAND_VARIABLE: "-j1"}), 1) for _ in range(3)]
    assert company([*narrow, (build(cores=2), 1)])[3] == {0}


def test_builds_on_other_cores_do_not_compete(monkeypatch):
    places = iter([([0], []), ([1], [])])
    monkeypatch.setattr(resources, "confinement", lambda: next(places))
    assert most_at_once([(build(), 1), (build(), 1)]) == 2


def test_a_killed_process_frees_its_slot(holder, monkeypatch):
    monkeypatch.setattr(slots, "_SILENCE_SECONDS", 600)
    assert not gets_a_slot(build(), 0.1)
    assert len(tickets()) == 1, "a cancelled step gives its ticket back"
    holder.kill()
    assert gets_a_slot(build(), 60)
    assert not tickets()


def test_a_suspended_process_is_passed_over_until_it_goes_on(holder, monkeypatch):
    monkeypatch.setattr(slots, "_SILENCE_SECONDS", 0.3)
    holder.send_signal(signal.SIGSTOP)
    assert gets_a_slot(build(), 60)
    holder.send_signal(signal.SIGCONT)
    wait_for(lambda: not gets_a_slot(build(), 0.1))


def test_there_is_no_limit_without_locks(monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    assert most_at_once([(build(), 1), (build(), 1)]) == 2
    assert not tickets()


def test_there_is_no_limit_without_a_private_folder(work):
    unusable = {slots.FOLDER_VARIABLE: str(work.write("a file", ""))}
    assert most_at_once([(build(**unusable), 1) for _ in range(2)]) == 2
    assert most_at_once([(build(), 1) for _ in range(2)]) == 1
    (folder,) = Path(os.environ[slots.FOLDER_VARIABLE]).iterdir()
    (folder / "not-a-ticket").touch()
    assert most_at_once([(build(), 1) for _ in range(2)]) == 1
    folder.chmod(0o777)
    assert most_at_once([(build(), 1) for _ in range(2)]) == 2


def test_a_build_with_nothing_to_do_touches_no_slot(work):
    write_project(work)
    Build(work, ["a.cpp"])
    (folder,) = Path(os.environ[slots.FOLDER_VARIABLE]).iterdir()
    folder.rmdir()
    assert not Build(work, ["a.cpp"]).ran
    assert not folder.exists()


def test_threads_and_processes_take_turns(work, monkeypatch, one_core):
    write_project(work)
    busy, clash = work.root / "busy", work.root / "clash"
    watched = f'mkdir {busy} || touch {clash}; c++ "$@"; status=$?; rmdir {busy}; exit $status'
    text = f'[ -n "${slots.IN_STEP_VARIABLE}" ] || exec c++ "$@"\n{watched}'
    monkeypatch.setenv("CXX", str(script(work.root / "bin/c++", text)))

    def in_thread(output):
        os.sched_setaffinity(0, {int(one_core[-1])})  # of this thread, and those that it starts
        Build(work, output=output, no_cache=True)

    with ThreadPoolExecutor() as pool:
        other = pool.submit(work.run, *one_core, *GPUBUILD, *COMPILE, "--no-cache")
        wait_for(lambda: tickets() or other.done())
        list(pool.map(in_thread, ["one.so", "two.so"]))
        other.result()
    assert not clash.exists()
    assert work.call("out.so") == work.call("two.so") == 11


@pytest.mark.parametrize("prefix", ["", f"env -u {slots.IN_STEP_VARIABLE}"])
def test_a_build_inside_a_step_does_not_wait_for_that_step(work, one_core, prefix):
    write_project(work)
    inner = f"CXX=c++ {prefix} {' '.join(GPUBUILD)} compile b.cpp -I include -o inner.so"
    once = f'[ -n "${slots.IN_STEP_VARIABLE}" ] && cd {work.root} && mkdir fired 2>/dev/null'
    compiler = script(work.root / "bin/c++", f'({once} && {inner} --no-cache)\nexec c++ "$@"')
    work.run("timeout", "120", *one_core, *GPUBUILD, *COMPILE, env={"CXX": compiler})
    assert (work.root / "inner.so").exists()


def test_waiting_for_another_builds_step_takes_no_slot(work, monkeypatch):
    write_project(work)
    gate = f"touch {work.root}/begun; until [ -e {work.root}/go ]; do sleep 0.02; done"
    hook = f'case " $* " in *" -c "*) if grep -qs "int a() {{" unit.ii; then {gate}; fi;; esac'
    monkeypatch.setenv("CXX", str(script(work.root / "bin/c++", f'{hook}\nexec c++ "$@"')))
    drawn, draw = [], MachineSlots._draw
    with ThreadPoolExecutor() as pool:
        try:
            builds = [pool.submit(Build, work, ["a.cpp"], jobs=2)]
            wait_for(lambda: (work.root / "begun").exists() and len(tickets()) == 1)
            monkeypatch.setattr(MachineSlots, "_draw", lambda *a: (draw(*a), drawn.append(1))[0])
            builds.append(pool.submit(Build, work, ["a.cpp"], jobs=2))
            wait_for(lambda: drawn and len(tickets()) == 1, 30)
        finally:
            work.write("go", "")
    assert builds[0].result().bytes == builds[1].result().bytes
