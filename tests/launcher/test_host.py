"""The launcher in front of gcc and clang gives what they give."""

import os
import shlex

import pytest
from launcher_support import EXPLAIN, LAUNCHER, answer, launch, listed, sessions

SOURCE = """
#include <stddef.h>
#include "a $#.h"
#include <installed.h>
const char* file = __FILE__;
extern "C" int answer() { int unused; return VALUE; }
"""


@pytest.fixture
def project(work):
    work.write("a.cpp", SOURCE)
    work.write("a $#.h", "#define VALUE 1\n")
    work.write("system/installed.h", "")
    return work


def rules(text):
    """The targets of each rule of a depfile, as they are spelled."""
    return {line.partition(":")[0] for line in text.replace("\\\n", "").splitlines() if line}


def compare_with(compiler, project, *depfile_flags):
    folders = ("-isystem", project.root / "system")
    argv = (compiler, "-O2", "-Wall", *folders, *depfile_flags, "-c", "a.cpp", "-o", "o ut.o")

    def outputs():
        depfile, code = project.root / "o ut.d", project.root / "o ut.o"
        found = code.read_bytes(), rules(depfile.read_text()), listed(project, depfile)
        depfile.unlink()
        code.unlink()
        return found

    messages = project.run(*argv, env={"LC_ALL": None}).stderr
    expected = outputs()
    assert "unused" in messages
    for _ in ("built", "replayed"):
        assert launch(project, *argv) == messages
        assert outputs() == expected
        assert sessions() == 1


@pytest.mark.parametrize("flags", ["-MD", "-MMD -MP -MT 'one two' -MQ '$three'"])
def test_object_depfile_and_warnings_are_gccs(project, flags):
    compare_with("g++", project, *shlex.split(flags))


@pytest.mark.toolchains
def test_object_depfile_and_warnings_are_clangs(project, toolchain):
    compare_with(toolchain("libclang") / "bin/clang++", project, "-MD", "-MP")


def test_an_error_keeps_its_messages_and_status_and_writes_no_object(work):
    work.write("a.c", "int f(void) { return absent; }\n")
    plain = work.run("gcc", "-c", "a.c", env={"LC_ALL": None}, status=1)
    assert launch(work, "gcc", "-c", "a.c", status=1) == plain.stderr
    assert not (work.root / "a.o").exists()


def test_advice_is_in_flags_and_can_be_followed(work):
    check = "#error C++20 or later compatible compiler is required"
    work.write("a.cpp", f"#if __cplusplus < 202002L\n{check}\n#endif\n")
    fix = launch(work, "g++", "-c", "a.cpp", status=1).partition("gpubuild: fix: ")[2]
    assert fix.endswith("add `-std=c++20` to the source's flags\n")
    launch(work, "g++", "-c", "a.cpp", fix.split("`")[1])
    assert (work.root / "a.o").exists()


def test_other_commands_are_the_compilers_own(work):
    work.write("a.c", "int f(void) { return 7; }\n")
    work.write("main.c", "int f(void); int main(void) { return f(); }\n")
    said = launch(work, "gcc", "-c", "a.c", "main.c", env=EXPLAIN)
    assert "straight to gcc (it is not a compile of one source)" in said
    assert launch(work, "gcc", "a.o", "main.o", "-o", "program") == ""
    launch(work, "./program", status=7)
    assert work.run(*LAUNCHER, "gcc", "--version").stdout == work.run("gcc", "--version").stdout
    assert sessions() == 0


def test_bad_uses_are_explained(work):
    work.write("a.c", "")
    assert launch(work, status=2).startswith("usage: gpubuild-launcher COMPILER")
    assert "cannot run absent-gcc" in launch(work, "absent-gcc", "-c", "a.c", status=127)
    said = launch(work, "gcc", "-c", "a.c", env={"GPUBUILD_VERIFY": "perhaps"}, status=2)
    assert "GPUBUILD_VERIFY" in said and "fix: use 1 or 0" in said


def test_make_rebuilds_after_a_header_edit_and_only_then(work):
    work.write("a.cpp", '#include "a.h"\nextern "C" int answer() { return VALUE; }\n')
    header = work.write("a.h", "#define VALUE 1\n")
    work.write("Makefile", "CXXFLAGS = -MMD -MP\nall: a.o\n-include a.d\n")
    make = ("make", f"CXX={shlex.join(LAUNCHER)} g++")
    # The second edit leaves the object the same, and make has to see that it is new all the same.
    for text, value in (("1", 1), ("2", 2), ("2 // the same", 2)):
        header.write_text(f"#define VALUE {text}\n")
        work.run(*make, "--question", status=1)
        work.run(*make)
        work.run(*make, "--question")
        assert answer(work, "a.o") == value


def test_another_machine_finds_the_object_in_the_shared_cache(work):
    work.write("a.cpp", 'extern "C" int answer() { return 3; }\n')
    shared = {"GPUBUILD_REMOTE_CACHE": work.root / "shared", **EXPLAIN}
    assert "compile a.cpp ran" in launch(work, "g++", "-c", "a.cpp", env=shared)
    os.remove(work.root / "a.o")
    said = launch(work, "g++", "-c", "a.cpp", env={**shared, "GPUBUILD_CACHE_DIR": "other"})
    assert "preprocess a.cpp ran" in said and "compile a.cpp ran" not in said
    assert answer(work, "a.o") == 3


@pytest.mark.slow
def test_dask_runs_the_compile(work):
    work.write("a.cpp", 'extern "C" int answer() { return 4; }\n')
    said = launch(work, "g++", "-c", "a.cpp", env={"GPUBUILD_EXECUTOR": "dask", **EXPLAIN})
    assert "executor: dask" in said and "warning" not in said
    assert answer(work, "a.o") == 4
