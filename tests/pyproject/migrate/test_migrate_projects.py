"""The table that `migrate` prints builds the device code that the project's setup.py builds."""

import sys

import pytest
from elftools.elf.elffile import ELFFile
from projects import PROJECTS

from support import Workspace

pytestmark = pytest.mark.projects

# How many modules hold device code, and a use of the package with its result.
EXPECTED = {
    "torchsort": (1, "soft_rank(torch.tensor([[5.0, 1, 9]]))", "[[2.0, 1.0, 3.0]]"),
    "torch-scatter": (3, "scatter_max(torch.arange(3), torch.tensor([1, 1, 0]))[0]", "[2, 1]"),
}


def device_code(package):
    """The fatbins of each module that was built in place."""
    found = {}
    for path in package.glob("*.so"):
        with path.open("rb") as file:
            section = ELFFile(file).get_section_by_name(".nv_fatbin")
            found[path.name.partition(".")[0]] = section.data() if section else None
    return found


@pytest.mark.parametrize("name", EXPECTED)
def test_same_device_code(name, tmp_path):
    project, package = PROJECTS[name], name.replace("-", "_")
    env = {**project.env, "GPUBUILD_ARCH": "9.0"}
    scripted, migrated = (Workspace(project.unpack(tmp_path / each)) for each in ("old", "new"))
    scripted.gpubuild("run", "--", sys.executable, *project.command, env=env)

    migrated.gpubuild("migrate", "--write")
    for old in ("setup.py", "setup.cfg"):
        (migrated.root / old).unlink()
    migrated.gpubuild("build", "--inplace", "--no-cache", env=env)

    expected, actual = (device_code(each.root / package) for each in (scripted, migrated))
    with_kernels, call, result = EXPECTED[name]
    assert sum(map(bool, expected.values())) == with_kernels
    assert actual.keys() == expected.keys()
    assert [module for module in expected if actual[module] != expected[module]] == []
    assert migrated.python(f"import torch, {package}; print({package}.{call}.tolist())") == result
