"""Fixes that need another CUDA release, host compiler or back end."""

import shlex

import pytest
from advice.doors import ANSWER, Compile, found
from table_support import describe_torch

follows, toolchains, backends = pytest.mark.follows, pytest.mark.toolchains, pytest.mark.backends
KERNEL = f"__global__ void fill(int* out) {{ *out = 1; }}\n{ANSWER}"
HIP_KERNEL = f"#include <hip/hip_runtime.h>\n{KERNEL}"
CONDA_GXX = "bin/x86_64-conda-linux-gnu-g++"


@follows("compile with conda-forge's gcc")
@toolchains
def test_a_glibc_that_is_too_new(work, toolchain):
    env = {"CXX": f"g++ --sysroot={toolchain('glibc-2.41')}", "CUDA_HOME": toolchain("cuda-12.9")}
    door = Compile(work, {"k.cu": KERNEL}, env=env)
    packages = found(r"`conda install (.*)`", door.fix())
    work.run("micromamba", "create", "-qy", "-p", work.root / "env", *packages)
    activated = work.run("micromamba", "run", "-p", work.root / "env", "printenv", "CXX")
    door.env["CXX"] = work.root / "env/bin" / activated.stdout.strip()
    assert door.answer() == 42


@follows("cannot read the headers of gcc 13")
@toolchains
def test_headers_of_a_gcc_that_is_too_new(work, toolchain):
    env = {"CUDAHOSTCXX": toolchain("gcc-13") / CONDA_GXX, "CUDA_HOME": toolchain("cuda-12.0")}
    door = Compile(work, {"k.cu": KERNEL}, env=env)
    door.added = ["--allow-unsupported-compiler"]
    door.follow(door.fix())
    assert door.answer() == 42


@follows("this CUDA does not accept that host compiler")
@toolchains
def test_a_host_compiler_that_only_nvccs_headers_refuse(work, toolchain):
    # The macro hides the version from the check before the build, as a wrapper can.
    door = Compile(work, {"k.cu": KERNEL}, env={"CUDAHOSTCXX": toolchain("gcc-13") / CONDA_GXX})
    door.added = ["--", "-Xcompiler=-U__GNUC__,-D__GNUC__=99"]
    door.follow(door.fix())
    assert door.answer() == 42


@follows("applies on x86 and is ignored elsewhere")
@toolchains
def test_an_x86_flag_for_arm(work, toolchain, inspect):
    clang = toolchain("llvm") / "usr/lib/llvm-19/bin/clang++"
    env = {"CXX": f"{shlex.quote(str(clang))} --target=aarch64-linux-gnu"}
    door = Compile(work, {"a.cpp": ANSWER}, env=env)
    door.added = ["--emit obj", "-- -mavx2"]
    door.added[1:] = ["--simd", *found(r"simd = (\S+)", door.fix())]
    door.build()
    assert inspect("m.so")["kind"] == "object"


@pytest.fixture
def hip(work, toolchain):
    env = {"ROCM_PATH": toolchain("rocm"), "PYTORCH_ROCM_ARCH": "gfx90a"}
    return Compile(work, {"k.hip": HIP_KERNEL}, env=env)


@follows("or set ROCM_PATH to its root", "set HIP_CLANG_PATH", "or set HIP_DEVICE_LIB_PATH")
@backends
@pytest.mark.parametrize(
    ("variable", "file"),
    [
        ("ROCM_PATH", "llvm"),
        ("HIP_CLANG_PATH", "llvm/bin/clang++"),
        ("HIP_DEVICE_LIB_PATH", "**/ocml.bc"),
    ],
)
def test_a_part_of_rocm_is_elsewhere(work, hip, variable, file):
    right = next(hip.env["ROCM_PATH"].glob(file)).parent
    hip.env[variable] = work.root
    hip.env[found(r"set (\w+) to", hip.fix())[0]] = right
    assert hip.answer() == 42


@follows("set ROCM_PATH to a ROCm {major}")
@backends
def test_a_rocm_that_is_not_torchs(work, hip, machine):
    describe_torch(work.root, "2.99.0")
    (work.root / "torch/utils").symlink_to(machine.torch.root / "utils")  # for hipify
    header = (hip.env["ROCM_PATH"] / "include/hip/hip_version.h").read_text()
    (major,) = found(r"define HIP_VERSION_MAJOR +(\d+)", header)
    work.write("torch/version.py", f"__version__ = '2.99.0'\nhip = '{major}.0.1'")
    work.write("empty.c", "")
    for library in work.root.glob("torch/lib/*.so"):
        work.run("cc", "-shared", "empty.c", "-o", library)
    version = "#define HIP_VERSION_MAJOR 1\n#define HIP_VERSION_MINOR 7"
    work.write("old/include/hip/hip_version.h", version)
    right, hip.env["ROCM_PATH"], hip.added = hip.env["ROCM_PATH"], "old", ["--binding torch"]
    hip.env[found(rf"set (\w+) to a ROCm {major}", hip.fix())[0]] = right
    assert hip.answer() == 42


@follows("add one with --arch {minimum}", "such as 'gfx90a;gfx942'")
@backends
@pytest.mark.parametrize(
    ("flags", "pattern"), [("--min-arch gfx942", r"--arch (\w+)"), ("--arch 8.0", r"('.*')")]
)
def test_targets_that_hip_cannot_use(hip, flags, pattern):
    hip.added = [flags]
    hip.added += ["--arch", shlex.join(found(pattern, hip.fix()))]
    assert hip.answer() == 42


@follows("such as 'pvc,bmg'")
@backends
def test_targets_that_sycl_cannot_use(work, toolchain):
    env = {"GPUBUILD_BACKEND": "sycl", "CMPLR_ROOT": toolchain("oneapi"), "GPUBUILD_ARCH": "8.0"}
    door = Compile(work, {"a.cpp": ANSWER}, env=env)
    door.added = [*found(r"with (--\w+)", door.fix()), "cpu"]
    assert door.answer() == 42


@follows("or leave out {reason} to have")
@backends
def test_intel_targets_without_ocloc(work, toolchain):
    env = {"CMPLR_ROOT": toolchain("oneapi"), "TORCH_XPU_ARCH_LIST": "pvc"}
    door = Compile(work, {"a.sycl": ANSWER}, env=env)
    del door.env[found(r"leave out (\w+)", door.fix())[0]]
    assert door.answer() == 42
