"""A plain target of the user's takes the suffix that the project's code is written for."""

import pytest
from table_support import project

from gpubuild.backends.cuda.targets import CudaTargetChooser
from gpubuild.flags.nvcc import parse_options

NEEDS_90A = """
    __global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }
"""


@pytest.mark.parametrize(
    ("arch", "archs", "flags", "expected"),
    [
        ("9.0", "compute_90a", "", "sm_90a"),
        ("9.0", "9.0a;compute_90", "", "sm_90a"),
        ("9.0", None, "-arch=sm_90a", "sm_90a"),
        ("9.0", None, "-gencode arch=compute_90a,code=compute_90a", "sm_90a"),
        ("10.3;12.0", "10.0f", "", "sm_103f sm_120"),
        ("10.3", "10.0f;10.3a", "", "sm_103a"),
        ("10.3", "10.0a", "", "sm_103"),
        ("10.0a", "10.0f", "", "sm_100a"),
    ],
)
def test_which_suffix(context, toolkit, arch, archs, flags, expected):
    chooser = CudaTargetChooser(context(arch=arch), toolkit, archs, parse_options(flags.split()))
    assert str(chooser.choose()) == expected


@pytest.mark.slow
@pytest.mark.parametrize("variable", ["GPUBUILD_ARCH", "TORCH_CUDA_ARCH_LIST"])
def test_a_table_whose_kernel_needs_the_suffix(work, inspect, variable):
    project(work, 'cuda.sources = ["k.cu"]\ncuda.archs = "9.0a"\n').write("k.cu", NEEDS_90A)
    work.gpubuild("build", "--inplace", env={variable: "9.0"})
    assert inspect(*work.root.glob("pk/*.so"))["sass"] == ["90a"]
