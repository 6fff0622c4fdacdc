"""Fixes for a setup.py that `gpubuild migrate` cannot find or run."""

import shlex
import sys

import pytest
from advice.doors import found, printed_fix, to_type
from migrate_support import replace_script, write_script
from table_support import MODULE, Venv, answer

from support import Workspace

follows = pytest.mark.follows
SETUP = 'setup(name="pk", version="1", packages=["pk"], ext_modules=[Extension("pk._C", ["m.c"])])'


def write_project(work, before=""):
    work.write("pk/__init__.py", "")
    work.write("m.c", MODULE)
    write_script(work, before + SETUP)


@follows("name the folder that holds it, or start")
@pytest.mark.slow
def test_the_script_is_in_another_folder(work):
    inner = Workspace(work.root / "inner")
    write_project(inner)
    assert "name the folder" in printed_fix(work.gpubuild("migrate", "--write", status=2).stderr)
    work.gpubuild("migrate", "--write", "inner")
    (inner.root / "setup.py").unlink()
    inner.gpubuild("build")
    assert answer(inner) == 42


@follows("setup.py --name` work, or name another")
@pytest.mark.slow
@pytest.mark.parametrize("remedy", ["make it work", "name another Python"])
def test_the_script_needs_a_package(work, remedy):
    write_project(work, "import click\n")
    lacking = Venv(work.root / ".my venv", "setuptools")
    env = {"GPUBUILD_PYTHON": lacking.python}
    fix = printed_fix(work.gpubuild("migrate", env=env, status=1).stderr)
    if remedy == "make it work":
        check = shlex.split(*to_type(fix))
        assert "No module named 'click'" in work.run(*check, status=1).stderr
        work.write(lacking.site / "click.py", "")
        assert work.run(*check).stdout == "pk\n"
    else:
        env[found(r"another Python in (\w+)", fix)[0]] = sys.executable
    replace_script(work, env)
    work.gpubuild("build")
    assert answer(work) == 42
