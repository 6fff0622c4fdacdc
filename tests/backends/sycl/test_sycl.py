"""The SYCL back end with real icpx. Kernels run on the CPU device."""

import shutil
import sys
import zipfile

import pytest

from support import ran

pytestmark = [pytest.mark.backends, pytest.mark.usefixtures("oneapi")]

KERNEL = """
    #include <sycl/sycl.hpp>
    #ifdef __FAST_MATH__
    #error fast math was not asked for
    #endif
    #ifdef __SYCL_DEVICE_ONLY__
    #include "value.h"
    #else
    #define VALUE -1
    #endif
    extern "C" int answer() {
      sycl::queue queue(sycl::cpu_selector_v);
      int* result = sycl::malloc_shared<int>(1, queue);
      queue.single_task([=] { *result = VALUE; }).wait();
      return *result;
    }
"""


@pytest.fixture
def kernel(work):
    work.write("value.h", "#define VALUE 42")
    return lambda name: work.write(name, KERNEL)


def test_jit_runs_a_kernel_and_sees_a_header_of_the_device_code_change(work, kernel):
    kernel("a.sycl")
    code = 'import gpubuild; print(gpubuild.load("a", ["a.sycl"], binding="none").answer())'
    assert work.python(code) == "42"
    work.write("value.h", "#define VALUE 43")
    assert work.python(code) == "43"


def test_a_wheel_from_the_table(work, kernel, oneapi):
    kernel("a.cpp")
    work.write(
        "host.cpp",
        """
        #ifdef __INTEL_LLVM_COMPILER
        #error this is for CXX
        #endif
        extern "C" int threads() {
          int count = 0;
        #pragma omp parallel num_threads(3) reduction(+ : count)
          ++count;
          return count;
        }
        """,
    )
    work.write("pkg/__init__.py", "")
    work.write(
        "pyproject.toml",
        """
        [project]
        name = "pkg"
        version = "1"
        [tool.setuptools]
        packages = ["pkg"]
        [[tool.gpubuild.extensions]]
        name = "pkg.a"
        sources = ["host.cpp"]
        guard = false
        openmp = true
        simd = "native"
        sycl.sources = [{ path = "a.cpp", compile-as = "sycl" }]
        """,
    )
    work.build("build", "--inplace")
    assert work.call(next(work.root.glob("pkg/a.*.so"))) == 42
    assert not ran(work.build("build", "--wheel", "dist"), "sycl", "compile")
    site = work.root / "env/lib/python3/site-packages"
    zipfile.ZipFile(next(work.root.glob("dist/*.whl"))).extractall(site)
    (library,) = site.glob("pkg/a.*.so")
    assert str(oneapi) not in work.run("readelf", "-d", library).stdout
    for each in (oneapi / "lib").glob("*.so*"):  # as Intel's wheels would install them
        (work.root / "env/lib" / each.name).symlink_to(each)
    assert (work.call(library), work.call(library, "threads")) == (42, 3)


@pytest.mark.skipif(shutil.which("ocloc") is not None, reason="ocloc is installed")
def test_ahead_of_time_targets_need_ocloc(work, kernel):
    env = {"TORCH_XPU_ARCH_LIST": "pvc,bmg"}
    error = work.gpubuild("compile", kernel("a.sycl"), "-o", "a.so", env=env, status=1).stderr
    assert "TORCH_XPU_ARCH_LIST asks for pvc bmg" in error and "intel-ocloc" in error


def test_icpx_hands_the_arch_list_to_ocloc(work, kernel, program):
    program("ocloc", 'echo "error: ocloc got $*" >&2; exit 1')
    env = {"TORCH_XPU_ARCH_LIST": "pvc;bmg"}
    error = work.gpubuild("compile", kernel("a.sycl"), "-o", "a.so", env=env, status=1).stderr
    assert "ocloc got" in error and "-device pvc,bmg" in error


@pytest.fixture
def answer_of_setup(work, oneapi, call_after_torch):
    def build_and_call(script, env):
        work.write("setup.py", script)
        work.run(sys.executable, "setup.py", "build_ext", "--inplace", env=env)
        # conda's OpenCL runtime needs a newer libstdc++ than torch would load.
        return call_after_torch(next(work.root.glob("a.*.so")), oneapi / "lib/libstdc++.so.6")

    return build_and_call


def test_sycl_extension(work, kernel, relabelled_torch, answer_of_setup):
    kernel("a.sycl")
    work.write("value.h", "#define VALUE FROM_FLAGS")
    script = """
        from setuptools import setup
        from gpubuild.torch import BuildExtension, SyclExtension

        flags = {"sycl": ["-DFROM_FLAGS=7"], "nvcc": ["--not-for-icpx"]}
        extension = SyclExtension("a", ["a.sycl"], extra_compile_args=flags)
        setup(name="a", ext_modules=[extension], cmdclass={"build_ext": BuildExtension})
    """
    env = {"PYTHONPATH": relabelled_torch(xpu="20250302")}
    assert answer_of_setup(script, env) == 7


def test_a_script_that_swaps_the_compiler(kernel, oneapi, answer_of_setup):
    kernel("a.cpp")
    script = f"""
        import os
        from setuptools import setup
        from gpubuild.torch import BuildExtension, CppExtension

        class WithIcpx(BuildExtension):
            def build_extensions(self):
                for name in ("compiler_so", "compiler_cxx", "linker_so"):
                    getattr(self.compiler, name)[0] = "{oneapi}/bin/icpx"
                super().build_extensions()
                assert "CXX" not in os.environ

        extension = CppExtension(
            "a", ["a.cpp"], extra_compile_args=["-fsycl"], extra_link_args=["-fsycl"]
        )
        setup(name="a", ext_modules=[extension], cmdclass={{"build_ext": WithIcpx}})
    """
    assert answer_of_setup(script, {"CXX": None}) == 42
