"""Wheels, sdists and editable installs."""

import shutil
import sys
import tarfile
import zipfile

import pytest
from packaging.tags import sys_tags
from packaging.utils import parse_wheel_filename
from table_support import (
    BINARY,
    HEAD,
    KERNEL,
    MODULE,
    NO_TOOLKIT,
    SOURCES,
    Venv,
    hook,
    project,
)

from support import Workspace

PIP_INSTALL = ("install", "-q", "--no-index", "--no-deps", "--no-build-isolation")
USE = "import pk._C; print(pk._C.answer)"


def wheel_of(work, env=None):
    return work.root / work.gpubuild("build", "--wheel", "dist", env=env).stdout.strip()


def names(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return [name for name in archive.namelist() if ".dist-info/" not in name]


def sdist_of(work, env=None):
    return work.root / "dist" / hook(work, "build_sdist('dist')", env=env).stdout.strip()


def test_pip_builds_an_sdist_with_settings(work):
    sdist = sdist_of(project(work, 'mode = "opt-in"'))
    settings = ("-C", "enable=pk._C", "-C", f"report={work.root}/report.json")
    work.run(
        sys.executable, "-m", "pip", *PIP_INSTALL, "--no-cache-dir", "-t", "site", *settings, sdist
    )
    assert Workspace(work.root / "site").python(USE) == "42"
    assert (work.root / "report.json").exists()


def test_wheels_and_sdists_are_reproducible_anywhere(work):
    work.write("csrc/k.cu", KERNEL + "const char *where = __FILE__;")
    project(work, '[tool.gpubuild.extensions.cuda]\nsources = "csrc/k.cu"\narchs = 9.0')
    other = Workspace(work.root.with_name(work.root.name + " é"))
    shutil.copytree(work.root, other.root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    (other.root / "pk/__init__.py").chmod(0o600)
    env = {"SOURCE_DATE_EPOCH": "1700000000", "GPUBUILD_NO_CACHE": "1"}
    assert wheel_of(work, env).read_bytes() == wheel_of(other, env).read_bytes()
    assert sdist_of(work, env).read_bytes() == sdist_of(other, env).read_bytes()


def test_nothing_stale_reaches_a_wheel(work):
    project(work, 'switch = "PK_C"\n[tool.setuptools.package-data]\npk = ["*.so"]')
    deleted = work.write("pk/deleted.py", "")
    work.gpubuild("build")
    wheel = wheel_of(work)
    assert names(wheel) == [BINARY, "pk/_C.py", "pk/__init__.py", "pk/deleted.py"]
    assert parse_wheel_filename(wheel.name)[3] < set(sys_tags())
    deleted.unlink()
    wheel = wheel_of(work, {"PK_C": "0"})
    assert (wheel.name, names(wheel)) == ("pk-1.0-py3-none-any.whl", ["pk/_C.py", "pk/__init__.py"])
    with zipfile.ZipFile(wheel) as archive:
        assert b"PK_C was off" in archive.read("pk/_C.py")


def test_abi3_and_the_warning_for_native_code(work):
    done = project(work, 'abi3 = "3.10"\nsimd = "native"').gpubuild("build", "--wheel", "dist")
    assert "warning: pk._C is built for this very CPU" in done.stderr
    assert "pk-1.0-cp310-abi3-" in done.stdout
    assert "pk/_C.bin.abi3.so" in names(work.root / done.stdout.strip())
    assert "this very CPU" not in work.gpubuild("build", "--dry-run").stderr
    project(work, 'flags = "-march=native"')
    assert "this very CPU" in work.gpubuild("build", "--dry-run", "--wheel", "dist").stderr


def test_a_library_in_the_package_is_found_wherever_it_is_installed(work):
    keys = """
        library-dirs = "pk/lib"
        libraries = "own"
        macros = ["ANSWER=({ int own(void); own(); })"]
        [tool.setuptools.package-data]
        pk = ["lib/*.so"]
    """
    project(work, keys)
    work.write("pk/lib/own.c", "int own(void) { return 7; }")
    work.run("cc", "-shared", "-fPIC", "pk/lib/own.c", "-o", "pk/lib/libown.so")
    with zipfile.ZipFile(wheel_of(work)) as archive:
        archive.extractall(work.root / "site")
    shutil.rmtree(work.root / "pk")
    assert Workspace(work.root / "site").python(USE) == "7"


def test_kernel_files_are_packed(work):
    work.write("k.cu", f'extern "C" {KERNEL}')
    work.write("pk/__init__.py", "")
    table = '[[tool.gpubuild.kernels]]\noutput = "pk/k.ptx"\nsources = "k.cu"\noptional = true'
    work.write("pyproject.toml", HEAD.partition("[[")[0] + table)
    work.gpubuild("build")
    wheel = wheel_of(work)
    assert wheel.name == "pk-1.0-py3-none-any.whl"
    assert names(wheel) == ["pk/__init__.py", "pk/k.ptx", "pk/k.ptx.json"]
    assert names(wheel_of(work, NO_TOOLKIT)) == ["pk/__init__.py", "pk/k.ptx.json"]


def test_the_sdist_holds_every_back_end_with_no_tool_at_hand(work):
    keys = """
        mode = "opt-in"
        binding = "torch"
        exclude = ["csrc/tests"]
        include-dirs = ["vendor"]
        link-flags = ["-Wl,--version-script=exports.map"]
        cuda = { sources = "gpu/*.cu" }
        metal = { sources = ["apple/a.mm", "apple/a.metal"] }
        [tool.gpubuild]
        sdist-include = ["extra"]
    """
    project(work, keys, sources='sources = "csrc/**/*.c"\n')
    work.write("gpu/k.cu", '#ifdef NEVER\n#include "../common/table.txt"\n#endif\n#include <Dense>')
    needed = ["gpu/deep/by_macro.cuh", "common/table.txt", "vendor/Dense", "vendor/LICENSE"]
    needed += ["apple/a.mm", "apple/a.metal", "exports.map", "extra/data.bin"]
    for name in [*needed, "csrc/tests/t.c", "vendor/big.pdf", "vendor/.git/x.h"]:
        work.write(name, "")
    work.gpubuild("build")  # leaves a guard
    with tarfile.open(sdist_of(work, {"PATH": "", **NO_TOOLKIT})) as sdist:
        found = {name.partition("/")[2] for name in sdist.getnames() if "egg-info" not in name}
    own = {"PKG-INFO", "setup.cfg", "pyproject.toml", "pk/__init__.py", "csrc/module.c", "gpu/k.cu"}
    assert found == {*own, *needed}


def test_no_sdist_is_made_that_could_not_be_built(work):
    work.write("outside.c", "")
    inner = project(Workspace(work.root / "inner"), sources='sources = "../outside.c"\n')
    assert "is outside the project" in hook(inner, "build_sdist('dist')", status=2).stderr
    work.write(".gitmodules", "path = glm")
    project(work, 'include-dirs = "glm"')
    assert "the submodule glm is empty" in hook(work, "build_sdist('dist')", status=2).stderr


@pytest.mark.parametrize("module", ["pk._C", "_C"])
def test_an_editable_install_follows_in_place_builds(work, module, tmp_path_factory):
    project(work).write("pyproject.toml", HEAD.replace("pk._C", module) + SOURCES)
    target = Venv(tmp_path_factory.mktemp("venv"))
    wheel = hook(work, "build_editable('dist')").stdout.strip()
    work.run(sys.executable, "-m", "pip", "--python", target.python, *PIP_INSTALL, f"dist/{wheel}")
    work.write("csrc/module.c", MODULE.replace("42", "43"))
    work.gpubuild("build")
    assert work.run(target.python, "-I", "-c", USE.replace("pk._C", module)).stdout == "43\n"


def test_c_sources_in_src_do_not_hide_the_package(work):
    work.write("src/module.c", MODULE)
    work.write("pk/sub/__init__.py", "")
    project(work, sources='sources = "src/*.c"\n')
    assert names(wheel_of(work)) == [BINARY, "pk/_C.py", "pk/__init__.py", "pk/sub/__init__.py"]


def test_a_fault_in_the_metadata_is_shown_before_any_compile(work):
    project(work).write("pyproject.toml", HEAD.replace('"1.0"', '"one"') + SOURCES)
    done = work.gpubuild("build", "--wheel", "dist", status=1)
    assert "project.version" in done.stderr
    assert "module.c" not in done.stderr
