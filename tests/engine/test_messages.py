"""However much a compiler prints, little is kept, and the first error is among it."""

import io
import os
import tracemalloc
from pathlib import Path

import pytest
from engine_support import Build, script, write_project

from gpubuild.engine.cache import upkeep
from gpubuild.engine.messages import read_messages
from gpubuild.errors import BuildError
from gpubuild.events import StepFinished, ignore
from gpubuild.report.explain import first_error
from gpubuild.report.journal import Journal

WARNING = b"a.cpp:1:1: warning: the word error: is only quoted\n  1 | error: so is this one\n"
ERROR = "a.cpp:9:1: error: the first one\n    9 | wrong"


@pytest.mark.parametrize(
    "noise", [WARNING * 8000, b"x" * 600_000 + b" warning: error: quoted\n"], ids=["lines", "line"]
)
@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0), (1, 1)])
def test_the_first_error_is_kept_wherever_it_is(noise, before, after):
    errors = f"{ERROR}\na.cpp:10:1: error: the second one\n".encode()
    text = read_messages(io.BytesIO(noise * before + errors + noise * after + b"end\n"), True)
    assert first_error(text) == ERROR and text.count("the second one") == 1
    assert len(text) < 200_000 and "left out" in text and text.endswith("end\n")


@pytest.mark.parametrize(
    "error",
    [
        "ptxas fatal   : Unresolved extern function",
        "a.s:1: Error: no such instruction",
        "a.o: undefined reference to `f'",
        "a.o: multiple definition of `f'",
        "ld: cannot find -lfoo",
        "ld: hidden symbol `f' is referenced by DSO",
        "ld: relocation can not be used; recompile with -fPIC",
    ],
)
def test_each_tools_errors_are_found_amid_warnings(error):
    noise = b"warning: unused\n" * 20_000
    assert error in read_messages(io.BytesIO(noise + f"{error}\n".encode() + noise), True)


def test_ordinary_messages_are_kept_whole():
    assert read_messages(io.BytesIO(WARNING * 1000), False) == WARNING.decode() * 1000


def test_many_loud_steps_make_a_bounded_log(tmp_path):
    journal = Journal(ignore)
    for number in range(100):
        journal(StepFinished(number, "compile", "a.cpp", None, "ran", output="w" * 500_000))
    journal(StepFinished(100, "compile", "b.cpp", None, "failed", output=ERROR))
    log = Path(journal.write_log(tmp_path)).read_text()
    assert len(log) < 9 << 20 and ERROR in log


def test_a_loud_compiler_fills_neither_memory_nor_cache(work, monkeypatch):
    shout = 'yes "a.cpp:1:1: warning: again" | head -n 1000000 >&2'  # 26 MB
    text = f'case "$*" in *" -c "*) {shout}; c++ "$@"; s=$?; {shout}; exit $s;; esac\nexec c++ "$@"'
    monkeypatch.setenv("CXX", str(script(work.root / "loud", text)))
    cache = Path(os.environ["GPUBUILD_CACHE_DIR"])
    write_project(work)
    Build(work, ["a.cpp"])
    after_build = upkeep.usage(cache).bytes
    assert Build(work, ["a.cpp"]).ran == []
    assert after_build < 1 << 20 and upkeep.usage(cache).bytes < after_build + 50_000
    work.write("a.cpp", "int x = undeclared;")
    tracemalloc.start()
    try:
        with pytest.raises(BuildError, match=r"a\.cpp:1:9: error: .*undeclared"):
            Build(work, ["a.cpp"])
        assert tracemalloc.get_traced_memory()[1] < 10 << 20
    finally:
        tracemalloc.stop()
