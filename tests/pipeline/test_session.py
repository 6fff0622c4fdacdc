"""One session plans a table once, and builds its modules and kernel files together."""

import json
import os

import pytest
from engine_support import script
from table_support import BINARY, NO_TOOLKIT, answer, project

from gpubuild.backends.targets import Origin
from gpubuild.engine.resources import usable_cores
from gpubuild.environment import Environment
from gpubuild.model import Extension, Options, Project, Settings, Source
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import plan_project
from gpubuild.pipeline.execute import job_count
from support import ran

KERNEL_FILE = """
    [[tool.gpubuild.kernels]]
    output = "pk/k.ptx"
    sources = "k.cu"
    archs = "8.0"
"""


@pytest.fixture
def mixed(work):
    work.write("k.cu", 'extern "C" __global__ void fill(int* out) { *out = 1; }')
    return lambda keys="", more="": project(work, keys + KERNEL_FILE + more)


def test_the_report_covers_modules_and_kernel_files(work, mixed):
    report = mixed().build("build")
    assert ran(report, "link") and ran(report, "cicc")
    assert {source["path"] for source in report["sources"]} == {"csrc/module.c", "k.cu"}
    assert answer(work) == 42


def test_a_failed_kernel_file_fails_the_report_and_nothing_is_placed(work, mixed):
    mixed(more='entry-points = "absent"').gpubuild("build", "--report", "r.json", status=1)
    assert "no entry point absent" in json.loads((work.root / "r.json").read_text())["error"]
    assert not (work.root / BINARY).exists() and not (work.root / "pk/k.ptx").exists()


def test_a_table_build_probes_the_compiler_once(work, mixed):
    log = work.root / "commands"
    compiler = script(work.root / "logged-c++", f'echo "$*" >> {log}\nexec c++ "$@"')
    mixed('mode = "optional"').gpubuild("build", env={"CXX": compiler})
    assert sum("-dM" in line.split() for line in log.read_text().splitlines()) == 1
    assert len(json.loads((work.root / "build/compile_commands.json").read_text())) == 2


def test_an_optional_plan_that_fails_announces_nothing(work, mixed):
    report = mixed(more="optional = true").build("build", env=NO_TOOLKIT)
    chosen = [each["value"] for each in report["decisions"] if each["topic"] == "back end"]
    assert chosen == ["cpu"] and report["error"] is None
    assert not json.loads((work.root / "pk/k.ptx.json").read_text())["available"]


def test_a_wheel_for_this_cpu_gets_one_warning(work):
    report = project(work, 'simd = "native"').build("build", "--wheel", "dist")
    assert sum("Illegal instruction" in note for note in report["notes"]) == 1


def extension(work, source, binding="none", **settings):
    work.write(source, "")
    output = work.root / f"{source}.so"
    return Extension("m", output, (Source(source),), binding, settings=Settings(**settings))


def test_a_plan_says_what_was_chosen(work, toolkit):
    (plan,) = plan_project(Project(work.root, (extension(work, "k.cu", archs="8.6"),)), Options())
    assert (plan.backend, plan.toolkit.title) == ("cuda", toolkit.title)
    assert (plan.targets.codes, plan.targets.origin) == (("sm_86",), Origin.PROJECT)
    assert os.path.isfile(plan.compiler.program.path)


def test_a_plan_does_not_depend_on_what_else_is_planned(work):
    plain, other = extension(work, "a.cpp"), extension(work, "k.cu", "torch")
    (alone,) = plan_project(Project(work.root, (plain,)), Options())
    beside, after = plan_project(Project(work.root, (other, plain)), Options(arch="8.0"))
    assert after.context.installed == alone.context.installed != beside.context.installed
    assert beside.context.toolkit_headers and not after.context.toolkit_headers


def test_max_jobs_is_a_ceiling_and_the_flag_is_an_order(tmp_path):
    def jobs(max_jobs, **given):
        return job_count(read_options(Environment({"MAX_JOBS": max_jobs}, tmp_path), given))

    assert (jobs("1000"), jobs("1000", jobs=1000), jobs("1")) == (usable_cores(), 1000, 1)
