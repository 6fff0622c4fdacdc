"""Fixes for what is wrong with a command, a variable or the machine."""

import json
import os
import shutil
import sys

import pytest
from advice.doors import (
    ANSWER,
    Compile,
    Load,
    Script,
    Table,
    found,
    printed_fix,
    to_type,
)
from engine_support import tmpfs, with_mounts
from table_support import Venv, link_gpubuild
from tiny_torch import write_torch

from gpubuild.doctor import checkup
from gpubuild.environment import Environment
from support import GPUBUILD

follows, slow = pytest.mark.follows, pytest.mark.slow
KERNEL = f'extern "C" __global__ void fill(int* out) {{ *out = 1; }}\n{ANSWER}'

UNUSED = "namespace at { inline int unused() { return 6; } }"
# Stands in for a fault of the narrower's: it changes a constant when `unused` has been left out.
FAULTY_COMPILER = """\
    #!/bin/sh
    if [ -f unit.ii ] && ! grep -q 'return 6' unit.ii; then
      sed 's/return 42/return 7/' unit.ii > changed.ii && mv -f changed.ii unit.ii
    fi
    exec g++ "$@"
"""


def refused(work, *arguments, env=None):
    done = work.gpubuild(*arguments, env=env, status=None)
    assert done.returncode, "it was meant to fail"
    return printed_fix(done.stderr)


def case(claim, command, pattern, marks=()):
    return pytest.param(command.split(), pattern, marks=[claim, *marks], id=command)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        case(follows("as in --arch 9.0"), "k.cu --emit cubin --arch 8.0,9.0", r"(--arch [\d.]+)"),
        case(
            follows("add one with --arch {floor}"), "k.cu --min-arch 10.0", r"(--arch \d+)", [slow]
        ),
        case(follows("choose its back end"), "k.cu --backend cpu", r"(--backend \w+)", [slow]),
        case(follows("add --emit with one of"), "k.cu --entry-point fill", r"one of (\w+)"),
        case(follows("use --executor local or"), "a.cpp --executor ray", r"(--executor \w+)"),
        case(
            follows("check --scheduler"),
            "a.cpp --no-cache --executor dask --scheduler tls://127.0.0.1:1",
            r"with (--executor \w+)",
            [slow],
        ),
    ],
)
def test_the_flag_that_a_fix_names(work, inspect, arguments, pattern):
    work.write("k.cu", KERNEL)
    work.write("a.cpp", ANSWER)
    command, env = ("compile", "-o", "out", *arguments), {"TORCH_CUDA_ARCH_LIST": "7.5"}
    words = found(pattern, refused(work, *command, env=env))
    work.gpubuild(*command, *(words if len(words) > 1 else ["--emit", *words]), env=env)
    report = inspect("out")
    assert work.call("out") == 42 if report["kind"] == "library" else report["sass"] + report["ptx"]


@slow
def test_a_script_takes_the_back_end_from_a_variable(work):
    door = Script(work, {"k.cu": KERNEL}, env={"GPUBUILD_BACKEND": "cpu"})
    door.type(*found(r"or (GPUBUILD_\S+)", door.fix()))
    assert door.answer() == 42


@follows("leave out --backend, and unset")
def test_a_kernel_file_for_the_cpu(work, inspect):
    command = (
        "compile",
        work.write("k.cu", KERNEL),
        "-o",
        "k.ptx",
        "--emit",
        "ptx",
        "--arch",
        "7.5",
    )
    env = {"GPUBUILD_BACKEND": "cpu"}
    del env[found(r"unset (\w+)", refused(work, *command, env=env))[0]]
    work.gpubuild(*command, env=env)
    assert inspect("k.ptx")["ptx"] == ["75"]


@follows("write --options-file")
@slow
def test_a_response_file_for_nvcc(work):
    work.write("flags.txt", "-DVALUE=42")
    door = Compile(work, {"k.cu": ANSWER.replace("42", "VALUE")})
    door.added = ["--", "@flags.txt"]
    door.added = ["--", *found(r"write (.*)", door.fix())]
    assert door.answer() == 42


@follows("or set CXX to its path", "set CXX to g++ or clang++", "Install a newer one, and set CXX")
@pytest.mark.parametrize("compiler", ["absent-g++", "true", "./old-g++"])
def test_a_host_compiler_that_does_not_work(work, compiler):
    # It stands in for a compiler that knows no C++17, by asking g++ for a standard that it lacks.
    old = '#!/bin/sh\ncase "$*" in *-std=c++17*) exec g++ "$@" -std=c++99;; esac\nexec g++ "$@"\n'
    work.write("old-g++", old).chmod(0o755)
    door = Compile(work, {"a.cpp": ANSWER}, env={"CXX": compiler})
    door.env[found(r"set (\w+) to", door.fix())[0]] = shutil.which("g++")
    assert door.answer() == 42


@follows("is not position-independent")
def test_an_object_without_pic(work):
    work.write("b.c", "int value = 42; int* address(void) { return &value; }")
    source = 'extern "C" int* address();\nextern "C" int answer() { return *address(); }'
    work.run("cc", "-c", "b.c", "-fno-pic")
    door = Compile(work, {"a.cpp": source}, ["./b.o"])
    work.run("cc", "-c", "b.c", *to_type(door.fix()))
    assert door.answer() == 42


@follows("an object of nvcc's was compiled with")
@slow
def test_objects_of_nvccs_with_host_lto(work, toolkit):
    def compile_both(flags):
        for name in "bc":
            source = work.write(f"{name}.cu", f"__global__ void {name}() {{}}")
            work.run(toolkit.nvcc, "-c", source, "-Xcompiler", ",".join(flags))

    flags = ["-fPIC", "-flto"]
    compile_both(flags)
    door = Compile(work, {"k.cu": KERNEL}, ["./b.o", "./c.o"])
    flags.remove(*to_type(door.fix()))
    compile_both(flags)
    assert door.answer() == 42


@follows("the device link runs only for")
@slow
def test_a_relocatable_object_among_the_link_flags(work):
    work.write("b.cu", KERNEL)
    work.gpubuild("compile", "b.cu", "-o", "b.o", "--emit", "obj", "--rdc", "--arch", "7.5")
    door = Compile(work, {"a.cpp": ""})
    door.added = ["--link-flag", "b.o"]
    door.added = ["--", *to_type(door.fix())]
    door.type("empty.cu")
    door.libraries = ["./b.o"]
    assert door.answer() == 42


@follows("With --debug or -lineinfo")
@slow
def test_a_quote_in_a_path_with_line_information(work):
    door = Compile(work, {'a"b.cu': KERNEL})
    door.added = ["--", "-lineinfo"]
    assert "rename that file" in door.fix()
    door.sources = [(work.root / 'a"b.cu').rename(work.root / "ab.cu").name]
    assert door.answer() == 42


@follows("C++20 brought std::lerp")
@slow
def test_a_global_lerp(work):
    lerp = "#include <math.h>\nfloat lerp(float a, float b, float t) { return a + t * (b - a); }\n"
    door = Compile(work, {"a.cpp": lerp + ANSWER})
    door.added = ["--", "-std=c++20"]
    door.added += found(r"accepts (-std=\S+)", door.fix())
    assert door.answer() == 42


@follows("free some space, or set TMPDIR", "check for space and permissions")
@slow
@pytest.mark.parametrize("size", ["4k", "300k"])
def test_a_full_temporary_folder(work, size):
    # The first fills up under gpubuild itself, and the second under the compiler.
    work.write("a.cpp", f"#include <string>\n{ANSWER}")
    mounted = with_mounts(tmpfs(work.root / "small", size))
    command = (*mounted, *GPUBUILD, "compile", "a.cpp", "-o", "a.so", "--no-cache")
    fix = printed_fix(work.run(*command, env={"TMPDIR": work.root / "small"}, status=1).stderr)
    work.run(*command, env={found(r"([A-Z]{3,})", fix)[0]: work.root})
    assert work.call("a.so") == 42


@follows("build with --no-narrow")
@slow
@pytest.mark.parametrize("pattern", [r"(--no-narrow)", r"(GPUBUILD_\w+=1)"])
def test_code_that_narrowing_changed(work, pattern):
    write_torch(work, {"a.h": "namespace at { inline int a() { return 42; } }", "b.h": UNUSED})
    work.write("faulty-g++", FAULTY_COMPILER).chmod(0o755)
    source = '#include <torch/extension.h>\nextern "C" int answer() { return at::a(); }'
    path = os.pathsep.join(["site", os.environ.get("PYTHONPATH", "")])
    env = {"PYTHONPATH": path, "CXX": work.root / "faulty-g++", "TMPDIR": work.root}
    door = Compile(work, {"a.cpp": source}, env=env)
    door.added = ["--binding", "torch", "--verify"]
    door.type(*found(pattern, door.fix()))
    assert door.answer() == 42


@follows("make the same call once without")
@slow
def test_a_load_that_may_not_compile(work):
    door = Load(work, {"only_here.cpp": ANSWER}, env={"GPUBUILD_NO_JIT": "1"})
    (variable,) = found(r"without (\w+)", door.fix())
    door.env[variable] = None
    door.build()
    door.env[variable] = "1"
    assert door.answer() == 42


@follows("pass that name, or name the module")
@slow
def test_a_load_of_a_module_with_another_name(work):
    module = """
        #include <Python.h>
        #define JOIN(a, b) a##b
        #define INIT(name) JOIN(PyInit_, name)
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "m"};
        PyMODINIT_FUNC INIT(NAME)() { return PyModule_Create(&definition); }
    """
    work.write("a.cpp", module)
    call = "import gpubuild; print(gpubuild.load('m', 'a.cpp', binding=%r, macros='NAME=%s'))"
    said = work.run(sys.executable, "-c", call % ("pybind11", "other"), status=1).stderr
    (macro,) = found(r"or (\w+_NAME)$", printed_fix(said))
    assert "<module 'm'" in work.python(call % ("pybind11", macro))


@follows("install it first, or set GPUBUILD_PYTHON", "{install_first}\nor set GPUBUILD_PYTHON")
@pytest.mark.parametrize(
    ("kind", "binding"), [(Compile, "--binding torch"), (Table, 'binding = "torch"')]
)
def test_torch_in_another_python(work, kind, binding):
    bare = Venv(work.root / "venv")
    link_gpubuild(bare.site)
    door = kind(work, {"a.cpp": ANSWER}, python=bare.python)
    door.type(binding)
    door.env[found(r"set (\w+) to", door.fix())[0]] = sys.executable
    assert door.answer() == 42


@follows("pip install distributed for")
def test_dask_is_not_installed(work):
    bare = Venv(work.root / "venv")
    link_gpubuild(bare.site)
    door = Compile(work, {"a.cpp": ANSWER}, env={"GPUBUILD_EXECUTOR": "dask"}, python=bare.python)
    door.added = found(r"build with (.*)", door.fix())
    assert door.answer() == 42


@follows("rebuild with --arch {arch}")
@slow
def test_a_library_for_another_gpu(work, inspect, with_gpus):
    door = Compile(work, {"k.cu": KERNEL})
    door.build()
    (problem,) = inspect("m.so", with_gpus(86))["problems"]
    door.added = found(r"with (.*)", problem["fix"])
    assert door.answer() == 42 and inspect("m.so", with_gpus(86))["runs"]


@follows("set GPUBUILD_CACHE_DIR to another folder")
@slow
def test_a_cache_that_cannot_be_written(work):
    env = {"GPUBUILD_CACHE_DIR": work.write("file", "") / "cache", "GPUBUILD_BACKEND": "cpu"}
    (problem,) = json.loads(work.gpubuild("doctor", "--json", env=env, status=1).stdout)["problems"]
    env[found(r"set (\w+)", problem["fix"])[0]] = work.root / "cache"
    assert json.loads(work.gpubuild("doctor", "--json", env=env).stdout)["trial"]["loaded"]


@follows("gpubuild cache clear, or")
@slow
def test_a_cache_on_a_full_disk(work, monkeypatch):
    monkeypatch.setattr(checkup, "_LOW_DISK_BYTES", 2**62)
    monkeypatch.setenv("GPUBUILD_CACHE_DIR", str(work.root / "cache"))
    monkeypatch.setenv("GPUBUILD_BACKEND", "cpu")
    door = Compile(work, {"a.cpp": ANSWER})
    door.build()
    before = checkup.examine(Environment.current())
    work.gpubuild(*found(r"gpubuild ([^,]+)", before.problems[0].fix))
    assert checkup.examine(Environment.current()).cache["bytes"] < before.cache["bytes"]
    assert door.answer() == 42
