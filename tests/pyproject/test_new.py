import sys

import pytest

from gpubuild.pyproject.table.read import read_table
from support import Workspace


def build_and_test(work, *options):
    work.gpubuild("new", "My-Ops")
    project = Workspace(work.root / "My-Ops")
    project.gpubuild("build", "--inplace", *options)
    return project.run(sys.executable, "-m", "pytest", env={"PYTHONPATH": "src"}).stdout


def test_the_project_is_planned_and_its_kernel_compiles(work):
    work.gpubuild("new", "My-Ops")
    planned = work.gpubuild("build", "My-Ops", "--dry-run", "--arch", "9.0").stdout
    assert "module.cpp" in planned and "saxpy.cu" in planned
    (kernel,) = work.root.rglob("saxpy.cu")
    work.gpubuild("compile", kernel, "--emit", "ptx", "--arch", "9.0", "-o", "k.ptx")
    assert ".entry" in (work.root / "k.ptx").read_text()


@pytest.mark.follows("or start one with `gpubuild new NAME`")
@pytest.mark.slow
def test_the_project_builds_and_passes_its_test(work):
    assert " passed" in build_and_test(work, "--arch", "9.0")


@pytest.mark.gpu
def test_its_kernel_matches_pytorch(work):
    assert "7 passed" in build_and_test(work)


def test_a_path_names_the_project_by_its_last_part(work):
    (work.root / "my dir/fast.ops").mkdir(parents=True)
    assert "cd 'my dir/fast.ops'" in work.gpubuild("new", "my dir/fast.ops").stdout
    assert read_table(work.root / "my dir/fast.ops").extensions[0].name == "fast_ops._C"


@pytest.mark.parametrize("name", ["3d", "my ops", "é", 'a"b', "$name", "class", "json", "torch"])
def test_refuses_a_name_that_cannot_be_imported(work, name):
    assert "fix:" in work.gpubuild("new", name, status=2).stderr
    assert not list(work.root.iterdir())


@pytest.mark.parametrize("existing", ["ops", "ops/pyproject.toml"])
def test_overwrites_nothing(work, existing):
    path = work.write(existing, "mine")
    assert "already exists" in work.gpubuild("new", "ops", status=2).stderr
    assert path.read_text() == "mine"


def test_a_folder_that_cannot_be_made_is_an_error(work):
    work.write("file", "")
    assert "cannot write" in work.gpubuild("new", "file/ops", status=2).stderr
