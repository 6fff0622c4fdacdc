"""The HIP back end with a real compiler. Libraries are loaded, and no kernel runs."""

import json
import re
import sys

import pytest

from support import ran

pytestmark = [pytest.mark.backends, pytest.mark.usefixtures("rocm")]

HIP = ("--backend", "hip", "--arch", "gfx90a")
KERNEL = """
    __global__ void scale(float* x) { x[threadIdx.x] = sinf(x[0]) / x[1]; }
    void start(float* x) { scale<<<1, 64>>>(x); }
"""
ANSWER = 'extern "C" int answer() { return 42; }'
NATIVE = "#include <hip/hip_runtime.h>\n" + KERNEL + ANSWER
TORCH_KERNEL = f"""
    #include <c10/core/DeviceType.h>
    #include <cuda_runtime.h>
    #if !defined(USE_ROCM) || defined(__HIP_NO_HALF_OPERATORS__) || !__HIP_NO_HALF_CONVERSIONS__
    #error these are not the macros of torch's builder
    #endif
    {KERNEL}
    extern "C" int answer() {{ return cudaSuccess + c10::DeviceTypeName(c10::kMeta).size(); }}
"""


def targets_in(path):
    found = re.findall(rb"amdgcn-amd-amdhsa--(gfx\w+(?::\w+[+-])*)", path.read_bytes())
    return {name.decode() for name in found}


def test_no_gpu_and_no_list_gives_the_portable_one(work):
    work.write("a.hip", NATIVE)
    done = work.gpubuild("compile", "a.hip", "-o", "a.so", env={"HIP_VISIBLE_DEVICES": "-1"})
    assert "the portable list" in done.stderr
    assert targets_in(work.root / "a.so") >= {"gfx90a", "gfx942", "gfx1100"}
    assert work.call("a.so") == 42


def test_feature_suffixes_and_bundles(work):
    work.write("a.hip", NATIVE)
    env = {"PYTORCH_ROCM_ARCH": "gfx90a:xnack+;gfx942"}
    work.gpubuild("compile", "a.hip", "--emit", "fatbin", "-o", "a.co", env=env)
    assert (work.root / "a.co").read_bytes().startswith(b"__CLANG_OFFLOAD_BUNDLE__")
    assert targets_in(work.root / "a.co") == {"gfx90a:xnack+", "gfx942"}
    listed = work.gpubuild("arch", "--json", env=env | {"GPUBUILD_BACKEND": "hip"}).stdout
    assert json.loads(listed)["sass"] == ["gfx90a:xnack+", "gfx942"]


def test_nvcc_flags_and_headers_in_other_folders(work):
    header = "#pragma once\n#include <cuda_runtime.h>\ninline cudaError_t ok() {{ return {}; }}"
    work.write("my inc/é.cuh", header.format("cudaSuccess"))
    work.write("src/$(k).cu", f'#include "é.cuh"\n{KERNEL}\nint device() {{ return ok(); }}')
    host = work.write("src/host.cpp", "")
    host.write_bytes(
        b'\xef\xbb\xbf#define NAME "../my inc/\xc3\xa9.cuh" // \xff\n#include NAME\nint device();\n'
        b'extern "C" int answer() { return 10 * device() + ok(); }\n'
    )
    before = set(work.root.rglob("*"))
    command = ("compile", "src/$(k).cu", "src/host.cpp", "-I", "my inc", *HIP, "-o", "a.so", "--")
    command += ("--use_fast_math", "-gencode", "arch=compute_80,code=sm_80", "-lineinfo")
    work.build(*command)
    assert work.call("a.so") == 0
    assert {path.name for path in set(work.root.rglob("*")) - before} == {"a.so", "report.json"}
    assert not ran(work.build(*command))
    work.write("my inc/é.cuh", header.format("cudaErrorInvalidValue"))
    work.build(*command)
    assert work.call("a.so") == 11
    work.write("src/é.cuh", header.format("cudaErrorMemoryAllocation").replace("inline", "static"))
    work.build(*command)
    assert work.call("a.so") == 21


def test_errors_name_the_users_file_and_line(work):
    work.write("src/a.cu", "__global__ void k() {}\n\nint broken = ;\n")
    error = work.gpubuild("compile", "src/a.cu", *HIP, "-o", "a.so", status=1).stderr
    assert re.search(r"(?m)(^| )src/a.cu:3:", error), error


def test_a_header_that_only_device_code_includes_is_tracked(work):
    work.write("a.hip", f'#ifdef __HIP_DEVICE_COMPILE__\n#include "device.h"\n#endif\n{NATIVE}')
    work.write("device.h", "")
    work.gpubuild("compile", "a.hip", *HIP, "-o", "a.so")
    work.write("device.h", "#error edited\n")
    assert "edited" in work.gpubuild("compile", "a.hip", *HIP, "-o", "a.so", status=1).stderr


def test_the_output_does_not_depend_on_the_private_folder(work):
    work.write("a.cu", KERNEL + "const char* file = __FILE__;")
    outputs = []
    for _ in range(2):
        work.gpubuild("compile", "a.cu", *HIP, "--no-cache", "-o", "a.so")
        outputs.append((work.root / "a.so").read_bytes())
    assert outputs[0] == outputs[1]


def test_relocatable_device_code(work):
    work.write("a.cu", "__device__ int f();\n__global__ void k(int* x) { *x = f(); }\n" + ANSWER)
    work.write("b.cu", "__device__ int f() { return 7; }")
    command = ("compile", "a.cu", "b.cu", *HIP, "--simd", "native", "--openmp", "-o", "a.so")
    assert "undefined" in work.gpubuild(*command, status=1).stderr
    work.gpubuild(*command, "--rdc")
    assert (targets_in(work.root / "a.so"), work.call("a.so")) == ({"gfx90a"}, 42)


def test_jit_sees_an_edited_header(work):
    work.write("a.cu", f'#include "n.h"\n{KERNEL}\nextern "C" int answer() {{ return N; }}')
    code = """
        import gpubuild
        print(gpubuild.load("a", ["a.cu"], binding="none", backend="hip", arch="gfx90a").answer())
    """
    for number in ("1", "2"):
        work.write("n.h", f"#define N {number}")
        assert work.python(code) == number


def test_the_table_builds_a_torch_extension_with_torchs_hipify(work, relabelled_torch):
    work.write("a.cu", TORCH_KERNEL)
    work.write("pkg/__init__.py", "")
    work.write(
        "pyproject.toml",
        """
        [project]
        name = "pkg"
        version = "1"
        [[tool.gpubuild.extensions]]
        name = "pkg.a"
        binding = "torch"
        guard = false
        cuda = { sources = ["a.cu"], flags = ["-U__CUDA_NO_HALF_OPERATORS__"], archs = "9.0" }
        """,
    )
    env = {"PYTHONPATH": relabelled_torch(hip="5.7.31921"), "PYTORCH_ROCM_ARCH": "gfx942"}
    report = work.build("build", "--inplace", env=env)
    assert "utils/hipify" in str(ran(report, "hipify")[0]["commands"])
    (library,) = work.root.glob("pkg/a.*.so")
    assert (targets_in(library), work.call(library)) == ({"gfx942"}, 4)


def test_the_drop_in_builds_a_cuda_extension(work, rocm, relabelled_torch, call_after_torch):
    work.write("a.cu", TORCH_KERNEL)
    work.write(
        "setup.py",
        f"""
        from setuptools import setup
        from gpubuild.torch import CUDA_HOME, IS_HIP_EXTENSION, ROCM_HOME
        from gpubuild.torch import BuildExtension, CUDAExtension

        assert (CUDA_HOME, IS_HIP_EXTENSION, ROCM_HOME) == (None, True, {str(rocm)!r})
        flags = ["--use_fast_math", "-U__CUDA_NO_HALF_OPERATORS__", "--offload-arch=gfx1100"]
        extension = CUDAExtension("a", ["a.cu"], extra_compile_args={{"nvcc": flags}})
        setup(name="a", ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}})
        """,
    )
    env = {"PYTHONPATH": relabelled_torch(hip="5.7.31921")}
    work.run(sys.executable, "setup.py", "build_ext", "--inplace", env=env)
    (library,) = work.root.glob("a.*.so")
    assert targets_in(library) == {"gfx1100"}
    assert call_after_torch(library, rocm / "lib/libamdhip64.so") == 4
