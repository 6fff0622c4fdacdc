"""Fixes that `gpubuild inspect` and `gpubuild doctor` give."""

import json
import sys

import pytest
from advice.doors import ANSWER, Compile, found
from table_support import SUFFIX, Venv, project

follows, slow = pytest.mark.follows, pytest.mark.slow
WAITS = """
#include <condition_variable>
void pause(std::condition_variable& c, std::unique_lock<std::mutex>& l) { c.wait(l); }
"""


@pytest.fixture
def fix_for(inspect):
    def only_fix(path, env=None):
        (problem,) = inspect(path, env)["problems"]
        return problem["fix"]

    return only_fix


def library(work, name, code, *flags):
    source = work.write(f"{name}.cpp", code)
    work.run("c++", "-shared", "-fPIC", source, "-o", name, *flags)


def answer_of(work, env=None, python=sys.executable):
    code = "import ctypes; print(ctypes.CDLL('./m.so').answer())"
    return int(work.run(python, "-c", code, env=env).stdout)


@follows("rebuild it here: gpubuild install PACKAGE")
@slow
@pytest.mark.parametrize("command", [r"gpubuild (install \w+)", r"gpubuild (build \S+) in its"])
def test_a_module_for_another_python(work, inspect, fix_for, command):
    target = Venv(work.root / ".venv", "pip", "setuptools")
    env = {"VIRTUAL_ENV": work.root / ".venv", "PIP_NO_INDEX": 1}
    library(project(work), "old/_C.cpython-37m-x86_64-linux-gnu.so", ANSWER)
    words = found(command, fix_for("old/_C.cpython-37m-x86_64-linux-gnu.so"))
    work.gpubuild(*("." if word == "PACKAGE" else word for word in words), env=env)
    place = target.site if "install" in words else work.root
    (rebuilt,) = place.glob(f"pk/*{SUFFIX}")
    use = f"import sys; sys.path.insert(0, {str(place)!r}); import pk._C; print(pk._C.answer)"
    assert inspect(rebuilt)["loads"] and work.run(target.python, "-Ic", use).stdout == "42\n"


@pytest.fixture
def needs_a_library(work):
    """m.so needs libpart.so, which is in lib. The one in stubs answers wrongly."""
    library(work, "lib/libpart.so", "int part() { return 42; }")
    library(work, "stubs/libpart.so", "int part() { return 0; }")
    code = "int part();\n" + ANSWER.replace("42", "part()")
    library(work, "m.so", code, "-Lstubs", "-lpart")


@follows("install it, or add its folder to LD_LIBRARY_PATH")
def test_a_library_that_is_not_found(work, inspect, fix_for, needs_a_library):
    env = {found(r"add its folder to (\w+)", fix_for("m.so"))[0]: work.root / "lib"}
    assert inspect("m.so", env)["loads"] and answer_of(work, env) == 42


@follows("take that folder out of LD_LIBRARY_PATH")
def test_a_stub_that_would_be_loaded(work, inspect, fix_for, needs_a_library):
    env = {"LD_LIBRARY_PATH": f"{work.root}/stubs:{work.root}/lib"}
    (variable,) = found(r"take that folder out of (\w+)", fix_for("m.so", env))
    env[variable] = env[variable].replace(f"{work.root}/stubs:", "")
    assert inspect("m.so", env)["loads"] and answer_of(work, env) == 42


@follows("'libstdcxx-ng>=13' libstdcxx, or ")
@pytest.mark.toolchains
def test_condas_old_libstdcxx(work, inspect):
    conda = ("-qy", "-p", work.root / "conda")
    work.run("micromamba", "create", *conda, "-c", "conda-forge", "python=3.11", "libstdcxx-ng<12")
    python = work.root / "conda/bin/python"
    library(work, "m.so", WAITS + ANSWER)
    env = {"GPUBUILD_PYTHON": python}
    fix = inspect("m.so", env)["problems"][0]["fix"]
    work.run("micromamba", "install", *conda, *found(r"conda install (.*?), or", fix))
    assert inspect("m.so", env)["loads"] and answer_of(work, python=python) == 42


@follows("build with --arch {dotted(device.capability)}")
@slow
def test_targets_that_miss_the_gpu(work, inspect, with_gpus, no_named_toolkit):
    source = f"__global__ void fill(int* out) {{ *out = 1; }}\n{ANSWER}"
    door = Compile(work, {"k.cu": source}, env=with_gpus(90))
    report = json.loads(work.gpubuild("doctor", "--json", env=door.env, status=1).stdout)
    (problem,) = report["problems"]
    door.added = found(r"build with (.*)", problem["fix"])
    assert door.answer() == 42 and inspect("m.so", with_gpus(90))["runs"]
