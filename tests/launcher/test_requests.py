"""Which commands the launcher compiles itself, and which go straight to the compiler."""

import os
import shlex

import pytest

from gpubuild.environment import Environment
from gpubuild.launcher.packages import find_torch
from gpubuild.launcher.request import NotUnderstood, depfile_path, read_request


@pytest.fixture
def read(work):
    checks = ("CMakeFiles/CMakeScratch/TryCompile-x/a.c", "meson-private/t/a.c", "conftest.c")
    for name in ("a.c", "a.cpp", "a.cu", "a.h", "a.S", "b.cpp", "p.h", "p.h.gch", "o/x", *checks):
        work.write(name, "")
    work.write("flags.rsp", "-c a.cpp -o o/r.o")
    (work.root / "link.o").symlink_to("elsewhere.o")

    def run(command, **variables):
        return read_request(shlex.split(command), Environment(variables, work.root))

    return run


@pytest.mark.parametrize(
    ("command", "language", "output", "depfile"),
    [
        ("gcc -c a.c", "c", "a.o", None),
        ("g++ -c a.c -MD", "c++", "a.o", "a.d"),
        ("g++ -x c -c a.c", "c", "a.o", None),
        ("/opt/x86_64-conda-linux-gnu-cc -c a.cpp -MMD -o o/a.b.o", "c++", "o/a.b.o", "o/a.b.d"),
        ("clang++-19 @flags.rsp -MD -MF x.dep", "c++", "o/r.o", "x.dep"),
        ("nvcc -dc a.cu", "cu", "a.o", None),
        ("nvcc -x cu --options-file flags.rsp -MD", "cu", "o/r.o", "o/r.d"),
        ("nvcc -c a.cpp -forward-unknown-to-host-compiler -Wall", "c++", "a.o", None),
    ],
)
def test_a_compile_of_one_source_is_understood(read, command, language, output, depfile):
    request = read(command)
    assert (request.language, request.output, depfile_path(request)) == (language, output, depfile)


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        ("hipcc -c a.cpp", "not nvcc, gcc or clang"),
        ("ccache g++ -c a.cpp", "not nvcc, gcc or clang"),
        ("g++ a.cpp -o a", "not a compile of one source"),
        ("g++ -c a.cpp b.cpp", "not a compile of one source"),
        ("g++ -c -E a.cpp", "not a compile of one source"),
        ("nvcc -dlink a.o -o d.o", "not a compile of one source"),
        ("nvcc -ptx a.cu", "not a compile of one source"),
        ("g++ -c a.h", "not C, C++"),
        ("g++ -x c++-header -c a.cpp", "not C, C++"),
        ("gcc -c a.S", "not C, C++"),
        ("clang++ -c a.cu", "not C, C++"),
        ("g++ -c missing.cpp", "not a readable file"),
        ("g++ -x c++ -c -", "not a readable file"),
        ("gcc -c CMakeFiles/CMakeScratch/TryCompile-x/a.c", "check of the compiler"),
        ("gcc -c meson-private/t/a.c", "check of the compiler"),
        ("gcc -c conftest.c", "check of the compiler"),
        ("g++ -c a.cpp -o /dev/null", "not a plain file"),
        ("g++ -c a.cpp -o link.o", "not a plain file"),
        ("g++ -c a.cpp -o absent/a.o", "not a plain file"),
        ("g++ -c a.cpp -o absent/", "not a plain file"),
        ("g++ -c a.cpp -MD -MF -", "not a plain file"),
        ("g++ -c a.cpp -o a.cpp", "overwrite its source"),
        ("g++ -c a.cpp -include p.h", "precompiled header"),
        ("clang++ -c a.cpp -Xclang -include-pch -Xclang p.h.gch", "-include-pch"),
        ("g++ -c a.cpp --coverage", "--coverage"),
        ("g++ -c a.cpp -gsplit-dwarf", "-gsplit-dwarf"),
        ("g++ -c a.cpp -v", "flag -v"),
        ("g++ -c a.cpp -MF a.d", "flag -MF"),
        ("g++ -c a.cpp -Wp,-MD,a.d", "-Wp,-MD"),
        ("g++ -c a.cpp -Xpreprocessor -MD", "-MD"),
        ("g++ -c a.cpp -Wa,-adhln=a.lst", "-Wa,-adhln"),
        ("g++ -c a.cpp -fmodules-ts", "-fmodules-ts"),
        ("clang++ -c a.cpp -emit-llvm", "-emit-llvm"),
        ("clang++ -c a.cpp -fopenmp --offload-arch=sm_90", "--offload-arch"),
        ("clang -c a.c --driver-mode=g++", "--driver-mode"),
        ("nvcc -c a.cu --keep", "--keep"),
        ("nvcc -c a.cu -odir o", "-odir"),
        ("nvcc -c a.cu -Xcompiler -MD", "-MD"),
        ("nvcc -c a.cu '-DHOME=$HOME'", "nvcc's shell"),
    ],
)
def test_anything_else_goes_straight_to_the_compiler(read, command, reason):
    with pytest.raises(NotUnderstood) as refusal:
        read(command)
    assert reason in str(refusal.value)


def test_variables_are_part_of_the_command(read):
    variables = {"NVCC_PREPEND_FLAGS": "-DFIRST", "NVCC_APPEND_FLAGS": "-arch native"}
    request = read("nvcc -c a.cu -O2", **variables)
    assert request.command.flags == ("-DFIRST", "-O2", "-arch", "native") and request.asks_the_gpu
    assert not read("nvcc -c a.cu -Xcompiler=-march=native").asks_the_gpu
    with pytest.raises(NotUnderstood, match="DEPENDENCIES_OUTPUT"):
        read("gcc -c a.c", DEPENDENCIES_OUTPUT="a.d")


@pytest.mark.parametrize(
    ("mark", "is_shared"), [("version.py", False), ("build-version", False), ("bin/python", True)]
)
def test_torch_is_found_in_a_wheel_a_libtorch_and_a_prefix(work, mark, is_shared):
    work.write(f"t/{mark}", "")
    work.write("t/include/torch/extension.h", "")
    parts = {"MAJOR": 2, "MINOR": 7, "PATCH": 1}
    version = "".join(f"#define TORCH_VERSION_{name} {n}\n" for name, n in parts.items())
    work.write("t/include/torch/csrc/api/include/torch/version.h", version)
    include = work.root / "t/include"
    torch = find_torch([str(work.root), str(include)])
    assert (torch.version, torch.include_dirs) == ("2.7.1", (str(include),))
    assert torch.library_dir == os.path.join(work.root, "t/lib")
    assert include.is_relative_to(torch.root) != is_shared
    assert find_torch([str(work.root)]) is None
