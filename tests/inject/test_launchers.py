"""`run` and `install` on projects that compile outside torch's builder."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from engine_support import script, write_project
from table_support import Venv

from gpubuild.backends.cuda.toolkit import default_toolkit
from gpubuild.engine.slots import IN_STEP_VARIABLE
from gpubuild.environment import LAUNCHER_VARIABLE, Environment
from gpubuild.events import Decision, Planned, SourceFinished, StepFinished, ignore
from gpubuild.inject import compiler_calls, hook, launcher_script
from gpubuild.inject.launchers import launching
from gpubuild.machine.compiler import without_launcher
from gpubuild.model import Options
from gpubuild.report.recording import recorded
from gpubuild.torch._ninja_launcher import add_launcher
from support import ran

BUILD = (sys.executable, "setup.py", "build_ext", "--inplace", "--force")
CMAKE_LISTS = """
    cmake_minimum_required(VERSION 3.18)
    project(sample CXX)
    add_library(out SHARED a.cpp b.cpp main.cpp)
    target_include_directories(out PRIVATE include)
"""
# In the manner of the scripts that predate torch's builder.
OWN_COMPILER_CLASS = """
    import os
    from setuptools import Extension, setup
    from setuptools.command.build_ext import build_ext
    from distutils.unixccompiler import UnixCCompiler

    home = os.environ["CUDA_HOME"]
    NVCC = [os.path.join(home, "bin", "nvcc"), "-arch=sm_80", "-Xcompiler", "-fPIC"]

    class NvccCompiler(UnixCCompiler):
        src_extensions = [*UnixCCompiler.src_extensions, ".cu"]

        def _compile(self, obj, src, ext, cc_args, extra_postargs, pp_opts):
            if ext != ".cu":
                return super()._compile(obj, src, ext, cc_args, extra_postargs, pp_opts)
            self.spawn([*NVCC, "-dc", *pp_opts, src, "-o", obj])

        def link(self, target, objects, *arguments, **options):
            linked = os.path.join(os.path.dirname(objects[0]), "dlink.o")
            self.spawn([*NVCC, "-dlink", *objects, "-o", linked, "-L" + home + "/lib"])
            super().link(target, [*objects, linked], *arguments, **options)

    class Build(build_ext):
        def build_extensions(self):
            self.compiler.__class__ = NvccCompiler
            super().build_extensions()

        def get_ext_filename(self, name):
            return name + ".so"

    extension = Extension(
        "m",
        ["twice.cu", "kernel.cu", "answer.cpp"],
        library_dirs=[home + "/lib", home + "/lib64"],
        libraries=["cudadevrt", "cudart_static"],
    )
    setup(name="sample", version="1", ext_modules=[extension], cmdclass={"build_ext": Build})
"""
OWN_NINJA_FILE = """
    from setuptools import setup
    from torch.utils import cpp_extension

    theirs = cpp_extension._write_ninja_file

    def write_ninja_file(**arguments):
        theirs(**arguments | {"post_cflags": [*arguments["post_cflags"], "-DEXTRA=7"]})

    cpp_extension._write_ninja_file = write_ninja_file
    command = cpp_extension.BuildExtension.with_options(no_python_abi_suffix=True)
    extension = cpp_extension.CUDAExtension("m", ["kernel.cu", "answer.cpp"])
    setup(name="sample", ext_modules=[extension], cmdclass={"build_ext": command})
"""


@pytest.fixture(autouse=True)
def data_folder(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "it's a $folder"
    monkeypatch.setenv("XDG_DATA_HOME", str(folder))
    for language in ("C", "CXX", "CUDA"):
        monkeypatch.delenv(f"CMAKE_{language}_COMPILER_LAUNCHER", raising=False)
    return folder


@pytest.fixture(scope="session")
def build_systems(tmp_path_factory):
    """A PATH with CMake, Meson and ninja from the package index."""
    tools = Venv(tmp_path_factory.mktemp("tools") / "venv")
    install = ("-m", "pip", "-q", "--python", tools.python, "install", "cmake", "meson", "ninja")
    assert os.spawnv(os.P_WAIT, sys.executable, [sys.executable, *map(str, install)]) == 0
    return f"{Path(tools.python).parent}{os.pathsep}{os.environ['PATH']}"


def sources(report):
    return sorted(os.path.basename(source["path"]) for source in report["sources"])


def test_the_hook_spells_the_variables_as_their_owners_do():
    spelled = (hook._LAUNCHER_VARIABLE, hook._IN_STEP_VARIABLE)
    assert spelled == (LAUNCHER_VARIABLE, IN_STEP_VARIABLE)


@pytest.mark.parametrize(
    ("variables", "languages"),
    [
        ({}, ["C", "CXX", "CUDA"]),
        ({"CXX": "g++ -m64"}, ["C", "CXX", "CUDA"]),
        ({"CMAKE_CUDA_COMPILER_LAUNCHER": "sccache"}, ["C", "CXX"]),
        ({"CMAKE_C_COMPILER_LAUNCHER": "", "CXX": "ccache g++"}, ["CUDA"]),
    ],
)
def test_cmake_gets_the_launcher_unless_the_user_has_set_one(variables, languages):
    environment = Environment.current().with_variables(variables)
    with launching(environment, Options(), hidden=False) as launchers:
        names = [name for name in launchers.variables if name.startswith("CMAKE_")]
    assert names == [f"CMAKE_{language}_COMPILER_LAUNCHER" for language in languages]


def test_the_launcher_outlives_the_command_and_gpubuild(work, monkeypatch):
    python = script(work.root / "bin/python", f'exec {sys.executable} "$@"')
    monkeypatch.setattr(sys, "executable", str(python))
    with launching(Environment.current(), Options(), hidden=False) as launchers:
        launcher = launchers.variables[LAUNCHER_VARIABLE]
    shutil.rmtree(os.environ["GPUBUILD_CACHE_DIR"])
    work.write("gpubuild.py", "raise SystemExit('a module of the project')")
    assert "usage: gpubuild-launcher" in work.run(launcher, "-h", env={"PYTHONPATH": "."}).stdout
    python.unlink()
    assert work.run(launcher, "echo", "a  $b").stdout == "a  $b\n"


def test_the_launcher_goes_to_the_cache_if_the_data_folder_is_unusable(data_folder, capsys):
    data_folder.touch()
    cache = os.environ["GPUBUILD_CACHE_DIR"]
    assert launcher_script.lasting_launcher(Environment.current()).startswith(cache)
    nowhere = Environment.current().with_variables({"GPUBUILD_CACHE_DIR": str(data_folder)})
    with launching(nowhere, Options(), hidden=False) as launchers:
        assert not any("LAUNCHER" in name for name in launchers.variables)
    assert "no folder can hold the launcher" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        (["g++", "-c", "a.cpp"], {}, ["a b", "g++", "-c", "a.cpp"]),
        ((Path("./nvcc"), b"-dc"), {"cwd": "bin"}, ["a b", Path("./nvcc"), b"-dc"]),
        (["nvcc", "-c"], {"env": {"PATH": "bin"}}, ["a b", "nvcc", "-c"]),
        (" cc -c $X.c && ls", {"shell": True}, "'a b' cc -c $X.c && ls"),
        (["g++", "--version"], {}, None),
        (["ccache", "g++", "-c", "a.cpp"], {}, None),
        (["sh", "-c", "true"], {}, None),
        (["/absent/nvcc", "-c", "a.cu"], {}, None),
        (["g++", "-c", "a.cpp"], {"executable": "/bin/true"}, None),
        (["g++", "-c", 3], {}, None),
        (["g++", "-c"], {"shell": True}, None),
        ("cc -c 'a.c", {"shell": True}, None),
        ([], {}, None),
    ],
)
def test_only_compiles_are_caught(work, monkeypatch, command, options, expected):
    script(work.root / "bin/nvcc", "")
    monkeypatch.chdir(work.root)
    assert compiler_calls._launched("a b", command, options) == (expected or command)


def test_a_ninja_file_gets_the_launcher_once():
    before = b"cxx = c++\nnvcc = ccache nvcc\nnvcc_from_env = /a/nvcc -t2\n  command = $cxx -c\n"
    after = add_launcher(before, "/a $b")
    assert after.decode().splitlines() == [
        "cxx = '/a $$b' c++",
        "nvcc = ccache nvcc",
        "nvcc_from_env = '/a $$b' /a/nvcc -t2",
        "  command = $cxx -c",
    ]
    assert add_launcher(after, "/a $b") == after


@pytest.mark.parametrize("name", ["report.json", "report.html"])
def test_one_report_holds_all_the_launchers(work, capsys, name):
    path = work.root / name
    with launching(Environment.current(), Options(report=str(path)), hidden=False) as launchers:
        child = Environment.current().with_variables(launchers.variables)
        for status in ("ran", "cached"):
            with recorded(child, ignore, is_launcher=True) as listener:
                listener(Decision("toolkit", "CUDA 13.0", "on PATH"))
                listener(Planned(1))
                listener(StepFinished(0, "cicc", "k.cu", None, status, commands=(("cicc", "k"),)))
                listener(StepFinished(1, "ptxas", "k.cu", None, status, needs=(0,)))
                listener(SourceFinished("k.cu", "k.o", False, "no torch"))
    assert "the launcher compiled 2 sources (2 steps ran, 2 were cached)" in capsys.readouterr().err
    if name.endswith("html"):
        assert "2 of 4" in path.read_text()
        return
    report = json.loads(path.read_text())
    assert (report["version"], report["error"], len(report["decisions"])) == (1, None, 1)
    assert [(s["id"], s["needs"]) for s in report["steps"]] == [
        (0, []),
        (1, [0]),
        (2, []),
        (3, [2]),
    ]
    assert sources(report) == ["k.cu", "k.cu"]


@pytest.mark.parametrize(
    ("source", "by_builder", "warns"),
    [("k.cu", False, True), ("k.cu", True, False), ("a.cpp", False, False)],
)
def test_an_arch_that_reached_nothing_gets_a_warning(capsys, source, by_builder, warns):
    with launching(Environment.current(), Options(arch="8.0"), hidden=False) as launchers:
        launchers.builder_was_used = by_builder
        child = Environment.current().with_variables(launchers.variables)
        with recorded(child, ignore, is_launcher=True) as listener:
            listener(SourceFinished(source, "out.o", False, "no torch"))
    assert ("(--arch) were not passed on" in capsys.readouterr().err) == warns


def test_a_scripts_own_calls_are_cached_and_reported(work):
    write_project(work)
    code = """
        import os, subprocess, gpubuild.cli
        subprocess.run(["c++", "-fPIC", "-Iinclude", "-c", "a.cpp"], check=True)
        assert os.system("c++ -fPIC -Iinclude -c b.cpp") == 0
        main = ["compile", "main.cpp", "--emit", "obj", "-o", "main.o"]
        subprocess.run([os.sys.executable, "-m", "gpubuild", *main], check=True)
        subprocess.run("c++ -shared a.o b.o main.o -o out.so", shell=True, check=True)
    """
    command = ("run", "--", sys.executable, work.write("make.py", code))
    done = work.gpubuild(*command)
    assert done.stderr.splitlines()[-1].startswith("gpubuild: the launcher compiled 2 sources")
    assert "unchanged" not in done.stderr
    report = work.build(*command)
    assert sources(report) == ["a.cpp", "b.cpp", "main.cpp"] and not ran(report)
    assert work.call("out.so") == 11


def test_a_project_may_name_the_launcher_itself(work):
    shown = work.gpubuild("run", "--", "gpubuild-launcher", "-h", env={"PATH": os.defpath})
    assert "usage: gpubuild-launcher" in shown.stdout


def test_a_failed_command_has_a_report_and_spares_other_files(work):
    work.write("bad.cpp", "int x = nope;")
    command = ("--", "c++", "-c", "bad.cpp")
    assert "nope" in work.gpubuild("run", "--report", "r.json", *command, status=1).stderr
    report = json.loads((work.root / "r.json").read_text())
    assert report["error"] == "the command ended with status 1"
    assert any("nope" in step["output"] for step in report["steps"] if step["status"] == "failed")
    assert "overwrite" in work.gpubuild("run", "--report", "bad.cpp", *command, status=2).stderr
    assert (work.root / "bad.cpp").read_text() == "int x = nope;"


@pytest.mark.slow
def test_a_setup_py_with_its_own_nvcc_compiler_class_is_cached(work, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(default_toolkit(Environment.current()).root))
    work.write("setup.py", OWN_COMPILER_CLASS)
    work.write("value.h", "#define VALUE 20\n")
    work.write("twice.cu", "__device__ int twice(int x) { return 2 * x; }")
    kernel = "__global__ void fill(int* out) { *out = twice(*out); }\nint value() { return VALUE; }"
    work.write("kernel.cu", f'#include "value.h"\n__device__ int twice(int);\n{kernel}')
    work.write("answer.cpp", 'int value();\nextern "C" int answer() { return value() + 1; }')
    cold = work.build("run", "--", *BUILD)
    assert sources(cold) == ["answer.cpp", "kernel.cu", "twice.cu"]
    assert sorted(step["source"] for step in ran(cold, "cicc")) == ["kernel.cu", "twice.cu"]
    assert work.call("m.so") == 21

    shutil.rmtree(work.root / "build")
    (work.root / "m.so").unlink()
    warm = work.build("run", "--", *BUILD)
    assert sources(warm) == sources(cold) and not ran(warm)
    assert work.call("m.so") == 21

    work.write("value.h", "#define VALUE 30\n")
    assert {step["source"] for step in ran(work.build("run", "--", *BUILD))} == {"kernel.cu"}
    assert work.call("m.so") == 31


@pytest.mark.slow
def test_torchs_builder_compiles_through_the_launcher(work, build_systems):
    work.write("setup.py", OWN_NINJA_FILE)
    work.write("kernel.cu", "__global__ void fill(int* out) { *out = 1; }")
    work.write("answer.cpp", 'extern "C" int answer() { return EXTRA; }')
    script(work.root / "bin/ccache", "exit 1")
    work.write("stubs/libcudart.so", "/* NVIDIA's wheels lack this name */")
    env = {"PATH": f"{work.root}/bin{os.pathsep}{build_systems}", "LIBRARY_PATH": "stubs"}
    for is_cold in (True, False):
        shutil.rmtree(work.root / "build", ignore_errors=True)
        report = work.build("run", "--arch", "8.0", "--", *BUILD, env=env)
        assert sources(report) == ["answer.cpp", "kernel.cu"]
        assert bool(ran(report)) == is_cold
    assert work.python("import torch, ctypes; print(ctypes.CDLL('./m.so').answer())") == "7"


@pytest.mark.slow
@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_cmake_folder_keeps_working_after_the_command(work, build_systems, generator):
    write_project(work)
    work.write("CMakeLists.txt", CMAKE_LISTS)
    env = {"PATH": build_systems}
    configured = work.gpubuild("run", "--", "cmake", "-G", generator, "-B", "build", env=env)
    assert "unchanged" not in configured.stderr
    report = work.build("run", "--", "cmake", "--build", "build", "-j", "4", env=env)
    assert sources(report) == ["a.cpp", "b.cpp", "main.cpp"]
    work.write("include/value.h", "#define VALUE 2\n")
    later = work.run("cmake", "--build", "build", env=env | {"GPUBUILD_EXPLAIN": 1})
    assert "gpubuild: " in later.stdout + later.stderr
    assert work.call("build/libout.so") == 22


@pytest.mark.slow
def test_meson_gets_the_launcher_for_every_language(work, build_systems):
    write_project(work)
    work.write("kernel.cu", "__global__ void fill(int* out) { *out = 1; }")
    work.write(
        "meson.build",
        """
        project('sample', 'cpp', 'cuda')
        shared_library('out', 'a.cpp', 'b.cpp', 'main.cpp', include_directories: 'include')
        static_library('kernel', 'kernel.cu')
        """,
    )
    libraries = os.pathsep.join(default_toolkit(Environment.current()).library_dirs)
    env = {"PATH": build_systems, "LIBRARY_PATH": libraries}
    work.gpubuild("run", "--", "meson", "setup", "build", env=env)
    report = work.build("run", "--", "meson", "compile", "-C", "build", env=env)
    assert sources(report) == ["a.cpp", "b.cpp", "kernel.cu", "main.cpp"]
    assert work.call("build/libout.so") == 11

    work.gpubuild("run", "--", "meson", "setup", "own", env=env | {"CXX": "env c++"})
    assert sources(work.build("run", "--", "ninja", "-C", "own", env=env)) == ["kernel.cu"]


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_install_of_a_scikit_build_core_project(work, build_systems, installer):
    write_project(work)
    work.write("CMakeLists.txt", f"{CMAKE_LISTS}install(TARGETS out DESTINATION .)")
    work.write(
        "pyproject.toml",
        """
        build-system = {requires = ["scikit-build-core"], build-backend = "scikit_build_core.build"}
        project = {name = "sample", version = "1"}
        """,
    )
    target = Venv(work.root / ".venv")
    install = ("install", ".", "--python", target.python, "--installer", installer)
    done = work.gpubuild(*install, "--report", "report.json", env={"PATH": build_systems})
    assert f"gpubuild: compiled {work.root}/a.cpp" in done.stderr
    assert done.stderr.splitlines()[-1].startswith("gpubuild: the launcher compiled 3 sources")
    assert len(json.loads((work.root / "report.json").read_text())["sources"]) == 3
    assert work.call(target.site / "libout.so") == 11


def test_an_ordinary_build_does_not_call_the_launcher_again():
    assert without_launcher(["/a/gpubuild-launcher", "g++", "-m64"]) == ("g++", "-m64")
