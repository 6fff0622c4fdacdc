import asyncio

import pytest

from gpubuild.engine import resources
from gpubuild.engine.scheduler import ALONE, Scheduler


def schedule(jobs, free_mb, steps):
    """For each (name, priority, memory), in the order of starting: its name and its company."""
    running, started = set(), []

    async def step(scheduler, name, priority, memory_mb):
        async with scheduler.slot(priority, memory_mb):
            started.append((name, set(running)))
            running.add(name)
            await asyncio.sleep(0.01)
            running.remove(name)

    async def main():
        scheduler = Scheduler(jobs, lambda: free_mb)
        await asyncio.wait_for(asyncio.gather(*(step(scheduler, *each) for each in steps)), 60)

    asyncio.run(main())
    return started


def test_the_longest_chain_starts_first():
    started = schedule(1, 1000, [("short", 1, 1), ("long", 9, 1), ("middle", 5, 1)])
    assert [name for name, _ in started] == ["long", "middle", "short"]


@pytest.mark.parametrize(
    ("jobs", "free_mb", "most"), [(3, 9999, 3), (8, 250, 2), (8, 50, 1), (8, 0, 1)]
)
def test_cores_and_memory_both_bound_the_running_steps(jobs, free_mb, most):
    started = schedule(jobs, free_mb, [(n, 0, 100) for n in range(10)])
    assert len(started) == 10
    assert max(len(company) + 1 for _, company in started) == most


def test_a_step_alone_has_no_company():
    started = schedule(4, 9999, [("a", 3, 1), ("alone", 2, ALONE), ("b", 1, 1), ("c", 1, 1)])
    assert dict(started)["alone"] == set()
    assert not any("alone" in company for _, company in started)


def test_a_failure_to_measure_memory_fails_the_waiting_steps_and_takes_no_slot():
    readings = [1000, OSError("no /proc")]

    def free_mb():
        if isinstance(reading := readings.pop(), OSError):
            raise reading
        return reading

    async def main():
        scheduler = Scheduler(1, free_mb)

        async def step():
            async with scheduler.slot(0, 1):
                return "ran"

        failed = await asyncio.gather(step(), step(), return_exceptions=True)
        return [*map(str, failed), await step()]

    assert asyncio.run(asyncio.wait_for(main(), 60)) == ["no /proc", "no /proc", "ran"]


def test_cancelled_steps_give_their_slots_back():
    async def main():
        scheduler = Scheduler(1, lambda: 1000)

        async def hold(seconds):
            async with scheduler.slot(0, 800):
                await asyncio.sleep(seconds)
            return "done"

        doomed = [asyncio.ensure_future(hold(600)) for _ in range(3)]
        await asyncio.sleep(0.02)
        for task in doomed:
            task.cancel()
        return await asyncio.wait_for(hold(0), 60)

    assert asyncio.run(main()) == "done"


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/job/step",
            {
                "job/memory.max": 100 << 20,
                "job/memory.current": 80 << 20,
                "job/memory.stat": f"inactive_file {10 << 20}\nanon 5",
                "job/cpu.max": "50000 100000",
                "job/step/memory.max": "max",
                "job/step/cpu.max": "max 100000",
            },
        ),
        (
            "4:memory:/job\n1:cpu,cpuacct:/job",
            {
                "memory/job/memory.limit_in_bytes": 100 << 20,
                "memory/job/memory.usage_in_bytes": 80 << 20,
                "memory/job/memory.stat": f"total_active_file {10 << 20}",
                "cpu,cpuacct/job/cpu.cfs_quota_us": 100000,
                "cpu,cpuacct/job/cpu.cfs_period_us": 100000,
            },
        ),
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_bind(work, monkeypatch, membership, files):
    for name, content in files.items():
        work.write(name, f"{content}\n")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", work.root)
    monkeypatch.setattr(resources, "_MEMBERSHIP", work.write("membership", membership))
    assert (resources.available_memory_mb(), resources.usable_cores()) == (30, 1)
