"""Ordinary ways to spell a compiler and its depfile flags, and depfiles that make can read."""

import os
import shutil

import pytest
from engine_support import Build, script

from gpubuild.errors import ToolchainError
from gpubuild.model import Settings

ANSWER = 'extern "C" int answer() { return VALUE; }\n'


@pytest.mark.parametrize(
    "cxx", ["env g++", "/usr/bin/env A=b ccache g++ -O1", "env -u A g++", "nice -n 5 g++ -O1"]
)
def test_a_compiler_of_several_words(work, monkeypatch, cxx):
    monkeypatch.setenv("CXX", cxx)
    work.write("a.cpp", ANSWER)
    settings = Settings(macros=("VALUE=3",))
    assert Build(work, ["a.cpp"], settings).notes == []
    assert work.call("out.so") == 3
    assert Build(work, ["a.cpp"], settings).ran == []


def test_the_variables_that_env_sets_reach_the_compiler_and_the_key(work, monkeypatch):
    work.write("a.cpp", f"#include <h.h>\n{ANSWER}")
    monkeypatch.setenv("CPATH", "overridden")
    for value, folder in enumerate(("late", "other", "early")):
        monkeypatch.setenv("CXX", f"env CPATH=early:{'other' if value else 'late'} g++")
        work.write(f"{folder}/h.h", f"#define VALUE {value}\n")
        Build(work, ["a.cpp"], Settings())
        assert work.call("out.so") == value


def test_an_edit_to_the_script_that_an_interpreter_runs(work, monkeypatch):
    work.write("a.cpp", ANSWER)
    monkeypatch.chdir(work.root)
    monkeypatch.setenv("CXX", "sh wrapper.sh")
    for value in (1, 2):
        work.write("wrapper.sh", f'exec g++ -DVALUE={value} "$@"')
        Build(work, ["a.cpp"], Settings())
        assert work.call("out.so") == value


@pytest.mark.slow
def test_nvcc_takes_env_and_its_advice_for_other_wrappers_works(work, monkeypatch, kernel):
    monkeypatch.setenv("CXX", "nice g++")
    with pytest.raises(ToolchainError, match="several words"):
        Build(work, [kernel], arch="8.0")
    wrapper = script(work.root / "bin/g++", f'exec nice {shutil.which("g++")} "$@"')
    monkeypatch.setenv("CXX", f"env A=b {wrapper}")
    Build(work, [kernel], arch="8.0")
    assert work.call("out.so") == 42


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        ("a.cpp", "-Wp,-MMD,x.d,-MP,-MT,x.o,-DKEPT"),
        ("a.cpp", "-Xpreprocessor -MD -Xpreprocessor x.d -DKEPT"),
        pytest.param("a.cu", r"-Xcompiler -Wp\,-MD\,x.d\,-DKEPT", marks=pytest.mark.slow),
    ],
)
def test_a_depfile_that_is_asked_of_the_preprocessor(work, source, flags):
    work.write(source, f'#ifdef KEPT\n#include "h.h"\n#endif\n{ANSWER}')
    settings = Settings(**{"device_flags" if ".cu" in source else "host_flags": (*flags.split(),)})
    for value in (1, 2):
        work.write("h.h", f"#define VALUE {value}\n")
        assert Build(work, [source], settings, arch="8.0").notes == []
        assert work.call("out.so") == value
    assert Build(work, [source], settings, arch="8.0").ran == []


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
@pytest.mark.parametrize("folder", ["arch=sm80", "a;b [1]", "a|b"])
def test_make_reads_a_path_that_it_has_no_escape_for(work, folder):
    header = work.write(f"{folder}/h.h", "#define VALUE 1\n")
    work.write(f"{folder}/a.cpp", f'#include "h.h"\n{ANSWER}')
    output = f"{folder}/a.so" if "=" in folder else "a.so"
    work.gpubuild("compile", f"{folder}/a.cpp", "-o", output, "--depfile", "a.d")
    (work.root / "Makefile").write_text(f"OUT = {output}\n$(OUT):\n\t@echo again\ninclude a.d\n")

    def rebuilds():
        return "again" in work.run("make", "-s").stdout

    assert not rebuilds()
    later = (work.root / output).stat().st_mtime + 10
    os.utime(header, (later, later))
    assert rebuilds()
    header.unlink()
    assert rebuilds()
