"""A replay is cheap, and any change to what the compile rested on rules it out."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from launcher_support import LAUNCHER, answer, launch, sessions, write_script

from gpubuild.environment import Environment
from gpubuild.launcher.replay import replay

SOURCE = """
#include <value.h>
#if __has_include(<optional/more.h>)
#include <optional/more.h>
#endif
extern "C" int answer() { return VALUE; }
"""
ARGV = ["g++", "@flags", "-Ifirst", "-Iabsent", "-Iup/../third", "-Isecond", "-MD", "-c", "a.cpp"]


@pytest.fixture
def project(work, monkeypatch):
    """A project that has been compiled once, by a g++ that is a wrapper."""
    work.write("a.cpp", SOURCE)
    work.write("second/value.h", "#define VALUE 1\n")
    work.write("forced.h", "")
    work.write("flags", "-O1 -include forced.h")
    work.write("wrapper.flags", "")
    for folder in ("first", "third", "up", "early", "far/up"):
        (work.root / folder).mkdir(parents=True)
    (work.root / "third/value.h").symlink_to("../not-yet.h")
    flags = f"$(cat {work.root}/wrapper.flags)"
    write_script(work, "bin/g++", f'exec {shutil.which("g++")} {flags} "$@"')
    monkeypatch.setenv("PATH", f"{work.root}/early:{work.root}/bin:{os.environ['PATH']}")
    launch(work, *ARGV)
    return work


def is_replayed(project, **variables):
    environment = Environment({**os.environ, **variables}, project.root)
    return replay(ARGV, environment, no_narrow=False) is not None


def keeping_size_and_time(path, old, new):
    before = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def retarget_up(project):
    project.write("far/third/value.h", "#define VALUE 2\n")
    (project.root / "up").rmdir()
    (project.root / "up").symlink_to("far/up")


CHANGES = {
    "source": lambda p: keeping_size_and_time(p.root / "a.cpp", "VALUE", "2    "),
    "header": lambda p: keeping_size_and_time(p.root / "second/value.h", "1", "2"),
    "shadowing header": lambda p: p.write("first/value.h", "#define VALUE 2\n"),
    "new folder": lambda p: p.write("absent/value.h", "#define VALUE 2\n"),
    "tested header": lambda p: p.write("first/optional/more.h", "#define VALUE 2\n"),
    "target of a link": lambda p: p.write("not-yet.h", "#define VALUE 2\n"),
    "folder behind ..": retarget_up,
    "response file": lambda p: p.write("flags", "-O2 -include forced.h"),
    "precompiled header": lambda p: p.write("forced.h.gch", ""),
    "compiler": lambda p: keeping_size_and_time(p.root / "bin/g++", "exec", "    "),
    "what a wrapper reads": lambda p: p.write("wrapper.flags", "-DOTHER"),
    "compiler earlier on PATH": lambda p: write_script(p, "early/g++", "exit 1"),
    "assembler earlier on PATH": lambda p: write_script(p, "early/as", "exit 1"),
    "output that is a link": lambda p: (os.remove(p.root / "a.o"), os.symlink("b", p.root / "a.o")),
}


USUAL = ("source", "header", "shadowing header", "tested header", "response file", "compiler")


@pytest.mark.parametrize(
    "change",
    [each if each in USUAL else pytest.param(each, marks=pytest.mark.slow) for each in CHANGES],
)
def test_a_change_rules_a_replay_out(project, change):
    assert is_replayed(project)
    CHANGES[change](project)
    assert not is_replayed(project)


def test_variables_count_only_if_they_steer_the_compiler(project):
    assert is_replayed(project, MAKEFLAGS="-j9", TERM="other")
    for name in ("CPATH", "CPLUS_INCLUDE_PATH", "NIX_CFLAGS_COMPILE", "DEPENDENCIES_OUTPUT"):
        assert not is_replayed(project, **{name: "x"})


def test_a_fresh_checkout_is_replayed_without_the_pipeline(project):
    project.write("a.cpp", SOURCE)
    project.write("first/unrelated.h", "")
    os.remove(project.root / "a.o")
    imports = project.run(sys.executable, "-X", "importtime", *LAUNCHER[1:], *ARGV).stderr
    assert sessions() == 1 and answer(project, "a.o") == 1
    assert "gpubuild.launcher.replay" in imports
    for heavy in ("asyncio", "subprocess", "gpubuild.flags", "gpubuild.model", "gpubuild.pipeline"):
        assert heavy not in imports


def test_a_damaged_cache_costs_only_a_compile(project):
    for blob in Path(os.environ["GPUBUILD_CACHE_DIR"]).glob("*/blobs/*/*"):
        blob.write_bytes(bytes(blob.stat().st_size))
    os.remove(project.root / "a.o")
    launch(project, *ARGV)
    assert answer(project, "a.o") == 1


def test_the_clock_is_never_replayed(work):
    work.write("a.c", "const char* built = __DATE__;\n")
    for epoch, year in ((0, b"1970"), (10**9, b"2001")):
        launch(work, "gcc", "-c", "a.c", env={"SOURCE_DATE_EPOCH": epoch})
        assert year in (work.root / "a.o").read_bytes()
