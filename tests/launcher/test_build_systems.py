"""The launcher under CMake, Meson and scikit-build-core. `make test-launcher` installs them."""

import os
import shutil
import sys

import pytest
from launcher_support import EXPLAIN, install_launcher, sessions

from support import REPOSITORY, Workspace

pytestmark = pytest.mark.toolchains

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.25)
project(small LANGUAGES CXX CUDA)
add_library(small SHARED host.cpp kernel.cu)
target_include_directories(small PRIVATE "the headers")
"""
MESON_BUILD = """
project('small', 'cpp')
shared_library('small', 'host.cpp', include_directories: 'the headers')
"""


@pytest.fixture
def env(work, toolchain, toolkit):
    return {
        "PATH": f"{toolchain('build-systems') / 'bin'}{os.pathsep}{install_launcher(work)}",
        "CUDACXX": toolkit.nvcc,
        "CUDAARCHS": "90",
        "LIBRARY_PATH": os.pathsep.join(toolkit.library_dirs),
    }


def require_rebuilds(work, env, build, sources, factor):
    """Each build compiles the sources through the launcher after an edit, and otherwise nothing."""
    for value in (1, 2):
        work.write("the headers/value.h", f"#define VALUE {value}\n")
        for _ in ("edited", "unchanged"):
            work.run(*build, env=env)
            assert sessions() == value * sources
        assert work.call("build/libsmall.so") == factor * value


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_cmake(work, env, generator):
    work.write("CMakeLists.txt", CMAKE_LISTS)
    work.write("host.cpp", '#include "value.h"\nint host() { return VALUE; }\n')
    answer = 'int host(); extern "C" int answer() { return 10 * VALUE + host(); }'
    work.write("kernel.cu", f'#include "value.h"\n__global__ void k() {{}}\n{answer}\n')
    env |= {f"CMAKE_{each}_COMPILER_LAUNCHER": "gpubuild-launcher" for each in ("CXX", "CUDA")}
    work.run("cmake", "-B", "build", "-G", generator, env=env)
    require_rebuilds(work, env, ("cmake", "--build", "build"), sources=2, factor=11)


def test_meson(work, env):
    work.write("meson.build", MESON_BUILD)
    work.write("host.cpp", '#include "value.h"\nextern "C" int answer() { return VALUE; }\n')
    work.write("the headers/value.h", "")
    work.run("meson", "setup", "build", env=env | {"CXX": "gpubuild-launcher g++"})
    require_rebuilds(work, env, ("ninja", "-C", "build"), sources=1, factor=1)


def test_the_scikit_build_core_example(work, env, toolchain):
    example = Workspace(shutil.copytree(REPOSITORY / "examples/cmake_saxpy", work.root / "example"))
    folders = [toolchain("scikit-build-core"), *filter(None, [os.environ.get("PYTHONPATH")])]
    env |= {"PYTHONPATH": os.pathsep.join(map(str, folders)), **EXPLAIN}
    options = ("--no-build-isolation", "--no-deps", "--no-index", "--target", work.root / "site")
    done = example.run(sys.executable, "-m", "pip", "install", "-v", *options, ".", env=env)
    assert (done.stdout + done.stderr).count("(narrowed: ") == 2
    tests = (sys.executable, "-m", "pytest", example.root / "tests")
    assert " passed" in work.run(*tests, env={"PYTHONPATH": work.root / "site"}).stdout
