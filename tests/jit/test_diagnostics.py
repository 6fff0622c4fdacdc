import asyncio
import re
import textwrap
from pathlib import Path

import pytest

import gpubuild
from gpubuild.engine import Engine

HOST = """\
    template <class T> int size(T x) { return x.size(); }
    const char* text = "a\\n";
    int f() { return first; }

    int g() { return size(1) + 2; }
    """
DEVICE = """
template <class T> __device__ void call(T x) { x.absent(); }
__global__ void kernel(int* out) {
  *out = mistyped;
  call(3);
}
"""


def here(words):
    """The place in this file where `words` first stand."""
    before, _, _ = Path(__file__).read_text().partition(words)
    return f"{__file__}:{len(before.splitlines())}"


def failure(**sources):
    with pytest.raises(gpubuild.BuildError) as raised:
        gpubuild.load_inline("m", **sources, binding="none", arch="8.0")
    return raised.value.cause


def test_every_error_is_at_the_line_that_was_written():
    made = "\nint h() {{ return x{}; }}".format(2 + 2)  # noqa: UP032
    said = failure(cpp_sources=["int right;", textwrap.dedent(HOST), made])
    places = re.findall(r"(?m)^(\S+:\d+):\d+: +(?:error|required)", said)
    assert places == [here("first;"), "cpp_sources[2]:2", here("size(1)"), here("x.size")]
    assert f"{here('first;').rpartition(':')[2]} | int f() {{ return first; }}" in said
    assert "main.cpp:" not in said.partition("\n")[2]


@pytest.mark.parametrize("late_tool", ["cicc", "cudafe++"])
def test_the_errors_of_a_kernel_whichever_front_end_fails_first(late_tool, monkeypatch):
    run = Engine.run

    async def run_late(engine, step):
        await asyncio.sleep(2 if step.tool == late_tool else 0)
        return await run(engine, step)

    monkeypatch.setattr(Engine, "run", run_late)
    said = failure(cuda_sources=DEVICE)
    assert f'{here("mistyped")}: error: identifier "mistyped"' in said
    assert f"{here('x.absent')}: error:" in said and f"at {here('all(3)')}" in said


def test_warnings_are_at_those_lines_too(capsys):
    source = """
        extern "C" int answer() { int idle; return 42; }
    """
    assert gpubuild.load_inline("w", source, binding="none", host_flags=["-Wall"]).answer() == 42
    assert re.search(rf"{re.escape(here('idle'))}:\d+: warning", capsys.readouterr().err)


def test_a_flood_of_errors_is_cut_short():
    said = failure(cpp_sources="\n".join(f"int a{n} = b{n}_absent;" for n in range(40)))
    assert "cpp_sources:30:" in said and said.endswith("and 10 more errors")
