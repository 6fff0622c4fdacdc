"""A build goes by the `Environment` that it is given, and never by the process's own."""

import os
import re

import pytest
from engine_support import script

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.model import Extension, Options, Project, Source
from gpubuild.pipeline import run_build


def test_it_is_a_snapshot(monkeypatch):
    monkeypatch.setenv("A", "1")
    environment = Environment.current()
    monkeypatch.setenv("A", "2")
    changed = environment.with_variables({"A": None, "B": "3"})
    assert (environment.get("A"), environment.lookup("B")) == ("1", None)
    assert (changed.lookup("A"), changed.get("B"), os.environ["A"]) == (None, "3", "2")


def test_reads_are_recorded_through_every_copy(tmp_path):
    environment = Environment({"SECRET": "hunter2", "NIX_A": "1", "CXX": "g++ '-DA=b c'"}, tmp_path)
    copy = environment.with_variables({"B": "1"})
    assert copy.command("CXX") == ("g++", "-DA=b c")
    assert copy.matching(re.compile("NIX_")) == {"NIX_A": "1"}
    assert copy.folders("UNSET") == [] and copy.for_child()["SECRET"] == "hunter2"
    assert environment.names_read == ["CXX", "NIX_A", "UNSET"]
    assert "hunter2" not in repr(environment)


def test_an_open_quote_names_its_variable(tmp_path):
    with pytest.raises(UsageError, match="CXX cannot be read"):
        Environment({"CXX": "g++ '"}, tmp_path).command("CXX")


def test_two_builds_in_one_process_each_get_their_own_variables(work, monkeypatch):
    work.write("a.cpp", '#include <tens.h>\nextern "C" int answer() { return TENS + ONES; }')
    compiler = script(work.root / "bin/my-c++", 'exec c++ -DONES="$ONES" "$@"')
    base = Environment.current()
    monkeypatch.setenv("CXX", "/no/such/compiler")
    monkeypatch.setenv("PATH", "")
    for value in (1, 2):
        work.write(f"include{value}/tens.h", f"#define TENS {value}0")
        variables = {
            "PATH": os.pathsep.join([str(compiler.parent), *base.exec_path]),
            "CXX": compiler.name,
            "CPATH": str(work.root / f"include{value}"),
            "ONES": str(value),  # only the compiler's process reads this one
        }
        extension = Extension("a", work.root / f"{value}.so", (Source("a.cpp"),))
        environment = base.with_variables(variables)
        run_build(Project(work.root, (extension,)), Options(), environment=environment)
    assert (work.call("1.so"), work.call("2.so")) == (11, 22)


def test_cargo_watches_the_variables_that_the_build_read(work):
    work.write("a.hip", "")
    arguments = ("compile", "a.hip", "--emit", "fatbin", "-o", "a.fatbin", "--optional")
    env = {"HIP_PATH": work.root, "ROCM_PATH": None, "ROCM_HOME": None, "TOKEN": "1"}
    lines = work.gpubuild(*arguments, "--message-format", "cargo", env=env).stdout.splitlines()
    for name in ("HIP_PATH", "GPUBUILD_CACHE_DIR", "PATH", "CXX", "GPUBUILD_ARCH"):
        assert f"cargo:rerun-if-env-changed={name}" in lines
    assert "cargo:rerun-if-env-changed=TOKEN" not in lines
