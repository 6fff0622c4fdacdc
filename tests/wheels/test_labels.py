"""Local versions, requirements on torch, and the check of the stable ABI."""

from dataclasses import replace

import pytest
from install_support import write_wheel
from packaging.version import Version
from wheels_support import TORCH_LIBRARY, library

from gpubuild.environment import Environment
from gpubuild.errors import BuildError
from gpubuild.machine.torch import Torch
from gpubuild.pyproject.publishing.contents import binaries_of
from gpubuild.pyproject.publishing.label import Label, cuda_of, labelled
from gpubuild.pyproject.publishing.stable_abi import stable_floor
from gpubuild.pyproject.shipping.archives import Member, read_wheel


def test_versions_sort_as_the_releases_do():
    labels = [Label("12.8", "2.9"), Label("12.8", "2.10"), Label("13.0", "2.9")]
    versions = [Version(f"1.0+{label.local_version}") for label in labels]
    assert versions == sorted(versions) and str(versions[1]) == "1.0+cu.12.8.torch.2.10"


@pytest.mark.parametrize(
    ("local", "cuda"),
    [
        ("cu.13.0.torch.2.14.cu124", "13.0"),
        ("cpu.torch.2.9", "cpu"),
        ("cu128", "12.8"),
        ("pt26cu124", "12.4"),
        ("cu12torch2.6", None),
        ("gabc123", None),
        (None, None),
    ],
)
def test_the_cuda_of_a_local_version(local, cuda):
    assert cuda_of(local) == cuda


def test_a_label_reaches_every_name_and_keeps_the_projects_own_bounds(tmp_path):
    requires = ["Torch[opt]>=2.9.1", "torchvision", 'torch<3; extra == "old"']
    files = {"p_k-1.0+g1.data/scripts/run": "", "p_k-1.0+g1.txt": ""}
    wheel = write_wheel(tmp_path, "p_k", "1.0+g1", files, requires)
    members, path = read_wheel(wheel), "p_k-1.0+g1.dist-info/METADATA"
    members[path] = Member(members[path].data + "\nVersion: é\nRequires-Dist: torch\n".encode())
    name, members = labelled(wheel.name, members, Label("12.8", "2.9"))
    stem = "p_k-1.0+cu.12.8.torch.2.9.g1"
    assert name == f"{stem}-py3-none-any.whl"
    assert {f"{stem}.data/scripts/run", "p_k-1.0+g1.txt"} < members.keys()
    assert members[f"{stem}.dist-info/METADATA"].data.decode().splitlines()[2:] == [
        "Version: 1.0+cu.12.8.torch.2.9.g1",
        "Requires-Dist: torchvision",
        'Requires-Dist: torch<3; extra == "old"',
        "Requires-Dist: torch[opt]==2.9.*,>=2.9.1",
        *("", "Version: é", "Requires-Dist: torch"),  # the description
    ]


def floor_of(tmp_path, code, *stamps):
    """The floor of binaries that have this code and these stamps, beside torch 2.14."""
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libtorch_cpu.so").write_bytes(library(f"#define RELEASE 1\n{TORCH_LIBRARY}"))
    (binary,) = binaries_of({"m.so": Member(library(code))})
    binaries = [replace(binary, stamp={"torch": "2.14.0", **stamp}) for stamp in stamps]
    torch = Torch(tmp_path, "2.14.0", None, None, None)
    return stable_floor(binaries, torch, Environment.current())


def flag(text):
    return {"flags": {"host": [text]}}


STABLE = {"torch_stable_abi": "2.10"}
CALLS = 'extern "C" int {0}(); int use() {{ return {0}(); }}'


@pytest.mark.parametrize(
    ("stamps", "floor"),
    [
        ([STABLE], (2, 10)),
        ([STABLE, flag("-DTORCH_TARGET_VERSION=0x020b000000000000ULL")], (2, 11)),
        ([flag("-DTORCH_TARGET_VERSION=((2ULL << 56) | (10ULL << 48))")], (2, 14)),
        ([flag("-DTORCH_STABLE_ONLY")], (2, 14)),
        ([{"torch_stable_abi": "2.6"}], (2, 14)),  # no header holds a binary to that
        ([STABLE, {}], None),
    ],
)
def test_the_floor_is_the_newest_that_a_binary_claims(tmp_path, stamps, floor):
    assert floor_of(tmp_path, CALLS.format("aoti_torch_dtype_float32"), *stamps) == floor


@pytest.mark.parametrize("symbol", ["_ZN2at15get_num_threadsEv", "cblas_isamax", "_ZN3c103newEv"])
def test_any_other_symbol_of_torch_is_outside_the_stable_abi(tmp_path, symbol):
    with pytest.raises(BuildError, match="uses what is not part of it"):
        floor_of(tmp_path, CALLS.format(symbol), STABLE)
