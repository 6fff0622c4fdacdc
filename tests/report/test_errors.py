"""Failed builds end in a cause and a fix. Each message here comes from a real compiler."""

import json
import os
import re
import sysconfig
from pathlib import Path

import pytest

from gpubuild.errors import UsageError
from gpubuild.model import Extension, Options, Project, Settings, Source
from gpubuild.model.limits import MAX_SOURCES
from gpubuild.pipeline import plan_project
from support import ran

pytestmark = pytest.mark.usefixtures("no_named_toolkit")

ARCH = ("--arch", "8.0")


def test_all_problems_come_at_once_and_before_any_compile(work, refusal, kernel):
    work.write("notes.txt", "")
    (work.root / "wide.cpp").write_text("int x;", encoding="utf-16")
    sources = (kernel, "gone.cu", "notes.txt", "wide.cpp")
    error = refusal(*sources, "--arch", "6.0;7.0", "--report", "r.json", status=2)
    assert error.startswith("4 problems")
    for expected in ("gone.cu does not", "notes.txt is unknown", "UTF-16", "sm_60, sm_70", "12.9"):
        assert expected in error
    assert json.loads((work.root / "r.json").read_text())["steps"] == []


def test_a_missing_toolkit_does_not_hide_a_bad_list(refusal, kernel):
    env = {"CUDA_HOME": "/nowhere", "TORCH_CUDA_ARCH_LIST": "8"}
    error = refusal(kernel, env=env, status=2)
    assert "/nowhere/bin/nvcc" in error and "TORCH_CUDA_ARCH_LIST: '8'" in error


def test_missing_libraries_are_found_before_compiling(work, refusal, kernel):
    error = refusal(kernel, *ARCH, "-lnothing", "-lm", "-lnppnothing", "--report", "r.json")
    assert error.startswith("2 problems") and "libnothing" in error and "cuda-toolkit[npp]" in error
    assert json.loads((work.root / "r.json").read_text())["steps"] == []


def planned(work, *extensions, **project):
    events = []
    plan_project(Project(work.root, extensions, **project), Options(arch="8.0"), events.append)
    return [event.text for event in events if getattr(event, "warning", False)]


def extension(work, source, count=1, **settings):
    sources = (Source(source),) * count
    return Extension("x", work.root / "x.so", sources, settings=Settings(**settings))


def test_limits_and_clashes(work, kernel):
    with pytest.raises(UsageError, match="the limit is 20,000"):
        planned(work, extension(work, kernel, MAX_SOURCES + 1))
    with pytest.raises(UsageError, match="both be written"):
        planned(work, extension(work, kernel), extension(work, kernel))
    with pytest.raises(UsageError, match=r"gone\.o, which does not exist"):
        planned(work, extension(work, kernel, objects=("gone.o",)))


@pytest.mark.parametrize("settings", [{"simd": "native"}, {"host_flags": ("-march=native",)}])
def test_native_code_in_a_wheel_is_warned_of(work, settings):
    native = extension(work, work.write("a.cpp", "").name, **settings)
    assert planned(work, native) == []
    assert "Illegal instruction" in planned(work, native, for_shipping=True)[0]


def test_headers_of_another_toolkit_are_warned_of(work, kernel, toolkit):
    work.write("cuda-11.8/include/cuda_runtime_api.h", "#define CUDART_VERSION  11080\n")
    assert planned(work, extension(work, kernel, include_dirs=toolkit.include_dirs)) == []
    (warning,) = planned(work, extension(work, kernel, include_dirs=("cuda-11.8/include",)))
    assert "headers of CUDA 11.8" in warning


def test_one_syntax_error_among_twenty_files(work, refusal):
    names = [work.write(f"f{i}.cpp", f"int f{i}() {{ return {i}; }}").name for i in range(20)]
    work.write("f7.cpp", '#warning "error: a decoy"\nint f() { return 1 +; }\nint g() { oops; }')
    error = refusal(*names)
    assert "f7.cpp:2" in error and "oops" not in error and "decoy" not in error
    (log,) = Path(os.environ["GPUBUILD_CACHE_DIR"]).glob("v1/logs/*")
    assert error.endswith(f"full log: {log}\n") and "oops" in log.read_text()


LERP = "#include <math.h>\nfloat lerp(float a, float b, float t) { return a + t * (b - a); }\n"
CASES = {
    "lerp": ("a.cpp", LERP, ["--std", "20"], "C++20 brought std::lerp"),
    "lerp in CUDA": (
        "a.cu",
        LERP + "float f() { return lerp(1.f, 2.f, 3.f); }",
        ["--std", "20"],
        "2.13",
    ),
    "CUDA library": ("a.cu", "#include <nvjpeg_absent.h>", [], "'cuda-toolkit[nvjpeg]==13."),
    "pybind11": ("a.cpp", "#include <pybind11/absent.h>", [], "pip install pybind11"),
    "torch": ("a.cpp", "#include <torch/extension.h>", [], "--binding torch"),
    "THC": ("a.cu", "#include <THC/THCBlas.h>", [], "torch removed"),
    "mend that cannot apply": ("a.cpp", "#include <THC/THC.h>", [], "in place of THC/THC.h"),
    "own header": ("a.cpp", '#include "third_party/x.h"', [], "git submodule update"),
    "library in a flag": ("a.cpp", "", ["--link-flag=-lnothing"], "development package"),
    "intrinsic": (
        "a.cu",
        "__global__ void k(unsigned* x) { *x = __reduce_add_sync(1u, *x); }",
        ["--arch", "7.5;8.0"],
        "for compute_75.*--min-arch 80",
    ),
    "overload": (
        "a.cu",
        "__global__ void k(float2* x) { atomicAdd(x, *x); }",
        [],
        "for compute_80.*no instance of overloaded.*--arch sm_90",
    ),
    "instruction": (
        "a.cu",
        '__global__ void k() { asm volatile("cp.async.commit_group;"); }',
        ["--arch", "7.5;8.0"],
        "for sm_75.*--min-arch 80",
    ),
    "wgmma": (
        "a.cu",
        '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }',
        ["--arch", "9.0"],
        "9.0a alone",
    ),
    "no rdc": (
        "a.cu",
        "__device__ int f();\n__global__ void k(int* x) { *x = f(); }",
        [],
        "--rdc",
    ),
    "template kernel of another file": (
        "a.cu",
        "template <class T> __global__ void k(T*);\nvoid f() { k<int><<<1, 1>>>(nullptr); }",
        [],
        "-static-global-template-stub=false",
    ),
    "half": (
        "a.cu",
        "#include <cuda_fp16.h>\n__global__ void k(__half* x) { x[0] = x[1] + x[2]; }",
        ["--no-mend", "-D__CUDA_NO_HALF_OPERATORS__", "-D__CUDA_NO_HALF_CONVERSIONS__"],
        "-U__CUDA_NO_HALF_OPERATORS__",
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_known_error(work, refusal, case):
    name, text, flags, expected = CASES[case]
    error = refusal(work.write(name, text).name, *ARCH, *flags)
    assert re.search(expected if ".*" in expected else re.escape(expected), error, re.S), error
    assert "\nfix: " in error


def test_a_plain_mistake_gets_no_false_advice(work, refusal):
    work.write("a.cu", "__global__ void k(float* x) { *x = lerp_typo(*x); }")
    assert "fix:" not in refusal("a.cu", "--arch", "7.5")


def test_the_advice_for_a_template_kernel_works(work):
    work.write("a.cu", CASES["template kernel of another file"][1])
    work.write(
        "b.cu",
        """
        template <class T> __global__ void k(T*) {}
        template __global__ void k<int>(int*);
        extern "C" int answer() { return 42; }
        """,
    )
    command = ("compile", "a.cu", "b.cu", "-o", "a.so", *ARCH)
    advice = re.search(r"`-- (.*)`", work.gpubuild(*command, status=1).stderr)[1]
    work.gpubuild(*command, "--", *advice.split())
    assert work.call("a.so") == 42


def test_min_arch_builds_what_it_can(work, inspect):
    work.write("a.cu", CASES["intrinsic"][1])
    done = work.gpubuild("compile", "a.cu", "-o", "a.so", "--arch", "7.5;8.0", "--min-arch", "80")
    assert "not built for sm_75" in done.stderr and inspect("a.so")["sass"] == ["80"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.cpp", "a.cu"])
def test_type_in_a_dispatch_macro(work, refusal, name):
    work.write(
        name,
        """
        #include <ATen/core/Tensor.h>
        #include <ATen/Dispatch.h>
        void f(at::Tensor x) { AT_DISPATCH_FLOATING_TYPES(x.type(), "f", [&] {}); }
        """,
    )
    assert "x.scalar_type()" in refusal(
        name, *ARCH, "--binding", "torch", "--no-narrow", "--no-mend"
    )


@pytest.mark.toolchains
def test_glibc_2_41_with_cuda_12_9(work, kernel, refusal, toolchain):
    env = {"CXX": f"g++ --sysroot={toolchain('glibc-2.41')}"}
    flags = (kernel, *ARCH, "--emit", "obj")
    error = refusal(*flags, env=env | {"CUDA_HOME": toolchain("cuda-12.9")})
    assert "exception specification" in error and "CUDA 13.0 or later" in error
    work.gpubuild("compile", *flags, "-o", "k.o", env=env)


@pytest.mark.toolchains
def test_cusparse_is_mapped_to_its_package(work, refusal, toolchain):
    work.write("a.cu", "#include <cusparse.h>")
    error = refusal("a.cu", *ARCH, env={"CUDA_HOME": toolchain("cuda-12.9")})
    assert "libcusparse-dev cuda-version=12.9" in error


def test_missing_python_headers(work, refusal):
    # A Python whose headers are in a package that is not installed.
    work.write(
        "site/sitecustomize.py",
        "import sysconfig as s; p = s.get_paths()\n"
        "s.get_paths = lambda *a, **k: p | {'include': '/absent', 'platinclude': '/absent'}",
    )
    work.write("a.cpp", "")
    error = refusal("a.cpp", "--binding", "pybind11", env={"PYTHONPATH": work.root / "site"})
    assert re.search(r"Python\.h is not in /absent\nfix: .*apt install python3\.\d+-dev", error)


def test_host_fast_math_leaves_denormals_alone(work):
    work.write("a.cpp", 'extern "C" int answer() { return 42; }')
    flags = ("--host-fast-math", "--link-flag=-ffast-math", "--link-flag=-Ofast")
    work.gpubuild("compile", "a.cpp", "-o", "a.so", *flags, env={"CXX": "c++ -ffast-math"})
    code = "import ctypes; ctypes.CDLL('./a.so'); x = float('1e-310'); print(x * 2 > 0)"
    assert work.python(code) == "True"


CALLER = """
__device__ int f();
__global__ void k(int* x) { *x = f(); }
extern "C" int answer() { return 42; }
"""


@pytest.mark.parametrize("flags", [["--rdc", "--lto"], ["--", "-rdc=true", "-Xcompiler=-flto"]])
def test_rdc_and_host_lto(work, flags):
    work.write("a.cu", CALLER)
    work.write("b.cu", "__device__ int f() { return 1; }")
    report = work.build("compile", "a.cu", "b.cu", "-o", "a.so", *ARCH, *flags)
    assert ran(report, "device link") and work.call("a.so") == 42


@pytest.mark.slow
def test_a_device_link_with_lto_is_cached_under_nvidias_wheels(work):
    work.write("a.cu", CALLER)
    work.write("b.cu", "__device__ int f() { return 1; }")
    wheel = {"CUDACXX": Path(sysconfig.get_path("platlib"), "nvidia/cu13/bin/nvcc")}
    words = ("compile", "a.cu", "b.cu", "-o", "a.so", *ARCH, "--rdc", "--", "-dlto")
    assert ran(work.build(*words, env=wheel), "device link")
    assert not ran(work.build(*words, env=wheel))


def test_a_relocatable_object_with_no_device_link(work, refusal, kernel):
    work.write("b.cu", "__global__ void other() {}")
    work.gpubuild("compile", "b.cu", "-o", "b.o", "--emit", "obj", "--rdc", *ARCH)
    error = refusal(kernel, *ARCH, "--link-flag", "b.o")
    assert "__cudaRegisterLinkedBinary" in error and "rdc = true" in error
