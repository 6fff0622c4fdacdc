"""`gpubuild install` into environments that lack what gpubuild's own has."""

import sys
from dataclasses import replace

import pytest
from table_support import Venv, describe_torch, project

from gpubuild.environment import Environment
from gpubuild.inject.dependencies import lacking
from gpubuild.inject.installer import find_installer, target_python
from gpubuild.inject.requirements import read_request
from gpubuild.inject.rounds import Rounds


def test_a_table_project_goes_into_a_venv_with_neither_pip_nor_msgspec(work, tmp_path_factory):
    target = Venv(tmp_path_factory.mktemp("venv"), "setuptools")
    said = project(work).gpubuild("install", ".", "--python", target.python, "--", "--no-index")
    assert "installing with uv" in said.stderr
    assert work.run(target.python, "-I", "-c", "import pk._C; print(pk._C.answer)").stdout == "42\n"


def test_only_the_targets_own_packages_count(work):
    target = Venv(work.root / "venv")

    def rounds():
        environment = Environment.current()
        installer = find_installer(environment, target_python(environment, target.python), "pip")
        return Rounds(installer, read_request(["rich"], environment, work.root), work.root)

    assert rounds().again() is None  # gpubuild's own rich is no reason to install it twice
    main = rounds().main()
    assert main[:3] == [sys.executable, "-m", "pip"] and "--constraint" not in main
    describe_torch(target.site, "2.99.0")
    work.write(target.site / "torch-2.99.0.dist-info/METADATA", "Name: torch\nVersion: 2.99.0\n")
    assert "--constraint" in rounds().main()
    assert (work.root / "constraints.txt").read_text() == "torch==2.99.0\n"


def test_advice_for_a_venv_of_uvs_needs_no_pip(work):
    work.run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, "my venv")
    python = target_python(Environment.current(), str(work.root / "my venv"))
    assert python.install_command == f"uv pip install --python '{python.executable}'"
    assert target_python(Environment.current(), sys.executable).install_command.endswith(
        "-m pip install"
    )


@pytest.mark.parametrize(
    ("suffix", "expected"),
    [(".cpython-399-x86_64-linux-gnu.so", []), (".cpython-399t-x86_64-linux-gnu.so", ["psutil"])],
)
def test_compiled_packages_are_lent_only_where_they_load(work, suffix, expected):
    bare = target_python(Environment.current(), Venv(work.root / "venv").python)
    assert lacking(replace(bare, version=(3, 99), extension_suffix=suffix)) == expected
