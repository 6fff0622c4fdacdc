"""What `--on-demand` builds, what it leaves to the ordinary steps, and its front doors."""

import json
import os
import re
import shutil
import sys
from pathlib import Path

import pytest
from fake_driver import fake_driver
from on_demand_support import (
    FIXTURES,
    SCALE,
    build,
    call,
    caller,
    launches,
    module,
    ready,
    results,
)

from gpubuild.backends.cuda.on_demand.archive import Archive, pack
from gpubuild.backends.cuda.on_demand.runtime_calls import unknown_calls
from gpubuild.backends.cuda.toolkit import choose_toolkit, default_toolkit
from gpubuild.environment import Environment
from gpubuild.events import Note, StepFinished
from gpubuild.machine.machine import Machine
from gpubuild.model import Extension, Options, Project, Source
from gpubuild.pipeline.deferred_sources import read_descriptions
from gpubuild.pipeline.on_demand_advice import advise_on_demand
from gpubuild.pipeline.session import plan_project
from support import REPOSITORY, ran

pytestmark = pytest.mark.xdist_group("on demand")

SMALL = """
    #include "value.h"
    template <int N> __global__ void store(int* out) { *out = N + 0x1234500; }
    extern "C" int run(int) { return store<VALUE><<<1, 1>>>(nullptr), 0; }
"""
TABLE = """
    [build-system]
    requires = ["gpubuild"]
    build-backend = "gpubuild.buildapi"
    [project]
    name = "small-kernels"
    version = "1"
    [[tool.gpubuild.extensions]]
    name = "pkg._native"
    sources = ["small.cu"]
    binding = "none"
"""


@pytest.fixture
def small(work):
    work.write("small.cu", SMALL)
    work.write("value.h", "#define VALUE 1")
    return work


@pytest.fixture
def table(small):
    small.write("pyproject.toml", TABLE)
    small.write("pkg/__init__.py", "")
    return small


def holds_number(fatbin, number):
    return number.to_bytes(4, "little") in fatbin


def test_an_edit_is_never_served_by_the_old_kernel(small, pretend):
    def launched():
        ((name, _),) = launches(call(small, "small.so", "run", env=pretend(90)))
        return name, module(small, 1)

    report = build(small, "small.cu")
    assert not ran(report, "ptxas", "fatbinary") and report["notes"] == []
    assert holds_number(launched()[1], 0x1234501)
    assert not ran(build(small, "small.cu"))

    small.write("small.cu", SMALL.replace("0x12345", "0x76543"))
    assert not ran(build(small, "small.cu"), "cudafe++", "cicc", "compile")
    assert holds_number(launched()[1], 0x7654301)

    small.write("value.h", "#define VALUE 2")
    build(small, "small.cu")
    name, fatbin = launched()
    assert name == "_Z5storeILi2EEvPi" and holds_number(fatbin, 0x7654302)


def test_a_library_of_format_1_is_still_served(work):
    """The archive was written by hand, so that it holds no header of NVIDIA's."""
    stored = (FIXTURES / "format_1.archive").read_bytes()
    ((key, source),) = read_descriptions(Archive(stored)).items()
    assert source.cuda == (13, 0) and not os.path.exists(source.tools["cicc"].path)
    if default_toolkit(Environment.current()).version != source.cuda:
        pytest.skip("needs CUDA 13.0")
    kernel = "_Z5storeILi2EEvPi"
    request = [sys.executable, "-m", "gpubuild", "finish", "--first-use", "1", key, "sm_90", kernel]
    work.run("sh", "-c", '"$@" 3<"$0" 4>reply', FIXTURES / "format_1.archive", *request)
    greeting, _, record = (work.root / "reply").read_bytes().partition(b"\n")
    assert greeting == b"gpubuild" and record.startswith(b"GBK1")
    # Only the kernel that was asked for: its tag means what it meant.
    assert record[24:].startswith(f"{key} sm_90 {kernel}".encode() + b"\x50\xed\x55\xba")
    cache = Path(os.environ["GPUBUILD_CACHE_DIR"])
    assert (cache / f"v1/kernels/{key}/sm_90-185a2612").read_bytes() == record


@pytest.mark.parametrize(
    "name",
    [
        None,
        *(
            pytest.param(each, marks=pytest.mark.toolchains)
            for each in ("cuda-12.0", "cuda-12.9", "cuda-13.5/nvidia/cu13")
        ),
    ],
)
def test_each_call_of_the_toolkit_that_takes_a_kernel_has_a_wrapper(work, name):
    home = {"CUDA_HOME": str(REPOSITORY / ".toolchains" / name)} if name else {}
    with Machine.temporary(Environment.current().with_variables(home)) as machine:
        toolkit = choose_toolkit(machine, None, machine.host().program.path)
    header = toolkit.find_header("cuda_runtime_api.h").read_text("latin-1")
    calls = REPOSITORY / "src/gpubuild/backends/cuda/on_demand/runtime/calls.cpp"
    text = work.run("c++", "-E", *(f"-I{each}" for each in toolkit.include_dirs), calls).stdout
    declared = set(re.findall(r"\b(cuda\w+)\(", header))
    assert len(unknown_calls(declared, [], header)) > 25
    assert unknown_calls(declared, re.findall(r"__wrap_(\w+)", text), header) == []


def plan(work, options, emit="shared", flags=()):
    events = []
    source = Source("small.cu", flags)
    extension = Extension("small", work.root / "small.so", (source,), "none", emit)
    (planned,) = plan_project(Project(work.root, (extension,)), options, events.append)
    return planned, [event.text for event in events if isinstance(event, Note)]


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"flags": ("-rdc=true",)}, "relocatable device code"),
        ({"emit": "obj"}, "gpubuild does not link it"),
        ({"flags": ("-Xcompiler=-include", "-Xcompiler=value.h")}, "plain nvcc"),
    ],
)
def test_what_cannot_be_deferred_is_said(small, changes, reason):
    planned, notes = plan(small, Options(arch="9.0", on_demand=True), **changes)
    assert not planned.units[0].can_be_deferred
    assert any(
        note.startswith("kernels of small are compiled now") and reason in note for note in notes
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("addition", "reason"),
    [
        (
            'extern "C" void __cudaRegisterHostVar(); void novel() { __cudaRegisterHostVar(); }',
            "it calls __cudaRegisterHostVar",
        ),
        ("int __gpubuild_tag;", "without the kernels' bodies"),
    ],
)
def test_what_turns_out_not_to_be_deferrable_is_built_as_usual(small, pretend, addition, reason):
    small.write("small.cu", SMALL + addition)
    for steps_run in (True, False):
        report = build(small, "small.cu")
        assert any(reason in note for note in report["notes"])
        assert bool(ran(report)) == steps_run
    done = call(small, "small.so", "run", env=pretend(90))
    assert done.stdout.startswith("module 1") and len(launches(done)) == 1 and done.stderr == ""
    assert ready(small, "small.so") is None


@pytest.mark.slow
def test_an_error_in_host_code_is_the_ordinary_one(small):
    small.write("small.cu", SMALL + "int wrong() { return missing; }")
    said = small.gpubuild("compile", "small.cu", "--on-demand", "-o", "small.so", status=1).stderr
    assert '"missing" is undefined' in said and "compiled now" not in said


@pytest.mark.slow
def test_deferred_and_ordinary_sources_share_a_library(small, pretend):
    small.write("other.cu", "__global__ void other() {}\nvoid go() { other<<<1, 1>>>(); }")
    small.gpubuild("compile", "other.cu", "--arch", "9.0", "--emit", "obj", "-o", "other.o")
    build(small, "small.cu", "--link-flag", "other.o", flags=["-Werror=all-warnings"])
    done = call(small, "small.so", "_Z2gov", "run", env=pretend(90))
    assert launches(done) == [("_Z5otherv", 1), ("_Z5storeILi1EEvPi", 2)]


def test_with_no_arch_it_is_for_the_visible_gpus(table, tmp_path_factory):
    table.write(
        "pyproject.toml",
        TABLE + 'cuda.flags = ["-arch=sm_90a", "-gencode=arch=compute_80,code=sm_80"]',
    )
    env = fake_driver(tmp_path_factory.mktemp("driver"))(90) | {"TORCH_CUDA_ARCH_LIST": "7.5"}
    said = table.gpubuild("build", "--dry-run", "--on-demand", env=env).stdout
    assert set(re.findall(r"\bcode=((?:sm|compute)_\w+)", said)) == {"sm_90a", "compute_90a"}
    said = table.gpubuild("build", "--dry-run", "--on-demand", "--arch", "8.6", env=env).stdout
    assert set(re.findall(r"\bcode=((?:sm|compute)_\w+)", said)) == {"sm_86"}


def test_a_build_that_went_on_kernels_mentions_it(small):
    def notes(options, **seconds):
        steps = [
            StepFinished(0, tool, "small.cu", None, "ran", 0, s) for tool, s in seconds.items()
        ]
        said = []
        advise_on_demand([plan(small, options)[0]], steps, said.append)
        return [note.text for note in said]

    (note,) = notes(Options(arch="9.0"), cicc=50, ptxas=30, compile=20)
    assert "80%" in note and "--on-demand" in note
    assert not notes(Options(arch="9.0"), cicc=5, ptxas=3, compile=2)
    assert not notes(Options(arch="9.0"), cicc=80, compile=120)
    assert not notes(Options(arch="9.0", on_demand=True), cicc=80)


@pytest.mark.slow
@pytest.mark.follows("leave out --on-demand")
def test_a_wheel_to_ship_refuses_it(table):
    said = table.gpubuild(
        "build", "--wheel", "out", "--arch", "9.0", "--on-demand", status=2
    ).stderr
    assert "fix: leave out --on-demand" in said and not list(table.root.glob("out/*"))
    table.gpubuild("build", "--wheel", "out", "--arch", "9.0")
    assert list(table.root.glob("out/*.whl"))


def linked_toolkit(folder):
    """A toolkit that can be deleted. Its programs are copies, since nvcc's path is resolved."""
    root = default_toolkit(Environment.current()).root
    folder.mkdir()
    for part in root.iterdir():
        if part.name == "bin":
            shutil.copytree(part, folder / "bin")
        else:
            (folder / part.name).symlink_to(part)
    return folder


@pytest.mark.slow
@pytest.mark.follows("put the toolkit back")
def test_a_missing_toolkit_is_explained_and_another_copy_will_do(table, pretend, tmp_path_factory):
    home = linked_toolkit(tmp_path_factory.mktemp("toolkit") / "cuda")
    table.gpubuild("build", "--on-demand", "--arch", "9.0", env={"CUDA_HOME": home})
    importing = [sys.executable, "-c", "import pkg._native as m; m.library.run(0)"]
    assert "Warning" not in table.run(*importing, env=pretend()).stderr
    home.rename(home.with_name("gone"))
    said = table.run(*importing, env=pretend(90))
    assert "pkg._native compiles its kernels on demand with CUDA 13.0" in said.stderr
    assert "fix: put the toolkit back" in said.stderr and len(launches(said)) == 1

    table.gpubuild("finish", "pkg._native")
    assert table.run(*importing, env=pretend(90) | {"GPUBUILD_NO_JIT": "1"}).stderr == ""
    home.with_name("gone").rename(home)
    assert table.run(*importing, env=pretend(90)).stderr == ""


@pytest.mark.toolchains
def test_with_no_toolkit_of_its_release_a_launch_raises(work, pretend, tmp_path_factory):
    home = tmp_path_factory.mktemp("toolkit") / "cuda"
    shutil.copytree(REPOSITORY / ".toolchains/cuda-13.5/nvidia/cu13", home)
    build(work, "kernels.cu", env={"CUDA_HOME": home})
    preloaded = pretend(90) | {
        "LD_LIBRARY_PATH": default_toolkit(Environment.current()).library_dirs[0]
    }
    shutil.rmtree(home)
    done = call(work, "kernels.so", "run_and_catch 1", env=preloaded)
    assert results(done) == [-2] and "compiled on demand by CUDA 13.5" in done.stderr
    assert "fix: gpubuild toolkit install 13.5" in done.stderr
    found = json.loads(
        work.gpubuild(
            "inspect", "--json", "kernels.so", env={"LD_LIBRARY_PATH": preloaded["LD_LIBRARY_PATH"]}
        ).stdout
    )
    assert found["runs"] is False and "CUDA 13.5" in found["problems"][0]["cause"]


def test_finish_and_inspect_explain_what_they_cannot_use(work, kernels):
    assert "not a library" in work.gpubuild("finish", "no_such.module", status=2).stderr
    assert (
        "does not serve 7.5" in work.gpubuild("finish", kernels, "--arch", "7.5", status=2).stderr
    )
    data = (work.root / kernels).read_bytes()
    (work.root / kernels).write_bytes(
        data.replace(b"gpubuild kernels\0\1", b"gpubuild kernels\0\7")
    )
    for command in ("finish", "inspect"):
        assert "format 7, from a newer gpubuild" in work.gpubuild(command, kernels, status=2).stderr


@pytest.mark.slow
def test_finish_uses_a_cluster_and_a_shared_cache(work, kernels, pretend):
    shared = ["--remote-cache", work.root / "shared", "--arch", "8.0"]
    report = work.build("finish", kernels, "--executor", "dask", *shared)
    assert [bool(step["where"]) for step in ran(report, "cicc", "ptxas")] == [True, True]
    elsewhere = {"GPUBUILD_CACHE_DIR": work.root / "another"}
    assert not ran(work.build("finish", kernels, *shared, env=elsewhere))
    done = call(work, kernels, "run 1", env=pretend(80) | elsewhere | {"GPUBUILD_NO_JIT": "1"})
    assert launches(done) == [(SCALE[1], 1)]


@pytest.mark.slow
def test_an_installed_package_needs_neither_its_source_nor_gpubuild_beside_it(
    table, pretend, tmp_path_factory
):
    venv = tmp_path_factory.mktemp("venv")
    table.run(sys.executable, "-m", "venv", venv)
    python = venv / "bin/python"
    table.gpubuild("install", "--on-demand", "--arch", "9.0", "--python", python, ".")
    for name in ("small.cu", "value.h"):
        (table.root / name).unlink()
    shutil.rmtree(table.root / "pkg")
    table.gpubuild("cache", "clear")
    bare = pretend(90) | {"PATH": "/usr/bin:/bin"}
    done = table.run(python, "-c", "import pkg._native as m; m.library.run(0)", env=bare)
    assert len(launches(done)) == 1 and "compiling store<1>" in done.stderr
    table.write("pkg/__init__.py", "")  # with the egg-info, as a source tree has them
    for name in ("small-kernels", "pkg", "pkg._native"):
        assert "ready for sm_90" in table.gpubuild("finish", name, env={"VIRTUAL_ENV": venv}).stderr


@pytest.mark.slow
def test_a_jit_module_is_narrowed_and_a_kernel_can_fall_back(work, pretend):
    work.write(
        "op.cu",
        """
        #include <ATen/ATen.h>
        template <class T> __global__ void halve(T* out) { *out = at::Half(0.5f); }
        extern "C" int run(int) { return halve<float><<<1, 1>>>(nullptr), 0; }
        """,
    )
    code = """
        import gpubuild
        print(gpubuild.load("op", "op.cu", on_demand=True, arch="9.0", report="report.json")._name)
    """
    library = Path(work.python(code))
    assert json.loads((work.root / "report.json").read_text())["sources"][0]["narrowed"]
    archive = Archive.inside(library.read_bytes())
    ((key, source),) = read_descriptions(archive).items()
    narrowed, as_written = source.passes["compute_90"].texts
    assert len(archive.read(narrowed)) < len(archive.read(as_written))
    assert len(launches(work.run(*caller(library, "run"), env=pretend(90)))) == 1

    # No real source is known on which narrowing fails, so the narrow text is spoiled.
    files = {name: archive.read(name) for name in archive.files} | {narrowed: b"not C++"}
    (work.root / "spoiled.so").write_bytes(pack(files))
    work.gpubuild("cache", "clear")
    assert "are ready" in work.gpubuild("finish", "spoiled.so").stderr
    assert list(Path(os.environ["GPUBUILD_CACHE_DIR"]).glob(f"v1/kernels/{key}/sm_90-all"))
