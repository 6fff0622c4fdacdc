"""Fixes for a machine that lacks a toolkit, an installer, or a folder to keep things in."""

import os
import shlex

import pytest
from advice.doors import ANSWER, Compile, found, printed_fix
from table_support import Venv, link_packages, project

follows, slow, toolchains = pytest.mark.follows, pytest.mark.slow, pytest.mark.toolchains
COMPILE = ("compile", "k.cu", "-o", "k.so", "--arch", "8.6")
UNKNOWN_HOME = "~no-such-user/folder"


def refused(bare, *arguments, env=None):
    done = bare.gpubuild(*arguments, env=env, status=None)
    assert done.returncode, "it was meant to fail"
    return printed_fix(done.stderr)


@follows("set GPUBUILD_CACHE_DIR to the full path")
def test_a_cache_in_an_unknown_home(work):
    door = Compile(work, {"a.cpp": ANSWER}, env={"GPUBUILD_CACHE_DIR": UNKNOWN_HOME})
    fix = printed_fix(door.build().stderr)
    door.env[found(r"set (\w+) to the full path", fix)[0]] = work.root / "cache"
    assert "warning" not in door.build().stderr
    assert work.call("m.so") == 42 and any((work.root / "cache").iterdir())


@follows(
    "set {FOLDER_VARIABLE} to the full path",
    "check its space and permissions, or set {FOLDER_VARIABLE}",
    "move it away, or set {FOLDER_VARIABLE}",
)
@slow
@pytest.mark.parametrize(
    ("folder", "advice"),
    [
        (UNKNOWN_HOME, r"set (\w+) to the full path"),
        ("k.cu/toolkits", r"permissions, or set (\w+)"),
        ("taken", r"move it away, or set (\w+)"),
    ],
)
def test_no_place_for_a_fetched_toolkit(bare, work, kernel, toolkit, local_index, folder, advice):
    work.write(f"taken/cuda-{toolkit.release}/mine.txt", "")
    bare.env["GPUBUILD_TOOLKIT_DIR"] = folder
    fetch = ("toolkit", "install", toolkit.release, *local_index)
    bare.env[found(advice, refused(bare, *fetch))[0]] = bare.store
    bare.gpubuild(*fetch)
    bare.gpubuild(*COMPILE)
    assert work.call("k.so") == 42


@follows("pip install '{compiler_wheels(release)}'", "Install them together: {install}")
@toolchains
def test_a_toolkit_of_mixed_releases(bare, work, kernel, toolkit, toolchain):
    link_packages(bare.venv.site, "pip")
    mixed = work.root / "mixed"
    mixed.mkdir()
    work.run("cp", "-rL", toolkit.root / "bin", mixed)
    for name in ("include", "lib"):
        (mixed / name).symlink_to(toolkit.root / name)
    (mixed / "nvvm").symlink_to(toolchain("cuda-13.5") / "nvidia/cu13/nvvm")
    bare.env["CUDA_HOME"] = mixed
    fix = refused(bare, *COMPILE)
    work.run(bare.venv.python, "-m", *found(r"together: (.*); then", fix), env=bare.env)
    bare.env[found(r"out of (\w+)", fix)[0]] = None
    assert str(bare.venv.site) in bare.gpubuild(*COMPILE).stderr
    assert work.call("k.so") == 42


@follows("conda install -c conda-forge cuda-nvcc cuda-cudart-dev")
@toolchains
def test_cuda_12_from_conda(bare, work):
    bare.with_torch("12.9").write_project()
    install = ("install", ".", "--arch", "8.6", "--no-fetch", "--python", bare.venv.python)
    install += ("--", "--no-index")
    packages = found(r"conda install (.*)", refused(bare, *install))
    prefix = work.root / ".conda"
    work.run("micromamba", "create", "-qy", "-p", prefix, *packages)
    activated = ("micromamba", "run", "-p", prefix, bare.venv.python, "-m", "gpubuild")
    env = bare.env | {"PATH": os.pathsep.join([str(bare.tools), os.environ["PATH"]])}
    assert f"CUDA 12.9 at {prefix}" in work.run(*activated, *install, env=env).stderr
    # A real torch would have loaded the CUDA runtime.
    code = f"import ctypes; print(ctypes.CDLL({str(bare.venv.site / 'm.so')!r}).answer())"
    assert work.python(code, {"LD_LIBRARY_PATH": prefix / "lib"}) == "42"


def installed_answer(work, venv):
    return int(work.run(venv.python, "-Ic", "import pk._C; print(pk._C.answer)").stdout)


@follows("name one with --python")
@slow
def test_an_active_environment_that_is_gone(bare, work):
    project(work)
    install, env = ("install", "."), {"VIRTUAL_ENV": work.root / "gone"}
    (flag,) = found(r"name one with (\S+)", refused(bare, *install, env=env))
    bare.gpubuild(*install, flag, bare.venv.python, "--", "--no-index", env=env)
    assert installed_answer(work, bare.venv) == 42


@follows("-m ensurepip")
@slow
def test_no_installer_at_all(bare, work):
    (bare.tools / "uv").unlink()
    target = Venv(project(work).root / "my venv", "setuptools")
    install = ("install", ".", "--python", target.python, "--", "--no-index")
    work.run(*shlex.split(refused(bare, *install)), env=bare.env)
    bare.gpubuild(*install)
    assert installed_answer(work, target) == 42


@follows("pip install uv")
@slow
def test_uv_is_asked_for_and_missing(bare, work):
    (bare.tools / "uv").unlink()
    link_packages(bare.venv.site, "pip")
    project(work)
    install = ("install", ".", "--installer", "uv", "--", "--no-index")
    work.run(bare.venv.python, "-m", *shlex.split(refused(bare, *install)), env=bare.env)
    bare.gpubuild(*install)
    assert installed_answer(work, bare.venv) == 42
