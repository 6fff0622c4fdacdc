"""The narrower reuses its last selection only where it would select the same again."""

import itertools

import pytest

from gpubuild.narrowing.tool import selection
from gpubuild.narrowing.tool.main import NarrowerOptions, narrow
from gpubuild.narrowing.tool.torch_layout import examine

HEADER = """
namespace at {
inline int one() { return 1; }
inline int two() { return one() + ONE; }
namespace native { inline int three() { return 3; } }
}
"""
USES = ["at::one()", "at::one() + 7", "at::two()", "at::native::three()", "three()", "own"]


@pytest.fixture
def narrowed(work):
    work.write("include/torch/extension.h", HEADER)
    layout = examine(str(work.root / "include"), False)

    def run(use, one="1", path=None, **options):
        work.write("a.cpp", f"#include <torch/extension.h>\nint f() {{ return {use}; }}\n")
        text = work.run("g++", f"-I{work.root}/include", f"-DONE={one}", "-E", "a.cpp").stdout
        return narrow(text, NarrowerOptions(layout, **options), None, path)

    return run


def test_after_any_change_the_result_is_that_of_a_fresh_run(work, narrowed):
    path = str(work.root / "selection.json")
    cases = [{"use": use} for use in USES]
    for change in ({"one": "2"}, {"for_device": True}, {"empties_bodies": False}):
        cases.append({"use": "at::two()", **change})
    fresh = [narrowed(**case) for case in cases]
    for first, second in itertools.permutations(range(len(cases)), 2):
        narrowed(**cases[first], path=path)
        assert narrowed(**cases[second], path=path) == fresh[second]


def test_words_that_torch_lacks_need_no_new_selection(work, narrowed, monkeypatch):
    path = str(work.root / "selection.json")
    narrowed("at::two()", path=path)
    monkeypatch.delattr(selection, "DeclarationIndex")
    assert "one() + 1" in narrowed("at::two() + own * 3", path=path)[0]
