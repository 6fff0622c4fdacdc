"""Preprocessing reads only the operator headers that a source may need."""

import re
from importlib import metadata

import pytest
from tiny_torch import build, write_operators, write_torch

from gpubuild.narrowing.tool import shortlist
from gpubuild.narrowing.tool.main import NarrowerOptions, narrow
from gpubuild.narrowing.tool.torch_layout import examine
from support import ran

ROOT = "site/torch/include"


@pytest.fixture
def tiny(work):
    """Without its header, a call of `twice` would quietly mean the global one."""
    lists = write_operators(work, "first", "twice", "other")
    work.write(
        f"{ROOT}/hidden.h",
        """
        inline int twice(long) { return -1; }
        inline int twice_cpu(long) { return -1; }
        #define FUNCTION [] { using namespace at; return twice(4); }()
        #define KERNEL [] { using namespace at::native; return twice_cpu(4); }()
        """,
    )
    return write_torch(work, {**lists, "macros.h": "#include <hidden.h>\n"})


def test_an_operator_that_nothing_spells_is_not_read(tiny):
    tiny.write(f"{ROOT}/ATen/ops/other.h", "#if 1\n#error it was read\n#endif\n")
    _, source = build(tiny, "at::twice(4)")
    assert source["narrowed"] and "preprocessed twice" not in source["reason"]
    assert tiny.call("m.so") == 8


@pytest.mark.parametrize(("macro", "value"), [("FUNCTION", 8), ("KERNEL", 12)])
def test_a_wrong_guess_costs_only_a_second_reading(tiny, macro, value):
    _, source = build(tiny, macro)
    assert source["narrowed"] and "preprocessed twice" in source["reason"]
    assert tiny.call("m.so") == value


def test_the_copied_lists_are_dependencies_and_the_scratch_folder_is_not(tiny, monkeypatch):
    (scratch := tiny.root / 'odd "tmp" é').mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    build(tiny, "at::twice(4)")
    assert not ran(build(tiny, "at::twice(4)")[0])
    tiny.write(f"{ROOT}/ATen/Functions.h", "namespace at { inline int twice(int) { return 7; } }")
    build(tiny, "at::twice(4)")
    assert tiny.call("m.so") == 7


def test_a_name_that_an_unread_header_gains_is_noticed(tiny):
    call = "[] { using namespace at; return thrice(4); }()"
    tiny.write(f"{ROOT}/hidden.h", "inline int thrice(long) { return -1; }\n")
    build(tiny, call)
    assert tiny.call("m.so") == -1
    with (tiny.root / ROOT / "ATen/ops/other.h").open("a") as header:
        header.write("namespace at {\ninline int thrice(int x) { return 3 * x; }\n}\n")
    build(tiny, call)
    assert tiny.call("m.so") == 12


def test_a_list_of_the_users_own_is_not_hidden(tiny):
    tiny.write("mine/ATen/Functions.h", "namespace at { inline int twice(int) { return 7; } }")
    _, source = build(tiny, "at::twice(4)", "-Imine")
    assert source["narrowed"] and tiny.call("m.so") == 7


def test_real_torch_narrows_to_the_same_code_either_way(work):
    root = str(metadata.distribution("torch").locate_file("torch/include"))
    body = "return torch::zeros({2}) + at::sum(x).sqrt_() + at::scatter(x, 0, x, x);"
    work.write("a.cpp", f"#include <torch/types.h>\nat::Tensor f(at::Tensor x) {{ {body} }}\n")
    layout, folder = examine(root, False), str(work.root / shortlist.FOLDER)
    layout_file = work.write("layout.json", layout.to_json())
    shortlist.main(str(layout_file), root, folder, str(work.root / "a.cpp"))
    flags = ["-std=c++20", f"-I{root}", f"-I{root}/torch/csrc/api/include", "-E", "a.cpp"]
    whole, short = (work.run("g++", *first, *flags).stdout for first in ([], [f"-I{folder}"]))
    assert len(short) < 0.7 * len(whole)
    short, omitted = shortlist.restore_list_paths(short, root, folder, str(work.root / "a.d"))
    settings = NarrowerOptions(layout, ["/usr/include/c++"], ["/usr"])
    texts = narrow(whole, settings)[0], narrow(short, settings, omitted)[0]
    codes = [re.sub(r"(?m)^# [0-9].*", "", text).split() for text in texts]
    assert codes[0] == codes[1]
