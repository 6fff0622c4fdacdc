"""A list of targets that a script writes into torch's variable is the project's."""

import re

import pytest
from gpuless_torch import BUILD, KERNEL, setup_call, write_gpuless_torch

from support import GPUBUILD

IMPORTS = "from setuptools import setup\nfrom gpubuild.torch import BuildExtension, CUDAExtension"
slow = pytest.mark.slow


@pytest.fixture
def build(work):
    def run(written, status=0, command=BUILD, **variables):
        sets = f"import os\nos.environ['TORCH_CUDA_ARCH_LIST'] = {written!r}\n"
        work.write("setup.py", sets + IMPORTS + setup_call("CUDAExtension('m', ['k.cu'])"))
        work.write("k.cu", KERNEL)
        return work.run(*command, env=write_gpuless_torch(work) | variables, status=status).stderr

    return run


def test_what_the_toolkit_lacks_is_dropped(work, build, inspect):
    said = build("Pascal;8.6", TORCH_CUDA_ARCH_LIST="9.0", CUDAARCHS="89")
    assert "sm_61 (the project's archs) is dropped" in said and "unlike your '9.0'" in said
    assert inspect("m.so")["sass"] == ["86"] and work.call("m.so") == 42


@slow
@pytest.mark.parametrize(
    ("written", "variables", "expected"),
    [
        ("6.1;9.0a", {"GPUBUILD_ARCH": "9.0"}, ["90a"]),
        ("", {"TORCH_CUDA_ARCH_LIST": "8.9"}, ["89"]),
    ],
)
def test_where_the_users_list_holds(build, inspect, written, variables, expected):
    build(written, **variables)
    assert inspect("m.so")["sass"] == expected


@pytest.mark.follows("with --arch, {error.fix}", "name the targets yourself")
@slow
@pytest.mark.parametrize(
    ("written", "advice"),
    [
        ("3.7+PTX;6.1", r"fix: with (--arch), choose from (\d+)"),
        ("2.0 2.1(2.0)", r"fix: name the targets yourself, as in (--arch) (\S+)"),
    ],
)
def test_a_list_of_no_use_names_the_flag_that_builds(work, build, written, advice):
    flag = re.search(advice, build(written, status=1)).groups()
    build(written, command=(*GPUBUILD, "run", *flag, "--", *BUILD))
    assert work.call("m.so") == 42


@slow
def test_the_users_own_list_is_never_thinned(build):
    said = build("6.1;8.0", status=1, TORCH_CUDA_ARCH_LIST="6.1;8.0")
    assert "cannot build for sm_61" in said
