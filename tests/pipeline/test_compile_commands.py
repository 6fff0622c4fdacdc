import json
import sys

import pytest
from table_support import project

from gpubuild.backends.cuda.for_clangd import clang_command

SOURCE = """
    #include <cuda_fp16.h>
    #include "scale.h"
    static_assert(sizeof(TEXT) == sizeof("a, b") && FOR_HOST == 2 && __cplusplus > 201703, "");
    __global__ void scale(__half* x) { x[threadIdx.x] = __float2half(SCALE); __syncthreads(); }
    extern "C" int answer() { scale<<<1, 32>>>(nullptr); return 42; }
    """
FLAGS = ["-std=c++20", "-lineinfo", "--expt-relaxed-constexpr", "-Xcompiler", "-DFOR_HOST=2,-Wall"]
SCRIPT = f"""
    from setuptools import setup
    from gpubuild.torch import BuildExtension, CppExtension, CUDAExtension
    nvcc = {[*FLAGS, '-DTEXT="abcd"']!r}
    setup(name="p", packages=[], cmdclass={{"build_ext": BuildExtension}}, ext_modules=[
        CUDAExtension("k", ["k.cu"], include_dirs=["my include"], extra_compile_args={{"nvcc": nvcc, "cxx": []}}),
        CppExtension("m", ["m.cpp"], optional=True),
    ])
    """  # noqa: E501


def by_table(work, env):
    keys = f"""
        include-dirs = ["my include"]
        macros = ['TEXT="a, b"']
        [tool.gpubuild.extensions.cuda]
        sources = ["k.cu"]
        flags = {FLAGS}
        """
    project(work, keys).gpubuild("build", env=env)


def by_script(work, env):
    work.write("m.cpp", "int m;")
    work.write("setup.py", SCRIPT)
    work.run(sys.executable, "setup.py", "build_ext", "--inplace", env=env)


@pytest.fixture
def sources(work):
    work.write("my include/scale.h", "#define SCALE 3.f\n")
    return work.write("k.cu", SOURCE)


def test_only_what_clang_knows_is_carried_over(toolkit):
    nvcc = ["nvcc", "-ccbin", "g++", "-DA=1\\,2", "-Iinc", *FLAGS, "-arch=sm_80", "-c", "k.cu"]
    command = " ".join(clang_command(nvcc, toolkit))
    assert " -D A=1,2 -I inc -std=c++20 -D__CUDACC_RELAXED_CONSTEXPR__ -DFOR_HOST=2 " in command
    assert not any(word in command for word in ("ccbin", "lineinfo", "Xcompiler", "sm_80"))


@pytest.mark.slow
def test_the_drop_in_lists_every_extension_and_keeps_the_entries_of_others(work, sources):
    theirs = {"directory": str(work.root), "file": "cmake.c", "command": "cc -c cmake.c"}
    work.write("cmake.c", "")
    path = work.write("build/compile_commands.json", json.dumps([theirs, theirs | {"file": "x.c"}]))
    by_script(work, {"GPUBUILD_ARCH": "8.0"})
    kept, kernel, host = json.loads(path.read_text())
    assert kept == theirs and kernel["file"] == str(sources)
    work.run(*host["arguments"], "-fsyntax-only")


@pytest.mark.toolchains
@pytest.mark.parametrize(
    ("build", "cuda"), [(by_table, None), (by_script, None), (by_table, "cuda-12.9")]
)
def test_clangd_finds_the_one_mistake(work, sources, toolchain, build, cuda):
    build(work, {"GPUBUILD_ARCH": "8.0", "CUDA_HOME": cuda and toolchain(cuda)})
    sources.write_text(sources.read_text() + "__global__ void bad() { mistyped(); }\n")
    clangd = toolchain("clangd") / "bin/clangd"
    said = work.run(clangd, "--check=k.cu", "--check-locations=false", status=None).stderr
    (error,) = (line for line in said.splitlines() if line.startswith("E["))
    assert "undeclared identifier 'mistyped'" in error
