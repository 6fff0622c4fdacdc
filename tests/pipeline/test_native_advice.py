"""The note on what `--arch native` would save."""

import re
from pathlib import Path

import pytest

from gpubuild.backends.hip import toolkit as rocm
from gpubuild.backends.plan import Plan, only_object
from gpubuild.backends.targets import Origin, Targets
from gpubuild.events import Note, StepFinished
from gpubuild.model import Extension, Source
from gpubuild.pipeline.native_advice import NativeAdvice
from support import ran

FLAGS = [f"-gencode=arch=compute_{number},code=sm_{number}" for number in (80, 90)]


@pytest.fixture
def build(work, kernel, with_gpus):
    def run(gpus, *options, flags=FLAGS):
        arguments = ("compile", kernel, "-o", "k.so", *options, "--", *flags)
        report = work.build(*arguments, env=with_gpus(*gpus))
        return report, [note for note in report["notes"] if "native" in note]

    return run


def test_it_gives_the_seconds_of_the_unneeded_steps_and_the_flag_builds(work, build, inspect):
    report, (note,) = build([86])
    unneeded = [step for step in ran(report) if step["arch"] in ("compute_90", "sm_90")]
    assert f"save {sum(step['seconds'] for step in unneeded):.1f} s of" in note
    assert note.endswith("the project's sm_90") and len(unneeded) == 3
    assert not build([86])[1], "nothing was compiled"
    assert not build([86], *re.match(r"(\S+) (\S+)", note).groups())[1]
    assert inspect("k.so")["sass"] == ["86"] and work.call("k.so") == 42


@pytest.mark.slow
@pytest.mark.parametrize("gpus", [[], [80, 90], [80, 86], [75]])
def test_there_is_none_where_native_saves_nothing_or_may_not_build(build, gpus):
    assert not build(gpus)[1]


@pytest.mark.slow
def test_targets_are_counted_where_one_step_compiles_them_all(work, build):
    work.write("empty.h", "")
    report, (note,) = build([90], flags=[*FLAGS, "-Xcompiler=-include,empty.h"])
    assert ran(report, "nvcc") and "save 1 of the 2 targets" in note and note.endswith("sm_80")


def test_amd_targets_are_counted(context, monkeypatch):
    monkeypatch.setattr(rocm, "visible_gpus", lambda environment: ["gfx90a"])
    plan = Plan(
        extension=Extension("m", Path("m.so"), (Source("k.hip"),)),
        context=context(),
        backend="hip",
        compiler=None,
        targets=Targets(("gfx90a:xnack+", "gfx942", "gfx1100"), Origin.PROJECT, "its archs"),
        units=(),
        combine=only_object,
    )
    events = []
    advice = NativeAdvice([plan], events.append)
    advice(StepFinished(0, "hip", "k.hip", None, "ran"))
    advice.give()
    saving = "--arch native would save 2 of the 3 targets"
    assert events[-1] == Note(f"{saving}: no visible GPU needs the project's gfx942 gfx1100")
