"""The longest chain starts first, and a step that can use more cores gets them."""

import asyncio
import contextlib

import pytest

from gpubuild.backends.cuda.effort import kernel_seconds
from gpubuild.engine import THREADS, Engine, Step, gather
from gpubuild.engine.cache.store import Store
from gpubuild.environment import Environment
from gpubuild.events import StepStarted


@pytest.fixture
def store():
    with Store.temporary() as made:
        yield made


def run(store, tmp_path, jobs, build):
    """What `build(engine)` gives, and the sources of its steps in the order of starting."""
    events = []
    # Other builds on this machine must not take the cores.
    environment = Environment.current().with_variables({"GPUBUILD_SLOT_DIR": str(tmp_path)})

    async def main():
        with contextlib.closing(
            Engine(environment, store, jobs, events.append, None, None, True)
        ) as engine:
            return await build(engine)

    result = asyncio.run(main())
    return result, [event.source for event in events if isinstance(event, StepStarted)]


def shell(tool, source, script, **more):
    return Step(tool, (("sh", "-c", script),), ("out",), source=source, memory_mb=2, **more)


def test_a_chain_that_took_long_starts_first_the_next_time(store, tmp_path):
    def build(edit):
        async def chain(engine, source, seconds, priority):
            first = shell("first", source, f"echo {edit} {source} > out", priority=priority)
            inputs = (await engine.run(first)).outputs
            await engine.run(shell("second", source, f"sleep {seconds}", inputs=inputs))

        return lambda engine: gather([chain(engine, "short", 0, 2), chain(engine, "long", 1, 1)])

    assert run(store, tmp_path, 1, build(0))[1][0] == "short"
    assert run(store, tmp_path, 1, build(1))[1][0] == "long"


def test_a_waiting_step_is_placed_by_its_estimate(store, tmp_path):
    steps = [
        shell("t", name, "cp in out", inputs={"in": store.put(name.encode())}, estimate=("in", len))
        for name in ("first", "a", "the longest name", "the middle")
    ]
    _, order = run(store, tmp_path, 1, lambda engine: gather(map(engine.run, steps)))
    assert order[:3] == ["the longest name", "the middle", "a"]


@pytest.mark.parametrize(
    ("jobs", "others", "cores"), [(1, 0, 1), (3, 0, 3), (3, 1, 2), (3, 5, 1), (16, 0, 4)]
)
def test_a_step_takes_only_idle_cores(store, tmp_path, jobs, others, cores):
    threaded = (("sh", "-c", f"echo {THREADS} > out"),)
    step = shell("t", "a", "echo 1 > out", threaded=threaded, priority=1)
    busy = [shell("t", "b", f"sleep 0.5; echo {n} > out") for n in range(others)]
    results, _ = run(store, tmp_path, jobs, lambda engine: gather(map(engine.run, [step, *busy])))
    assert int(store.read(results[0]["out"])) == cores


@pytest.mark.parametrize(("chain_of_others", "cores"), [(1, 3), (19, 1)])
def test_a_step_that_would_end_last_takes_cores_as_they_free(
    store, tmp_path, chain_of_others, cores
):
    threaded = (("sh", "-c", f"echo {THREADS} > out"),)
    step = shell("t", "a", "echo 1 > out", threaded=threaded, priority=20)
    busy = [shell("t", "b", f"echo {n} > out", priority=chain_of_others) for n in range(12)]
    results, _ = run(store, tmp_path, 3, lambda engine: gather(map(engine.run, [step, *busy])))
    assert int(store.read(results[0]["out"])) == cores


def test_a_carried_output_reaches_the_next_run(store, tmp_path):
    for word in ("a", "b"):
        step = shell("t", "s", f"echo {word} >> out", carried="out")
        result, _ = run(store, tmp_path, 1, lambda engine, step=step: engine.run(step))
    assert store.read(result["out"]) == b"a\nb\n"


def test_the_estimate_grows_with_launches_and_explicit_instantiations():
    kernel = b"__attribute__((global)) void k(int* x) {\n  if (x) { *x = 1; }\n}\n"
    launch, instance = b"k<<<1, 1>>>(x);\n", b"template void launcher<1>();\n"
    one = kernel_seconds(kernel + launch + b"extern template void f<1>();" * 9)
    assert one > kernel_seconds(launch) == 0
    assert kernel_seconds(kernel + launch * 3 + instance * 5) == pytest.approx(15 * one)
