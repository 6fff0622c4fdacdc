"""Real targets of other versions (make test-pythons). Build requirements are downloaded."""

import json
import os
import zipfile
from pathlib import Path

import pytest
from table_support import Venv, link_gpubuild, link_packages, project
from tiny_torch import write_torch

from support import REPOSITORY

pytestmark = pytest.mark.toolchains

USE = "import pk._C; print(pk._C.answer)"
ABI3 = 'abi3 = "3.10"\n'
LIMITED_SETUP = """
    from setuptools import setup
    from torch.utils.cpp_extension import BuildExtension, CppExtension
    extension = CppExtension("m", ["m.cpp"], py_limited_api=True)
    setup(name="m", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
"""
EMPTY_MODULE = """
    #include <Python.h>
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "m"};
    PyMODINIT_FUNC PyInit_m() { return PyModule_Create(&definition); }
"""


def python_of(release):
    python = REPOSITORY / f".toolchains/python-{release}/bin/python"
    assert python.exists(), "run make test-pythons"
    return python


@pytest.fixture
def venv_of(work, tmp_path_factory):
    def create(release, *options):
        folder = tmp_path_factory.mktemp("venv")
        work.run(python_of(release), "-m", "venv", *options, folder)
        return folder / "bin/python"

    return create


@pytest.mark.parametrize("installer", ["pip", "uv"])
@pytest.mark.parametrize("release", ["3.10", "3.14t"])
def test_a_table_project_in_an_empty_environment(work, venv_of, release, installer):
    python = venv_of(release, "--without-pip")
    project(work, ABI3).gpubuild("install", ".", "--python", python, "--installer", installer)
    assert work.run(python, "-I", "-c", USE).stdout == "42\n"
    installed = Path(python).parent.parent.glob("lib/*/site-packages/*.dist-info")
    assert {path.name for path in installed} == {"pk-1.0.dist-info"}


def test_a_gpubuild_that_has_no_tomli_to_lend(work, venv_of, tmp_path_factory):
    ours = Venv(tmp_path_factory.mktemp("tool"))
    link_gpubuild(ours.site)
    link_packages(ours.site, "pip")
    (ours.site / "tomli").unlink(missing_ok=True)
    python = venv_of("3.10")
    project(work).run(ours.python, "-m", "gpubuild", "install", ".", "--python", python)
    assert work.run(python, "-I", "-c", USE).stdout == "42\n"


@pytest.mark.parametrize("release", ["3.8", "3.9"])
def test_an_old_python_is_named(work, venv_of, release):
    python = venv_of(release)
    work.write("torch/utils/cpp_extension.py", "print('theirs')")
    twice = f"for n in 1 2; do {python} -c 'import torch.utils.cpp_extension'; done"
    done = work.gpubuild("run", "--", "sh", "-c", twice)
    assert done.stdout == "theirs\ntheirs\n"
    (warning,) = done.stderr.splitlines()
    assert f"is Python {release}, and gpubuild needs 3.10" in warning

    work.write("plain/setup.py", "import setuptools; setuptools.setup(name='plain', version='1')")
    work.run(python, "-m", "pip", "install", "wheel")
    said = work.gpubuild("install", "./plain", "--python", python).stderr
    assert f"the target is Python {release}" in said and "nothing used" not in said
    work.run(python, "-m", "pip", "show", "plain")

    # As the target of a table it is fine, and so is the import guard.
    project(work).gpubuild("build", env={"GPUBUILD_PYTHON": python})
    assert work.run(python, "-c", USE).stdout == "42\n"


def test_abi3_on_a_free_threaded_python(work):
    python = python_of("3.14t")
    env = {"GPUBUILD_PYTHON": python}
    done = project(work, ABI3).gpubuild("build", "--wheel", "dist", env=env)
    assert "pk._C is built without abi3" in done.stderr
    wheel = work.root / done.stdout.strip()
    assert "-cp314-cp314t-" in wheel.name
    with zipfile.ZipFile(wheel) as archive:
        assert any("_C.bin.cpython-314t-" in name for name in archive.namelist())
    work.run(python, "-m", "pip", "install", "--no-index", "--target", "site", wheel)
    assert work.run(python, "-P", "-c", USE, env={"PYTHONPATH": "site"}).stdout == "42\n"

    # What an ordinary Python built in place is refused, where loading it would crash.
    work.gpubuild("build")
    assert "built for another Python" in work.run(python, "-c", USE, status=1).stderr
    binary = os.path.join("pk", "_C.bin.abi3.so")
    found = json.loads(work.gpubuild("inspect", binary, "--json", env=env, status=None).stdout)
    assert "free-threaded" in str(found["problems"])


@pytest.mark.follows("install psutil for that Python")
def test_a_script_that_asks_for_abi3_on_a_free_threaded_python(work, venv_of):
    python = venv_of("3.14t")
    work.run(python, "-m", "pip", "install", "setuptools")
    write_torch(work, {})
    work.write("site/torch/__init__.py", "")
    work.write("site/torch/utils/cpp_extension.py", 'min_supported_cpython = "0x030A0000"')
    work.write("setup.py", LIMITED_SETUP)
    work.write("m.cpp", EMPTY_MODULE)
    command = (python, "setup.py", "build_ext", "--inplace")
    env = {"PYTHONPATH": work.root / "site"}
    refused = work.gpubuild("run", "--", *command, env=env, status=1)
    assert "fix: install psutil" in refused.stderr
    work.run(python, "-m", "pip", "install", "psutil")
    done = work.gpubuild("run", "--", *command, env=env)
    assert "m is built without abi3" in done.stderr
    loading = {"LD_LIBRARY_PATH": work.root / "site/torch/lib"}
    assert (
        "cpython-314t" in work.run(python, "-c", "import m; print(m.__file__)", env=loading).stdout
    )
