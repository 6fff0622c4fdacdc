"""`gpubuild build --inplace` and `gpubuild.build`, on real compilers."""

import json
import os
import re
import shlex
import stat
import sys

import pytest
from table_support import (
    BINARY,
    HEAD,
    KERNEL,
    NO_TOOLKIT,
    SOURCES,
    SUFFIX,
    answer,
    import_error,
    project,
)

import gpubuild
from gpubuild.binaries.stamp import read_stamp
from support import GPUBUILD, ran

CUDA = '[tool.gpubuild.extensions.cuda]\nsources = ["csrc/*.cu"]\n'


def stamp(work):
    return read_stamp((work.root / BINARY).read_bytes())


def test_a_build_imports_and_a_second_one_does_nothing(work):
    project(work).build("build", "--inplace")
    assert answer(work) == 42
    times = [path.stat().st_mtime_ns for path in sorted(work.root.glob("pk/_C.*"))]
    assert not ran(work.build("build"))
    assert times == [path.stat().st_mtime_ns for path in sorted(work.root.glob("pk/_C.*"))]
    [entry] = json.loads((work.root / "build/compile_commands.json").read_text())
    assert entry["file"] == str(work.root / "csrc/module.c")
    work.run(*entry["arguments"], "-fsyntax-only")


def test_the_python_api_serves_another_backends_hook(work):
    project(work)
    work.write("pyproject.toml", HEAD.replace("gpubuild.buildapi", "hatchling.build") + SOURCES)
    umask = os.umask(0o137)
    try:
        files = gpubuild.build(work.root, debug=True)
    finally:
        os.umask(umask)
    assert files == [work.root / BINARY, work.root / "pk/_C.py"]
    assert stat.S_IMODE(files[0].stat().st_mode) == 0o750
    assert {"-g", "-O0"} <= set(stamp(work)["flags"]["host"])
    with pytest.raises(gpubuild.UsageError, match=r"made by hatchling\.build"):
        gpubuild.build(work.root, wheel=work.root / "dist")
    with pytest.raises(TypeError, match="archs"):
        gpubuild.build(work.root, archs="9.0")


def test_a_process_that_has_the_old_module_keeps_it(work):
    work.write("csrc/f.c", "int f(void) { return 1; }")
    project(work).gpubuild("build")
    code = f"""
        import ctypes, subprocess
        old = ctypes.CDLL({BINARY!r})
        open("csrc/f.c", "w").write("int f(void) {{ return 2; }}")
        subprocess.run({[*GPUBUILD, "build"]!r}, check=True)
        print(old.f())
    """
    assert (work.python(code), work.call(BINARY, "f")) == ("1", 2)


def test_what_earlier_builds_left_never_shadows_this_one(work):
    project(work, 'guard = false\nmacros = "ANSWER=1"').gpubuild("build")
    assert (answer(work), (work.root / f"pk/_C{SUFFIX}").exists()) == (1, True)
    project(work, 'macros = "ANSWER=2"').gpubuild("build")
    assert answer(work) == 2
    work.gpubuild("build", "--disable", "all")
    assert import_error(work).startswith("True pk._C was not built: it was disabled")
    assert not list(work.root.glob("pk/*.so"))


def test_a_module_of_the_users_is_never_overwritten(work):
    mine = project(work).write("pk/_C.py", "mine = True\n")
    assert "would overwrite" in work.gpubuild("build", status=2).stderr
    work.gpubuild("build", "--disable", "pk._C")
    assert mine.read_text() == "mine = True\n"


def test_a_dry_run_prints_the_commands_and_writes_nothing(work):
    work.write("csrc/k.cu", KERNEL)
    project(work, f"openmp = true\nstd = 20\n{CUDA}fast-math = true\nmax-registers = 32")
    before = set(work.root.rglob("*"))
    printed = work.gpubuild("build", "--dry-run", "--debug", "--arch", "9.0").stdout
    host, device = map(shlex.split, printed.splitlines()[1:])
    assert {"-fopenmp", "-g", "-O0"} <= set(host)
    assert "-ffast-math" not in host
    assert {"--use_fast_math", "--maxrregcount=32", "-G", "-std=c++20"} <= set(device)
    assert set(work.root.rglob("*")) == before


def test_each_source_gets_its_own_targets(work):
    for name in ("all", "ampere", "hopper"):
        work.write(f"{name}.cu", KERNEL)
    keys = """
        [tool.gpubuild.extensions.cuda]
        sources = ["*.cu", { path = "amp*", min-arch = 8.0 }, { path = "hop*", archs = "9.0a" }]
    """
    printed = project(work, keys).gpubuild("build", "--dry-run", "--arch", "7.5;8.6").stdout
    targets = [re.findall(r"code=sm_(\w+)", line) for line in printed.splitlines()[2:]]
    assert targets == [["75", "86"], ["86"], ["90a"]]


def test_libraries_flags_and_a_stamp_that_survives_them(work):
    work.write("vendor dir/a$b.h", "int vendored(void);")
    work.write("lib.c", "int vendored(void) { return 30; }")
    work.run("cc", "-fPIC", "-c", "lib.c")
    work.run("ar", "rc", "libv.a", "lib.o")
    work.write("csrc/f.c", '#include "a$b.h"\nint f(void) { return vendored() + sizeof TEXT + N; }')
    keys = """
        sources = ["csrc/*.c", { path = "csrc/f.c", flags = ["-DN=4"] }]
        include-dirs = ["vendor dir"]
        macros = ['TEXT="a, $(b)"']
        libraries = ["libv.a"]
        flags = ["-fdata-sections"]
        link-flags = ["-Wl,--gc-sections"]
        lto = true
        strip = true
    """
    project(work, keys, sources="").gpubuild("build")
    assert work.call(BINARY, "f") == 42
    assert b".symtab" not in (work.root / BINARY).read_bytes()
    found = stamp(work)
    assert (found["version"], found["name"], found["backend"]) == (1, "pk._C", "cpu")
    assert '-DTEXT="a, $(b)"' in found["flags"]["host"]
    assert "/" not in json.dumps(found)


def test_cuda_is_built_with_no_device_and_stamped(work):
    work.write("csrc/k.cu", KERNEL)
    project(work, f'mode = "optional"\n{CUDA}archs = [7.5, 9.0]\nmin-arch = 8.0\ncudart = "static"')
    work.gpubuild("build", env={"CUDA_VISIBLE_DEVICES": ""})
    assert answer(work) == 42
    found = stamp(work)
    assert found["toolkit"].startswith("CUDA 1")
    assert "sm_90" in found["targets"] and "sm_75" not in found["targets"]
    assert "/" not in json.dumps(found)


def test_an_optional_extension_is_skipped_only_for_its_toolchain(work):
    work.write("csrc/k.cu", "this is no CUDA")
    project(work, f'mode = "optional"\nswitch = "PK_CUDA"\n{CUDA}archs = 9.0')
    assert "warning: pk._C is skipped" in work.gpubuild("build", env=NO_TOOLKIT).stderr
    assert import_error(work).startswith("True pk._C was not built: ")
    work.gpubuild("build", env={**NO_TOOLKIT, "PK_CUDA": "1"}, status=1)
    assert "k.cu" in work.gpubuild("build", status=1).stderr
    assert "k.cu" in (work.root / "build/compile_commands.json").read_text()


def test_a_cpu_section_stands_in_for_missing_gpu_code(work):
    work.write("csrc/k.cu", KERNEL)
    refused = project(work, CUDA).gpubuild("build", "--backend", "cpu", status=1)
    assert "pk._C has no sources for the cpu back end" in refused.stderr
    project(work, f'mode = "optional"\ncpu = {{ macros = "ANSWER=7" }}\n{CUDA}')
    work.gpubuild("build", env=NO_TOOLKIT)
    assert answer(work) == 7


def test_an_empty_submodule_is_named(work):
    work.write(".gitmodules", '[submodule "glm"]\n\tpath = third_party/glm\n\turl = ../glm\n')
    (work.root / "third_party/glm").mkdir(parents=True)
    done = project(work, 'include-dirs = "third_party/glm/include"').gpubuild("build", status=2)
    assert "the submodule third_party/glm is empty\nfix: git submodule update" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("binding", "code"),
    [
        ("pybind11", "#include <pybind11/pybind11.h>\nPYBIND11_MODULE"),
        ("nanobind", "#include <nanobind/nanobind.h>\nNB_MODULE"),
    ],
)
def test_binding_libraries(work, binding, code):
    work.write("b.cpp", code + '(GPUBUILD_EXTENSION_NAME, m) { m.attr("answer") = 42; }')
    stable = 'abi3 = "3.12"' if binding == "nanobind" and sys.version_info >= (3, 12) else ""
    project(work, f'binding = "{binding}"\n{stable}', sources='sources = "b.cpp"\n')
    work.gpubuild("build", "--debug")
    assert answer(work) == 42
