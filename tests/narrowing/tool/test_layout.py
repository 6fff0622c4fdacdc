"""The assumptions about torch's include folder, on the installed torch and on broken ones."""

from importlib import metadata

import pytest
from tiny_torch import write_operators

from gpubuild.narrowing.tool.torch_layout import examine


@pytest.fixture
def root(work):
    write_operators(work, "first", "second")
    work.write("site/torch/include/torch/extension.h", "")
    return work.root / "site/torch/include"


def test_the_installed_torch_keeps_to_the_assumptions():
    layout = examine(str(metadata.distribution("torch").locate_file("torch/include")), False)
    assert layout.problem == layout.operators_problem == ""
    assert {"empty", "empty_symint", "empty_out"} <= set(layout.operators["empty"].split())
    assert "sort_values_stable" in layout.operators["sort_ops"].split()
    assert "ATen/native/cuda/Loops.cuh" in layout.kernel_headers
    assert "c10/cuda/CUDAGuard.h" not in layout.kernel_headers


@pytest.mark.parametrize(
    "line",
    [
        "#define SECOND 2",
        "inline bool operator==(Tensor, int);",
        "template <> struct Traits<int> {};",
        "static Registry registry(1);",
        "using namespace c10;",
        "namespace elsewhere {",
    ],
)
def test_an_operator_header_that_does_more_has_to_be_read(root, line):
    assert examine(str(root), False).operators["second"] == "second"
    with (root / "ATen/ops/second.h").open("a") as header:
        header.write(f"{line}\n")
    layout = examine(str(root), False)
    assert not layout.problem and line[:20] in layout.operators_problem


def test_headers_that_lead_to_a_kernel_are_found(work, root):
    work.write(root / "ATen/a.cuh", "")
    work.write(root / "ATen/b.h", '#include "a.cuh"')
    work.write(root / "c10/c.h", "#  include <ATen/b.h>")
    work.write(root / "c10/d.h", "#include <thrust/sort.h>")
    work.write(root / "c10/e.h", "#include <thrust/complex.h>\n/* __global__ */")
    found = examine(str(root), False).kernel_headers
    assert found == ["ATen/a.cuh", "ATen/b.h", "c10/c.h", "c10/d.h"]


def test_other_headers_count_as_torchs_only_if_its_folder_is_not_shared(root):
    for is_shared, other in ((True, None), (False, "zlib.h")):
        layout = examine(str(root), is_shared)
        assert layout.name_of(f"{root}/ATen/Functions.h") == "ATen/Functions.h"
        assert layout.name_of(f"{root}/zlib.h") == other
