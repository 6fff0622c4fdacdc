"""Modules that link and would not load: each is mended, refused or warned of."""

import json
import re
import shutil
import sys

import pytest

from gpubuild.binaries.elf import Elf
from gpubuild.binaries.stamp import read_stamp
from support import ran

BUILD = ("compile", "m.cpp", "-o", "m.so")
# The check goes by this symbol, so these modules need none of Python's headers.
INIT = 'extern "C" void* PyInit_m() { return nullptr; }\n'
CALLS_PART = INIT + 'extern "C" int part();\nextern "C" int answer() { return part(); }\n'


def fix_of(done):
    return re.search(r"^fix: (.*)", done.stderr, re.MULTILINE)[1]


def mends(work, library="m.so"):
    return [
        each["mend"] for each in read_stamp((work.root / library).read_bytes()).get("mends", [])
    ]


def needed(work, library="m.so"):
    return Elf((work.root / library).read_bytes()).linkage().needed


def shared_library(work, path, source="int part(void) { return 7; }", *flags):
    work.write(f"{path}.c", source)
    soname = f"-Wl,-soname,{path.rpartition('/')[2]}"
    work.run("gcc", "-shared", "-fPIC", soname, f"{path}.c", "-o", path, *flags)


@pytest.mark.follows("If another module supplies them at run time")
def test_a_module_with_an_undefined_function_is_refused(work):
    work.write("m.cpp", INIT + 'int part(int);\nextern "C" int answer() { return part(1); }\n')
    work.write("part.cpp", "int part(long) { return 7; }\n")
    done = work.gpubuild(*BUILD, "part.cpp", status=1)
    assert "part(int)" in done.stderr
    assert not (work.root / "m.so").exists()
    flag = re.search(r"-Wl,\S+", fix_of(done))[0]
    assert "warning" in work.gpubuild(*BUILD, "part.cpp", f"--link-flag={flag}").stderr


def test_a_plain_library_may_leave_symbols_to_its_program(work):
    work.write("m.cpp", CALLS_PART.removeprefix(INIT))
    assert re.search(r"warning: .*\n +part", work.gpubuild(*BUILD).stderr)


def test_a_project_that_opens_a_library_globally_gets_a_warning(work):
    work.write("m.cpp", CALLS_PART)
    shared_library(work, "libpart.so")
    work.write(
        "pkg/__init__.py", "import ctypes\nctypes.CDLL('./libpart.so', ctypes.RTLD_GLOBAL)\n"
    )
    assert "warning" in work.gpubuild(*BUILD).stderr
    assert work.python("import pkg, ctypes; print(ctypes.CDLL('./m.so').answer())") == "7"


def test_a_package_whose_headers_are_used_may_supply_symbols(work, tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    work.write(site / "runtime/include/part.h", "")
    shared_library(work, f"{site}/runtime/lib/libruntime.so")
    work.write("m.cpp", CALLS_PART)
    search_path = {"PYTHONPATH": ":".join([str(site), *sys.path])}
    done = work.gpubuild(*BUILD, "-I", site / "runtime/include", env=search_path)
    assert re.search(r"warning: .*libruntime\.so", done.stderr)


def test_a_library_outside_the_loaders_path_gets_an_rpath(work):
    work.write("m.cpp", CALLS_PART)
    shared_library(work, "lib/libpart.so")
    linked = (*BUILD, "--link-flag=-Llib", "--link-flag=-lpart")
    flag = re.search(r"-Wl,\S+", fix_of(work.gpubuild(*linked, "--no-mend", status=1)))[0]
    work.gpubuild(*linked, "--no-mend", f"--link-flag={flag}")
    assert (work.call("m.so"), mends(work)) == (7, [])
    work.gpubuild(*linked)
    assert (work.call("m.so"), mends(work)) == (7, ["rpath"])
    work.write("m.cpp", CALLS_PART + "int more() { return 1; }\n")
    assert len(ran(work.build(*linked), "link")) == 1


@pytest.mark.follows("put it beside the module")
def test_a_library_in_an_installers_temporary_folder_needs_an_rpath_of_its_own(work):
    work.root /= "pip-install-k2x_9f1a/project"
    work.write("m.cpp", CALLS_PART)
    shared_library(work, "libpart.so")
    linked = (*BUILD, "--link-flag=-L.", "--link-flag=-lpart")
    flag = re.search(r"-Wl,\S+", fix_of(work.gpubuild(*linked, status=1)))[0]
    work.gpubuild(*linked, f"--link-flag={flag}")
    assert work.call("m.so") == 7


def test_a_check_that_passed_is_made_again_when_a_library_changes(work):
    work.write("m.cpp", CALLS_PART)
    shared_library(work, "link/libpart.so")
    shared_library(work, "load/libpart.so")
    linked = (*BUILD, "--link-flag=-Llink", "--link-flag=-lpart")
    work.gpubuild(*linked, env={"LD_LIBRARY_PATH": work.root / "load"})
    shared_library(work, "load/libpart.so", "int other(void) { return 0; }")
    work.gpubuild(*linked, env={"LD_LIBRARY_PATH": work.root / "load"}, status=1)


def test_a_libstdcxx_older_than_the_compilers_is_the_cause(work):
    work.write("m.cpp", "#include <string>\n" + INIT + "void grow(std::string& s) { s.resize(9); }")
    work.write("old.map", "GLIBCXX_3.4 { global: *; };")
    shared_library(work, "old/libstdc++.so.6", "int part;", "-Wl,--version-script=old.map")
    # Only the build sees this variable. The compiler would not start with that library.
    work.write("g++", f'#!/bin/sh\nunset LD_LIBRARY_PATH\nexec {shutil.which("g++")} "$@"\n').chmod(
        0o755
    )
    older = {"LD_LIBRARY_PATH": work.root / "old", "CXX": work.root / "g++"}
    done = work.gpubuild(*BUILD, env=older, status=1)
    assert re.search(r"needs (GLIBCXX|CXXABI)_.*old/libstdc\+\+\.so\.6", done.stderr)


@pytest.mark.toolchains
@pytest.mark.follows("update that libstdc++")
def test_the_advice_for_condas_old_libstdcxx_works(work):
    conda = ("-q", "-y", "-p", work.root / "conda")
    work.run("micromamba", "create", *conda, "-c", "conda-forge", "python=3.11", "libstdcxx-ng<12")
    work.write(
        "m.cpp",
        "#include <condition_variable>\n"
        + INIT
        + "void pause(std::condition_variable& c, std::unique_lock<std::mutex>& l) { c.wait(l); }",
    )
    python = work.root / "conda/bin/python"
    fix = fix_of(work.gpubuild(*BUILD, env={"GPUBUILD_PYTHON": python}, status=1))
    advised = re.search(r"conda install ([^)]*)", fix)[1].replace("'", "").split()
    work.run("micromamba", "install", *conda, *advised)
    work.gpubuild(*BUILD, env={"GPUBUILD_PYTHON": python})
    work.run(python, "-c", "import ctypes; ctypes.CDLL('./m.so')")


def test_openmp_that_is_compiled_in_and_not_linked(work):
    parallel = "int n = 0;\n#pragma omp parallel num_threads(3) reduction(+:n)\nn++;\nreturn n;"
    work.write("m.cpp", f'{INIT}extern "C" int answer() {{ {parallel} }}\n')
    fix = fix_of(work.gpubuild(*BUILD, "--no-mend", "--", "-fopenmp", status=1))
    work.gpubuild(*BUILD, "--no-mend", "-l", re.search(r"add (\w+)", fix)[1], "--", "-fopenmp")
    work.gpubuild(*BUILD, "--", "-fopenmp")
    assert (work.call("m.so"), mends(work)) == (3, ["link gomp"])


@pytest.mark.parametrize("flags", [["-lpart"], ["-l", "part"], ["-Wl,--as-needed,-lpart"]])
def test_a_raw_flag_finds_a_library_that_has_only_its_versioned_name(work, flags):
    work.write("m.cpp", CALLS_PART)
    shared_library(work, "lib/libpart.so.10")
    work.gpubuild(*BUILD, "-L", "lib", *(f"--link-flag={flag}" for flag in flags))
    assert (work.call("m.so"), needed(work)[0]) == (7, "libpart.so.10")


@pytest.mark.slow
@pytest.mark.parametrize("linked", [["-l", "cuda"], ["--link-flag=-lcuda"], []])
def test_the_driver_is_linked_with_no_stub_installed(work, linked):
    work.write(
        "m.cu",
        "#include <cuda.h>\n"
        + INIT
        + 'extern "C" int answer() { CUdeviceptr p; return cuInit(0) + cuMemAlloc(&p, 1); }\n',
    )
    work.gpubuild("compile", "m.cu", "--arch", "8.0", "-o", "m.so", *linked)
    assert "libcuda.so.1" in needed(work)
    driver = "int cuInit(void) { return 3; } int cuMemAlloc_v2(void) { return 4; }"
    shared_library(work, "driver/libcuda.so.1", driver)
    code = "import ctypes; print(ctypes.CDLL('./m.so').answer())"
    assert work.python(code, env={"LD_LIBRARY_PATH": work.root / "driver"}) == "7"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "arguments", "mend"),
    [
        (
            'extern "C" int cufftGetVersion(int*);\n'
            'extern "C" int answer() { int version; return cufftGetVersion(&version); }',
            "",
            "link cufft",
        ),
        (
            "#include <c10/util/Exception.h>\n"
            'extern "C" int answer() { volatile int n = 1; TORCH_CHECK(n, "got ", +n); return 0; }',
            "define_macros=[('_GLIBCXX_USE_CXX11_ABI', '0')]",
            "C++ ABI 1",
        ),
    ],
)
def test_a_scripts_module_is_mended_and_loads(work, source, arguments, mend):
    work.write("m.cpp", source)
    work.write(
        "setup.py",
        f"""
        from setuptools import setup
        from gpubuild.torch import BuildExtension, CppExtension
        build_ext = BuildExtension.with_options(no_python_abi_suffix=True)
        extension = CppExtension("m", ["m.cpp"], {arguments})
        setup(ext_modules=[extension], cmdclass={{"build_ext": build_ext}})
        """,
    )
    work.run(sys.executable, "setup.py", "build_ext", "--inplace")
    assert mends(work) == [mend]
    assert work.python("import torch, ctypes; print(ctypes.CDLL('./m.so').answer())") == "0"


def test_a_stub_that_conda_installed_is_linked_and_stays_out_of_the_rpath(work):
    work.write("m.cpp", CALLS_PART.replace("part", "nvmlInit_v2"))
    stubs = work.root / "conda/targets/x86_64-linux/lib/stubs"
    shared_library(work, f"{stubs}/libnvidia-ml.so.1", "int nvmlInit_v2(void) { return 0; }")
    (stubs / "libnvidia-ml.so.1").rename(stubs / "libnvidia-ml.so")
    work.gpubuild(*BUILD, "-l", "nvidia-ml", env={"CONDA_PREFIX": work.root / "conda"})
    linkage = Elf((work.root / "m.so").read_bytes()).linkage()
    assert "libnvidia-ml.so.1" in linkage.needed and not linkage.rpath + linkage.runpath


def test_a_build_is_not_failed_if_the_module_does_load(work):
    work.write("m.cpp", CALLS_PART)
    shared_library(work, "libpart.so")
    work.gpubuild(*BUILD, status=1)
    # This Python is not the one that runs gpubuild, and only its own process shows what it opens.
    work.run(sys.executable, "-m", "venv", "--without-pip", "venv")
    opening = f"import ctypes; ctypes.CDLL({str(work.root / 'libpart.so')!r}, ctypes.RTLD_GLOBAL)\n"
    (next(work.root.glob("venv/lib/*/site-packages")) / "part.pth").write_text(opening)
    work.gpubuild(*BUILD, env={"GPUBUILD_PYTHON": work.root / "venv/bin/python"})


def test_an_rpath_that_climbs_out_of_a_linked_folder_is_followed_as_the_loader_does(work):
    shared_library(work, "real/wheel/libpart.so")
    calls = "int part(void); int outer(void) { return part(); }"
    linked = ("-Lreal/wheel", "-lpart", "-Wl,-rpath,$ORIGIN/../wheel")
    shared_library(work, "real/lib/libouter.so", calls, *linked)
    (work.root / "lib").symlink_to("real/lib")
    work.write("m.cpp", CALLS_PART.replace("return part()", "return part() + outer()"))
    work.write("outer.h", 'extern "C" int outer();')
    done = work.gpubuild(*BUILD, "-L", "lib", "-l", "outer", "--", "-include", "outer.h")
    assert "warning" not in done.stderr and work.call("m.so") == 14
    assert json.loads(work.gpubuild("inspect", "--json", "m.so").stdout)["loads"]
