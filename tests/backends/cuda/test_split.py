"""nvcc's steps run one by one, against real toolkits."""

import io
import re
import shutil
import struct

import pytest
from elftools.elf.elffile import ELFFile

from gpubuild.backends.cuda.toolkit import choose_toolkit
from gpubuild.environment import Environment
from gpubuild.machine.machine import Machine
from support import REPOSITORY, Workspace, ran

SOURCE = """
    #include "value.cuh"
    namespace {
    __constant__ int offset = 100;
    __global__ void hidden(int* out) { *out = offset + VALUE; }
    }
    static __device__ int counter = 20;
    template <class T> static __global__ void add(T* out) { *out += counter; }

    extern "C" int NAME_on_host() { return 7; }
    extern "C" int NAME() {
      int *out = nullptr, result = -1, start = 30;
      if (cudaMalloc(&out, sizeof(int)) != cudaSuccess) return -1;
      cudaMemcpyToSymbol(counter, &start, sizeof(int));
      hidden<<<1, 1>>>(out);
      add<<<1, 1>>>(out);
      cudaMemcpy(&result, out, sizeof(int), cudaMemcpyDeviceToHost);
      return result;
    }
"""
HEAVY = ("cudafe++", "cicc", "ptxas", "compile")
BUILD = ("compile", "k.cu", "-o", "k.so")


@pytest.fixture(
    params=[
        None,
        pytest.param("cuda-12.9", marks=pytest.mark.toolchains),
        pytest.param("cuda-13.5/nvidia/cu13", marks=pytest.mark.toolchains),
    ]
)
def nvcc(request, monkeypatch):
    if request.param:
        monkeypatch.setenv("CUDA_HOME", str((REPOSITORY / ".toolchains" / request.param).resolve()))
    return default_nvcc()


def default_nvcc():
    with Machine.temporary(Environment.current()) as machine:
        return choose_toolkit(machine, None, machine.host().program.path).nvcc


def with_an_unknown_step(project):
    """The variables that choose an nvcc whose dry run lists a tool that gpubuild does not know."""
    script = f"""\
        #!/bin/sh
        [ "$1" = --dryrun ] && echo '#$ newtool --shiny' >&2
        exec "{default_nvcc()}" "$@"
    """
    project.write("nvcc", script).chmod(0o755)
    return {"CUDACXX": project.root / "nvcc"}


@pytest.fixture
def project(work):
    work.write("k.cu", SOURCE.replace("NAME", "answer"))
    work.write("value.cuh", "#define VALUE 1")
    return work


def device_code(path):
    """The machine code of each kernel and the PTX, with the module id taken out of the names."""
    with path.open("rb") as file:
        fatbin = ELFFile(file).get_section_by_name(".nv_fatbin").data()
    found, position, end = [], 16, 16 + struct.unpack_from("<Q", fatbin, 8)[0]
    while position < end:
        kind, header, size = struct.unpack_from("<H2xIQ", fatbin, position)
        image = fatbin[position + header : position + header + size]
        position += header + size
        if kind == 1:
            found.append(re.sub(rb"[0-9]+_(GLOBAL__N_|INTERNAL)_\w+", b"ID", image.rstrip(b"\0")))
        else:
            sections = ELFFile(io.BytesIO(image)).iter_sections()
            found.append(sorted(s.data() for s in sections if s.name.startswith(".text.")))
    return found


@pytest.mark.parametrize("flags", [[], ["--use_fast_math", "-Xptxas", "-O1", "-maxrregcount=24"]])
def test_the_device_code_is_nvccs(project, nvcc, flags):
    targets = ["-gencode=arch=compute_80,code=[sm_80,sm_86]", "-arch=sm_90a"]
    flags = [*flags, *targets, "-no-compress"]
    report = project.build(*BUILD, "--", *flags)
    assert len(ran(report, "cicc")) == 3 and not ran(report, "nvcc")
    project.run(nvcc, "-c", "k.cu", "-O3", "-o", "theirs.o", *flags)
    ours, theirs = (device_code(project.root / name) for name in ("k.so", "theirs.o"))
    assert len(ours) == 5 and ours == theirs
    assert project.call("k.so", "answer_on_host") == 7


def test_an_added_arch_a_kernel_edit_and_a_copy_redo_only_what_they_must(project, nvcc, tmp_path):
    project.build(*BUILD, "--arch", "8.0;9.0")
    added = project.build(*BUILD, "--arch", "8.0;8.6;9.0;10.0")
    assert {s["arch"].split("_")[1] for s in ran(added, "cicc", "ptxas")} == {"86", "100"}
    project.build(*BUILD, "--arch", "8.0")
    before = (project.root / "k.so").read_bytes()
    project.write("value.cuh", "#define VALUE 2")
    edited = project.build(*BUILD, "--arch", "8.0")
    assert ran(edited, "ptxas") and not ran(edited, "compile")
    assert (project.root / "k.so").read_bytes() != before
    copy = Workspace(tmp_path / "another folder")
    for name in ("k.cu", "value.cuh"):
        shutil.copy(project.root / name, copy.root)
    assert not ran(copy.build("compile", copy.root / "k.cu", "-o", "k.so", "--arch", "8.0"))
    assert (copy.root / "k.so").read_bytes() == (project.root / "k.so").read_bytes()


@pytest.mark.parametrize(
    "more", [["--debug"], ["--rdc"], pytest.param(["--", "-lineinfo"], marks=pytest.mark.slow)]
)
def test_two_uncached_builds_give_the_same_bytes(project, nvcc, more):
    built = []
    for _ in range(2):
        project.gpubuild(*BUILD, "--arch", "8.0", "--no-cache", *more)
        built.append((project.root / "k.so").read_bytes())
    assert built[0] == built[1]
    assert project.call("k.so", "answer_on_host") == 7


def test_no_path_or_macro_runs_as_a_command(tmp_path, nvcc, monkeypatch):
    monkeypatch.setenv("MARK", str(tmp_path / "ran"))
    text = "$(touch $MARK) `touch $MARK`, é\\\\n"
    work = Workspace(tmp_path / "$(touch $MARK)")
    work.write("`touch $MARK`, 'i'/h.cuh", "__global__ void k() {}")
    source = "$(touch $MARK).cu"
    work.write(source, '#include "h.cuh"\nextern "C" int answer() { return sizeof(TEXT) + B; }')
    arguments = ("compile", source, "-o", "k.so", "--arch", "8.0", "-I", "`touch $MARK`, 'i'")
    raw = ("--", "-Xcompiler", "'-DUNUSED=$(touch $MARK)'", "-DA=1,B=1000")
    work.gpubuild(*arguments, "-D", f'TEXT="{text}"', *raw)
    assert work.call("k.so") == 1000 + len(text.encode())
    refused = work.gpubuild(*arguments, "--", "--keep", status=2)
    assert "shell command" in refused.stderr
    refused = work.gpubuild(*arguments, "--", "-Xptxas", "$(touch $MARK)", status=2)
    assert "shell command" in refused.stderr
    # A macro may hold such text, and that must not excuse the same text in another option.
    twice = ("--", "-DC=$(touch $MARK)", "-Xptxas", "C=$(touch $MARK)")
    assert "shell command" in work.gpubuild(*arguments, *twice, status=2).stderr
    assert not (tmp_path / "ran").exists()


def test_nvccs_flag_variables_are_folded_in(work):
    work.write("k.cu", 'extern "C" int answer() { return A * 10 + B; }')
    for value in (1, 2):
        env = {"NVCC_PREPEND_FLAGS": "-DA=4", "NVCC_APPEND_FLAGS": f"-DB={value} --threads 2"}
        assert not ran(work.build(*BUILD, "--arch", "8.0", env=env), "nvcc")
        assert work.call("k.so") == 40 + value


def test_an_unknown_step_means_plain_nvcc(project):
    env = with_an_unknown_step(project)
    report = project.build(*BUILD, "--arch", "8.0", env=env)
    assert ran(report, "nvcc") and not ran(report, *HEAVY)
    assert any("newtool" in note for note in report["notes"])
    assert project.call("k.so", "answer_on_host") == 7
    assert not ran(project.build(*BUILD, "--arch", "8.0", env=env))
    project.write("value.cuh", "#define VALUE 2")
    assert ran(project.build(*BUILD, "--arch", "8.0", env=env), "nvcc")


def test_objects_link_into_a_users_own_library(project):
    project.gpubuild("compile", "k.cu", "--emit", "obj", "-o", "k.o", "--arch", "8.0")
    assert len(device_code(project.root / "k.o")) == 1
    project.gpubuild(
        "compile", project.write("e.cu", ""), "-o", "k.so", "--arch", "8.0", "-l", "./k.o"
    )
    assert project.call("k.so", "answer_on_host") == 7


@pytest.mark.gpu
@pytest.mark.parametrize(
    "more",
    [[], ["--rdc"], ["--debug"], ["--arch", "7.5+PTX"], ["--", "--use_fast_math", "-lineinfo"]],
)
def test_files_of_one_name_keep_their_own_hidden_kernels_and_variables(work, nvcc, more):
    for folder, value in (("a", 1), ("b", 2)):
        work.write(f"{folder}/k.cu", SOURCE.replace("NAME", folder))
        work.write(f"{folder}/value.cuh", f"#define VALUE {value}")
    work.gpubuild("compile", "a/k.cu", "b/k.cu", "-o", "k.so", *more)
    assert (work.call("k.so", "a"), work.call("k.so", "b")) == (131, 132)
    work.write("b/value.cuh", "#define VALUE 5")
    work.gpubuild("compile", "a/k.cu", "b/k.cu", "-o", "k.so", *more)
    assert (work.call("k.so", "a"), work.call("k.so", "b")) == (131, 135)


@pytest.mark.gpu
def test_kernels_run_after_plain_nvcc(project):
    assert ran(project.build(*BUILD, env=with_an_unknown_step(project)), "nvcc")
    assert project.call("k.so") == 131


@pytest.mark.gpu
def test_kernels_run_from_an_object_in_a_users_own_library(project):
    project.gpubuild("compile", "k.cu", "--emit", "obj", "-o", "k.o")
    project.gpubuild("compile", project.write("e.cu", ""), "-o", "k.so", "-l", "./k.o")
    assert project.call("k.so") == 131
