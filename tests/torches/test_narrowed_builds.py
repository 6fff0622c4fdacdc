"""One extension through each front door: it is narrowed, passes --verify, loads and computes."""

import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.torches

# The table's defaults, given to the other doors too so that they share cached steps.
FLAGS = ["-O3", "-DNDEBUG"]
USE = """
import torch
{loading}
try:
    module.scale(torch.ones(2, 2), 2)
except RuntimeError as error:
    assert "x has 2 dimensions" in str(error), error
else:
    raise AssertionError("a matrix was accepted")
assert module.scale(torch.arange(3.0), 2).tolist() == [0, 2, 4]
assert module.is_cpu(torch._C.DispatchKey.CPU)
print("works")
"""
IMPORT = USE.format(loading="from package import scale as module")
SETUP = f"""
    from setuptools import setup
    from torch.utils.cpp_extension import BuildExtension, CUDAExtension
    extension = CUDAExtension("package.scale", ["scale.cu"], extra_compile_args={FLAGS})
    setup(name="package", ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}})
"""
TABLE = """
    [project]
    name = "package"
    version = "1"
    [[tool.gpubuild.extensions]]
    name = "package.scale"
    binding = "torch"
    sources = ["scale.cu"]
"""
HOST_ONLY = """
    #include <torch/extension.h>
    torch::Tensor twice(torch::Tensor x) { return torch::add(x, x); }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
"""


@pytest.fixture
def project(work):
    shutil.copy(Path(__file__).with_name("scale.cu"), work.root)
    work.write("package/__init__.py", "")
    return work


def assert_narrowed_and_verified(report):
    (source,) = report["sources"]
    assert source["narrowed"], source
    assert any("verified" in note for note in report["notes"]), report["notes"]


def test_by_the_drop_in(project, torch):
    project.write("setup.py", SETUP)
    command = (torch.python, "setup.py", "build_ext", "--inplace")
    report = torch.build(project, "run", "--verify", "--", *command)
    assert torch.run(project, IMPORT) == "works"
    assert_narrowed_and_verified(report)


def test_by_a_table(project, torch):
    project.write("pyproject.toml", TABLE)
    report = torch.build(project, "build", "--inplace", "--verify", GPUBUILD_PYTHON=torch.python)
    assert torch.run(project, IMPORT) == "works"
    assert_narrowed_and_verified(report)


def test_by_load(project, torch):
    call = f"load('scale', ['scale.cu'], extra_cuda_cflags={FLAGS})"
    loading = f"from torch.utils.cpp_extension import load\nmodule = {call}"
    project.write("use.py", USE.format(loading=loading))
    report = torch.build(project, "run", "--verify", "--", torch.python, "use.py")
    assert_narrowed_and_verified(report)


@pytest.mark.skipif(not shutil.which("clang++-16"), reason="needs clang++-16")
def test_with_clang_as_the_host_compiler(work, torch):
    if torch.name not in ("2.4", "2.8", "2.16"):
        pytest.skip("one torch of each C++ ABI and standard is enough")
    work.write("twice.cpp", HOST_ONLY)
    command = ("compile", "twice.cpp", "--binding", "torch", "-o", "twice.so", "--verify")
    report = torch.build(work, *command, CXX="clang++-16", GPUBUILD_PYTHON=torch.python)
    assert torch.run(work, "import torch, twice; print(twice.twice(torch.ones(1)).item())") == "2.0"
    assert any("clang" in step["commands"][0][0] for step in report["steps"])
    assert_narrowed_and_verified(report)
