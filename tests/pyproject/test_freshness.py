import os
import shlex
import sys

import pytest
from table_support import MODULE, Venv, answer, hook, import_error, project

import gpubuild
from gpubuild.pyproject import job

IMPORT = (sys.executable, "-c", "import pk._C; print(pk._C.answer)")
REBUILD = "[tool.gpubuild]\nrebuild-on-import = true\n"


def with_header(work, keys=""):
    project(work, keys)
    work.write("csrc/module.c", f'#include "../value.inc"\n{MODULE}')
    return work.write("value.inc", "#define ANSWER 1\n")


@pytest.mark.follows("{__name__} is out of date: {cause}")
def test_an_import_warns_of_an_edit_but_not_of_a_touch(work):
    header = with_header(work)
    gpubuild.build(work.root)
    os.utime(header, (0, 0))
    (work.root / "csrc/module.c").rename(work.root / "absent")
    assert work.run(*IMPORT).stderr == ""
    (work.root / "absent").rename(work.root / "csrc/module.c")

    header.write_text("#define ANSWER 2\n")
    stale = work.run(*IMPORT)
    assert stale.stdout == "1\n" and "value.inc has changed" in stale.stderr
    work.run(*shlex.split(stale.stderr.partition("fix: ")[2].splitlines()[0]))
    fresh = work.run(*IMPORT)
    assert (fresh.stdout, fresh.stderr) == ("2\n", "")
    assert "Python.h" not in (work.root / "pk/_C.py").read_text()


def test_an_edit_just_after_the_build_is_not_recorded_as_built(work, monkeypatch):
    header, facts = with_header(work), job.freshness_facts

    def edit_first(*arguments):
        header.write_text("#define ANSWER 2\n")
        return facts(*arguments)

    monkeypatch.setattr(job, "freshness_facts", edit_first)
    gpubuild.build(work.root)
    assert "value.inc has changed" in work.run(*IMPORT).stderr


def test_an_import_builds_again_as_the_last_build_did(work):
    when = '[[tool.gpubuild.extensions.when]]\nswitch = "PK_TEN"\nmacros = ["TEN=10"]\n'
    header = with_header(work, f'mode = "opt-in"\n{when}{REBUILD}')
    work.gpubuild("build", "--debug", "--enable", "pk._C", env={"PK_TEN": 1})
    header.write_text("#error mistyped\n")
    assert "error: #error mistyped" in import_error(work)
    header.write_text("#ifndef __OPTIMIZE__\n#define ANSWER (TEN + 2)\n#endif\n")
    rebuilt = work.run(*IMPORT)
    assert rebuilt.stdout == "12\n" and rebuilt.stderr.count("\n") == 1
    assert work.run(*IMPORT).stderr == ""


@pytest.mark.slow
def test_without_gpubuild_an_import_can_only_warn(work, tmp_path_factory):
    header = with_header(work, REBUILD)
    hook(work, "build_editable('dist')")
    header.write_text("#define ANSWER 2\n")
    bare = Venv(tmp_path_factory.mktemp("venv"))
    stale = work.run(bare.python, *IMPORT[1:], env={"PYTHONPATH": None})
    assert stale.stdout == "1\n" and "pip install" in stale.stderr
    assert answer(work) == 2
