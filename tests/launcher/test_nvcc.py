"""The launcher in front of nvcc gives what nvcc gives."""

import os
import sys

import pytest
from elftools.elf.elffile import ELFFile
from launcher_support import EXPLAIN, launch, listed, sessions

from support import Workspace

SOURCE = """
#ifdef __CUDA_ARCH__
#include "device.h"
#endif
__global__ void fill(int* out) {
#ifdef __CUDA_ARCH__
  *out = VALUE;
#endif
}
const char* file = __FILE__;
extern "C" int answer() { return FROM_FLAGS; }
"""
LAUNCHER_WITH_LATE_CUDAFE = """
import asyncio, runpy
from gpubuild.engine import Engine

async def run_late(engine, step, run=Engine.run):
    await asyncio.sleep(2 if step.tool == "cudafe++" else 0)
    return await run(engine, step)

Engine.run = run_late
runpy.run_module("gpubuild.launcher", run_name="__main__")
"""


def sections(path, *names):
    with path.open("rb") as file:
        elf = ELFFile(file)
        return [elf.get_section_by_name(name).data() for name in names]


def loaded_answer(work, toolkit, *objects):
    folders = [f"-L{folder}" for folder in toolkit.library_dirs]
    work.run(toolkit.nvcc, "-shared", *folders, *objects, "-o", "k.so")
    return work.call("k.so")


def test_a_split_compile_equals_nvccs_and_follows_a_device_header(work, toolkit):
    source = work.write("k.cu", SOURCE)
    work.write("include/device.h", "#define VALUE 1\n")
    work.write("includes.rsp", "-Iinclude")
    flags = ("--options-file", "includes.rsp", "-arch=sm_80", "-O2", "-Xcompiler=-fPIC", "-MD")
    argv = (toolkit.nvcc, *flags, "-x", "cu", "-c", source, "-o", "k.o")
    env = {"NVCC_APPEND_FLAGS": "-DFROM_FLAGS=5"}
    compared = (work.root / "k.o", ".nv_fatbin", ".text", ".rodata.str1.8")
    work.run(*argv, env=env)
    expected, headers = sections(*compared), listed(work, "k.d")
    assert "cicc" in launch(work, *argv, env=env | EXPLAIN)
    assert sections(*compared) == expected
    assert listed(work, "k.d") >= headers and str(work.root / "include/device.h") in headers

    os.remove(work.root / "k.o")
    launch(work, *argv, env=env)
    assert sessions() == 1 and sections(*compared) == expected

    os.remove(work.root / "k.o")
    said = launch(work, *argv, env=env | {"GPUBUILD_ON_DEMAND": "1"})
    assert "k.cu is compiled in the ordinary way" in said
    assert sections(*compared) == expected

    work.write("include/device.h", "#define VALUE 2\n")
    said = launch(work, *argv, env=env | EXPLAIN)
    assert "cicc" in said and "cudafe++" not in said
    assert sections(*compared)[0] != expected[0]
    assert loaded_answer(work, toolkit, "k.o") == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "flags"),
    [
        ("int f() { return absent; }", ()),
        ('__global__ void k() { asm("absent;"); }', ()),
        ("", ("--absent",)),
        ("", ("-arch=sm_11",)),
        ("", ("-ccbin", "absent-g++")),
        ("void f(int absent) {}", ("-Xcompiler=-Wunused-parameter,-Werror",)),
    ],
)
def test_a_failure_has_nvccs_status_and_last_words(work, toolkit, code, flags):
    work.write("k.cu", code + "\n")
    plain = work.run(toolkit.nvcc, *flags, "-c", "k.cu", status=None)
    assert plain.returncode
    said = launch(work, toolkit.nvcc, *flags, "-c", "k.cu", status=plain.returncode)
    assert plain.stderr.splitlines()[-1] in said
    assert not (work.root / "k.o").exists()


@pytest.mark.slow
@pytest.mark.parametrize("host_code", ["", "int f() { return absent; }"])
def test_the_failure_is_nvccs_though_cicc_fails_first(work, toolkit, host_code):
    work.write("k.cu", f"#ifdef __CUDA_ARCH__\nint g = mistyped;\n#endif\n{host_code}\n")
    command = (toolkit.nvcc, "-c", "k.cu")
    plain = work.run(*command, status=None)
    ours = work.run(sys.executable, "-c", LAUNCHER_WITH_LATE_CUDAFE, *command, status=None)
    assert plain.returncode and (ours.returncode, ours.stderr) == (plain.returncode, plain.stderr)


@pytest.mark.slow
def test_relocatable_objects_of_one_name_link(work, toolkit):
    uses = "__device__ int other(); static __global__ void k(int* p) { *p = other(); }"
    work.write("one/k.cu", uses + 'extern "C" int answer() { k<<<1, 1>>>(0); return 6; }\n')
    work.write("two/k.cu", "__device__ int other() { return 1; }\n")
    work.write("two/host.cpp", "#ifdef __CUDACC__\n#error it is not CUDA\n#endif\n")
    for folder, source in (("one", "k.cu"), ("two", "k.cu"), ("two", "host.cpp")):
        launch(Workspace(work.root / folder), toolkit.nvcc, "-Xcompiler", "-fPIC", "-dc", source)
    assert sessions() == 3
    assert loaded_answer(work, toolkit, "one/k.o", "two/k.o", "two/host.o") == 6


@pytest.mark.toolchains
@pytest.mark.parametrize("release", ["cuda-12.9", "cuda-13.5"])
def test_other_releases_give_their_own_code(work, toolchain, release):
    nvcc = min(toolchain(release).glob("**/bin/nvcc"), key=lambda path: len(path.parts))
    work.write("k.cu", "__global__ void fill(int* out) { *out = 1; }\n")
    argv = (nvcc, "-ccbin", "g++", "-O2", "-arch=sm_80", "-c", "k.cu")
    work.run(*argv)
    expected = sections(work.root / "k.o", ".nv_fatbin", ".text")
    assert "cicc" in launch(work, *argv, env=EXPLAIN)
    assert sections(work.root / "k.o", ".nv_fatbin", ".text") == expected
