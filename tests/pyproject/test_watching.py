import signal
import subprocess

from table_support import MODULE, answer, project

from gpubuild.pyproject.watching import Watcher
from support import GPUBUILD, Workspace


def test_every_edit_is_built_and_no_error_ends_the_watch(tmp_path):
    work = project(Workspace(tmp_path / "project"), 'include-dirs = ["../common"]\n')
    work.write("csrc/module.c", f'#include "value.h"\n{MODULE}')
    header = work.write("../common/value.h", "#error first\n")
    table = work.root / "pyproject.toml"
    command = [*GPUBUILD, "build", "--watch"]
    with subprocess.Popen(command, cwd=work.root, stderr=subprocess.PIPE, text=True) as watch:

        def next_build():
            said = ""
            while "waiting for an edit" not in said:
                said += (line := watch.stderr.readline())
                assert line, said
            return said

        try:
            assert "#error first" in next_build()
            odd = work.write("../common/value.def", "#define ANSWER 1\n")
            header.write_text('#include "value.def"\n')
            assert "../common/value.h changed" in next_build() and answer(work) == 1
            odd.write_text("#define ANSWER 2\n")
            assert "value.def changed" in next_build() and answer(work) == 2
            text = table.read_text()
            table.write_text("[")
            assert "gpubuild: error:" in next_build()
            table.write_text(text)
            assert "(0 steps ran" in next_build()
            work.write("csrc/new.c", "int added;")
            assert "/2] csrc/new.c" in next_build()
        finally:
            watch.send_signal(signal.SIGTERM)
    assert watch.returncode == 130


def test_an_edit_during_the_build_counts_and_other_files_do_not(work):
    source = work.write("z.cu", "one")
    watcher = Watcher(work.root)
    watcher.start_build()
    for name in ("build/a.cpp", ".git/a.h", "env/pyvenv.cfg", "env/include/a.h", "a.log", ".#a.cu"):
        work.write(name, "")
    source.unlink()
    assert watcher.wait() == str(source)


def test_watching_is_for_builds_in_place(work):
    assert "excludes --wheel" in work.gpubuild("build", "--watch", "--wheel=d", status=2).stderr
