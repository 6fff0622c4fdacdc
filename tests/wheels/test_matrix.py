"""Which cells a table and the flags make."""

import json

import pytest
from click.testing import CliRunner
from table_support import project
from wheels_support import PYTHON

from gpubuild.cli import _gpubuild

TORCH = 'binding = "torch"\n'
MATRIX = '[tool.gpubuild.matrix]\ntorch = ["2.14", "2.9", "2.10"]\npython = ["3.12", "3.10"]\n'


def listing(work, *flags):
    return CliRunner().invoke(_gpubuild, ["wheels", str(work.root), "--list", *flags])


def cells(work, *flags):
    done = listing(work, *flags)
    assert done.exit_code == 0, done.output
    return {cell["name"]: len(cell["also_serves"]) for cell in json.loads(done.stdout)["cells"]}


def test_the_listing_has_a_version_and_is_in_order_of_release(work):
    listed = json.loads(listing(project(work, TORCH + MATRIX)).stdout)
    assert listed["version"] == 1
    assert [cell["name"] for cell in listed["cells"]] == [
        f"torch{torch}-py{python}"
        for torch in ("2.9", "2.10", "2.14")
        for python in ("3.10", "3.12")
    ]
    assert listed["cells"][0] == {
        "name": "torch2.9-py3.10",
        "group": "torch2.9",
        "torch": "2.9",
        "cuda": None,
        "python": "3.10",
        "also_serves": [],
    }


def test_a_flag_replaces_one_list_however_it_is_separated(work):
    project(work, TORCH + MATRIX)
    assert list(cells(work, "--torch=2.6", "--cuda", "12.6, cpu;12.6", "--python=3.11")) == [
        "torch2.6-cpu-py3.11",
        "torch2.6-cu126-py3.11",
    ]


def test_a_script_takes_flags_or_a_table_that_has_only_the_matrix(work):
    work.write("setup.py", "import torch")
    assert list(cells(work, "--torch=2.9")) == [f"torch2.9-py{PYTHON}"]
    work.write("pyproject.toml", MATRIX + 'exclude = [{ torch = "2.14" }, { python = "3.10" }]')
    assert list(cells(work)) == ["torch2.9-py3.12", "torch2.10-py3.12"]


ABI3, STABLE = 'abi3 = "3.10"\n', 'torch-stable-abi = "2.9"\n'
SECOND = '[[tool.gpubuild.extensions]]\nname = "pk._D"\nbinding = "torch"\nsources = "d.c"\n'


@pytest.mark.parametrize(
    ("keys", "flags", "expected"),
    [
        (ABI3, ["--torch=2.9"], {"torch2.9-py3.10": 1}),
        (
            ABI3,
            ["--torch=2.9", "--python=3.13,3.14,3.14t"],
            {"torch2.9-py3.13": 1, "torch2.9-py3.14t": 0},
        ),
        # The default wheels of 2.9 and 2.10 are for CUDA 12.8, and that of 2.14 for 13.0.
        (STABLE, ["--python=3.10"], {"torch2.9-py3.10": 1, "torch2.14-py3.10": 0}),
        (STABLE + ABI3, ["--cuda=13.0"], {"torch2.9-cu130-py3.10": 5}),
        (STABLE + ABI3, ["--torch=2.98,2.99"], {"torch2.98-py3.10": 1, "torch2.99-py3.10": 1}),
        (
            STABLE + SECOND,
            ["--torch=2.9,2.10", "--python=3.10"],
            {"torch2.9-py3.10": 0, "torch2.10-py3.10": 0},
        ),
    ],
)
def test_a_stable_abi_folds_the_cells_that_one_wheel_serves(work, keys, flags, expected):
    assert cells(project(work, TORCH + keys + MATRIX), *flags) == expected


def test_only_takes_a_cell_a_group_or_a_combination_that_was_folded(work):
    project(work, TORCH + MATRIX)
    assert list(cells(work, "--only=torch2.10-py3.12")) == ["torch2.10-py3.12"]
    assert list(cells(work, "--only=torch2.9")) == ["torch2.9-py3.10", "torch2.9-py3.12"]
    project(work, TORCH + ABI3 + MATRIX)
    assert list(cells(work, "--only=torch2.10-py3.12")) == ["torch2.10-py3.10"]


@pytest.mark.parametrize(
    ("keys", "flags", "said"),
    [
        # TOML reads this number as 3.1.
        ("[tool.gpubuild.matrix]\npython = [3.10]", [], 'such as "3.10" or "3.14t", in quotes'),
        (
            '[tool.gpubuild.matrix]\ntorch = "2.9, 2.10"',
            [],
            "pyproject.toml:14: tool.gpubuild.matrix",
        ),
        ('[tool.gpubuild.matrix]\npytorch = ["2.9"]', [], "did you mean torch?"),
        ('[tool.gpubuild.matrix]\npython = ["3.12"]', [], "no release of torch is named"),
        (MATRIX + "exclude = [{}]", [], "leaves nothing to build"),
        (MATRIX + 'exclude = [{ torch = "2.1" }]', [], "names torch 2.1, which the matrix lacks"),
        (MATRIX + 'requires = ["numpy 2"]', [], "'numpy 2' is not a requirement"),
        (MATRIX, ["--cuda=cu128"], '--cuda: expected one such as "12.8"'),
        (MATRIX, ["--torch=../2.9"], "--torch: expected"),
        (MATRIX, ["--torch="], "--torch: the list is empty"),
        (MATRIX, ["--python=3.9"], "needs 3.10 or later"),
        (MATRIX, ["--only=torch2.1"], "choose from torch2.9-py3.10"),
        (STABLE + MATRIX, ["--torch=2.6"], "for the stable ABI of torch 2.9 and later"),
    ],
)
def test_a_mistake_is_named_before_anything_is_fetched(work, keys, flags, said):
    done = listing(project(work, TORCH + keys), *flags)
    assert done.exit_code == 2 and said in done.output, done.output


def test_a_misspelt_header_and_a_wrong_folder_are_named(work):
    assert "neither a pyproject.toml nor a setup.py" in listing(work, "--torch=2.9").output
    work.write("pyproject.toml", MATRIX.replace("gpubuild", "gpu-build"))
    assert "rename [tool.gpu-build]" in listing(work).output
