"""Kernels on demand under CMake, whose links the launcher can see."""

import os
import shutil

import pytest
from launcher_support import install_launcher
from on_demand_support import FIXTURES, SCALE, call, compiled, launches, ready, stand_in_runtime

from gpubuild.launcher.cmake_links import why_links_are_unseen

CMAKE_LISTS = """
cmake_minimum_required(VERSION 3.25)
project(small LANGUAGES CXX CUDA)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
add_subdirectory(inner)
add_library(small SHARED host.cpp other.cu)
target_link_libraries(small PRIVATE inner "{runtime}")
"""
OTHER = """
__global__ void other() {}
extern "C" int run_other(int) { return other<<<1, 1>>>(), 0; }
"""
HOST = 'extern "C" int run(int); extern "C" int run_inner(int n) { return run(n); }'


@pytest.fixture
def env(work, toolchain, toolkit):
    (runtime,) = (work.root / toolkit.library_dirs[0]).glob("libcudart.so.??")
    work.write("CMakeLists.txt", CMAKE_LISTS.format(runtime=runtime))
    work.write("inner/CMakeLists.txt", "add_library(inner STATIC kernels.cu)")
    shutil.copy(FIXTURES / "kernels.cu", work.root / "inner")
    work.write("host.cpp", HOST)
    work.write("other.cu", OTHER)
    return {
        "PATH": f"{toolchain('build-systems') / 'bin'}{os.pathsep}{install_launcher(work)}",
        "CUDACXX": toolkit.nvcc,
        "CUDAARCHS": "90",
        "CUDAFLAGS": "--extended-lambda",
        "LIBRARY_PATH": os.pathsep.join(toolkit.library_dirs),
    }


def build(work, env, generator="Ninja", status=0):
    commands = f"cmake -B build -G '{generator}' && cmake --build build"
    done = work.gpubuild("run", "--on-demand", "--", "sh", "-c", commands, env=env, status=status)
    return done.stdout + done.stderr


@pytest.mark.toolchains
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_objects_and_static_libraries_are_deferred(work, env, generator):
    assert "ordinary way" not in build(work, env, generator)
    assert "Linking" not in work.run("cmake", "--build", "build", env=env).stdout
    # The link still gets the run-time part when nobody asks for kernels on demand any more.
    work.write("host.cpp", HOST + "\n// edited\n")
    assert "Linking" in work.run("cmake", "--build", "build", env=env).stdout

    assert set(ready(work, "build/libsmall.so")["ready"].values()) == {0}
    one_gpu = stand_in_runtime(work.root)(90)
    first = call(work, "build/libsmall.so", "run_inner 1", "run_other", env=one_gpu)
    assert launches(first) == [(SCALE[1], 1), ("_Z5otherv", 2)]
    assert len(compiled(first)) == 2


@pytest.mark.toolchains
def test_a_link_without_the_launcher_means_an_ordinary_build(work, env):
    assert "not every link of this CMake build" in build(
        work, env | {"CMAKE_CXX_LINKER_LAUNCHER": ""}
    )
    assert ready(work, "build/libsmall.so") is None


@pytest.mark.toolchains
def test_a_call_that_the_runtime_part_would_miss_leaves_no_library(work, env):
    unknown = 'extern "C" void __cudaRegisterNovelty(); void f() { __cudaRegisterNovelty(); }'
    work.write("host.cpp", unknown)
    assert "as it calls __cudaRegisterNovelty" in build(work, env, status=1)
    assert not (work.root / "build/libsmall.so").exists()


@pytest.mark.parametrize(
    ("second_link", "is_seen"),
    [
        ("/bin/gpubuild-launcher c++ a.o -o tool", True),
        ("c++ a.o -o tool", False),
        ("ar qc libinner.a a.o\nranlib libinner.a", True),
    ],
)
def test_every_link_of_a_makefile_build_counts(work, second_link, is_seen):
    links = ["gpubuild-launcher c++ -shared -o ops.so a.o", second_link]
    scripts = [work.write(f"CMakeFiles/{n}.dir/link.txt", each) for n, each in enumerate(links)]
    folders = [*(each.parent for each in scripts), work.root / "CMakeFiles/install.dir"]
    work.write("CMakeFiles/TargetDirectories.txt", "\n".join(map(str, folders)))
    assert (why_links_are_unseen(work.root / "below") is None) == is_seen
