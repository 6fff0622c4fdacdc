"""Raw flags mean what they mean to nvcc."""

import re
import sys
from pathlib import Path

import pytest

from gpubuild.flags.nvcc import parse_options
from support import ran

ESCAPED = [
    r"-DA=\"1.0\"",
    r'-DB="a,b"',
    r"-DC=\"a\,b\"",
    r'-DD="a\\n"',
    r'-DE="a\n"',
    r"-DF=\"a b\"",
    r"-Xcompiler=-DG=\\\"1\\\"",
    r"-Xcompiler=-DH=\"1\"",
]


def test_escapes_are_read_as_nvcc_reads_them(work, toolkit):
    work.write("k.cu", "")
    macros = work.run(toolkit.nvcc, "-E", "-Xcompiler=-dM", *ESCAPED, "k.cu").stdout
    theirs = dict(re.findall(r"(?m)^#define ([A-H]) (.*)$", macros))
    ours = dict(value.removeprefix("-D").split("=") for _, value in parse_options(ESCAPED))
    assert ours == theirs and ours["A"] == '"1.0"'


@pytest.mark.parametrize(
    "flags",
    [
        ["-dlto", "-arch=sm_75"],
        pytest.param(["-rdc=true", "-gencode=arch=compute_75,code=lto_75"], marks=pytest.mark.slow),
    ],
)
def test_device_lto_follows_arch_and_links_with_nvidias_wheels(work, flags):
    work.write("twice.cu", "__device__ int twice(int x) { return 2 * x; }")
    work.write("k.cu", "__device__ int twice(int);\n__global__ void k(int* x) { *x = twice(*x); }")
    wheels = next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/cu13"))
    arguments = ("compile", "k.cu", "twice.cu", "--arch", "8.0", "-o", "k.so", "--", *flags)
    report = work.build(*arguments, env={"CUDA_HOME": wheels})
    # Only the device link makes machine code.
    assert not ran(report, "ptxas") and ran(report, "device link")
    assert re.search(r"machine code +sm_80\n", work.gpubuild("inspect", "k.so").stdout)
    work.python("import ctypes; ctypes.CDLL('./k.so')")
