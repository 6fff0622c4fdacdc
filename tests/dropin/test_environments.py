"""Torches, Pythons and toolkits laid out as in other environments. tests/torches has real ones."""

import json
import os
import shutil
import sys
import sysconfig
from dataclasses import replace

import pytest

from gpubuild.environment import Environment
from gpubuild.machine.python import find_python
from gpubuild.machine.torch import find_torch
from support import ran

SITE = "prefix/lib/python3.11/site-packages"
ANSWER = 'extern "C" int answer() { return VALUE; }\n'
CHECK_FAIL = """
    #include <string>
    namespace c10::detail {
    void torchCheckFail(const char*, const char*, unsigned, const std::string&) {}
    }
    char also_in_old_wheels[] = "NSt7__cxx1112basic_string";
"""
PACKAGE = """
    from .version import __version__
    class ops:
        loaded_libraries = set()
"""
OLD_BUILDER = """
    def load(name,
             sources: Union[str, List[str]],
             extra_cflags=None, extra_cuda_cflags=None, extra_ldflags=None,
             extra_include_paths=None, build_directory=None, verbose=False,
             with_cuda: Optional[bool] = None, is_python_module=True):
        pass
"""
SETUP = """
    import setuptools
    from gpubuild.torch import CUDA_HOME, BuildExtension, CppExtension, CUDAExtension
    extension = {extension}
    setuptools.setup(name="m", ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}})
"""
BUILD = ("run", "--", sys.executable, "setup.py", "build_ext", "--inplace")


def fake_torch(work, version="2.14.0", cuda=None, folder=f"{SITE}/torch"):
    """Enough of a torch to build against. An empty archive stands for each library."""
    work.write(f"{folder}/version.py", f"__version__ = '{version}'\ncuda = {cuda!r}\nhip = None")
    work.write(f"{folder}/__init__.py", PACKAGE)
    for name in ("c10", "torch", "torch_cpu", "torch_python"):
        work.write(f"{folder}/lib/lib{name}.so", "!<arch>\n")
    return work.root / folder


def found(work, *folders):
    own_path = tuple(str(work.root / folder) for folder in folders or [SITE])
    return find_torch(
        replace(find_python(Environment.current()), executable="another", own_path=own_path)
    )


def compile_with_torch(work, source="m.cpp", *more, status=0):
    arguments = ("compile", source, "--binding", "torch", "-o", "m.so", *more)
    return work.gpubuild(*arguments, env={"PYTHONPATH": work.root / SITE}, status=status)


@pytest.mark.parametrize("abi", [0, 1])
def test_the_abi_is_that_of_torchs_own_functions(work, abi):
    library = fake_torch(work) / "lib/libc10.so"
    work.write("c10.cpp", CHECK_FAIL)
    flags = ("-std=c++17", "-shared", "-fPIC", f"-D_GLIBCXX_USE_CXX11_ABI={abi}")
    work.run("g++", *flags, "c10.cpp", "-o", library)
    work.write("m.cpp", "#include <cstddef>\n" + ANSWER)
    compile_with_torch(work, "m.cpp", "-DVALUE=_GLIBCXX_USE_CXX11_ABI")
    assert work.call("m.so") == abi


@pytest.mark.parametrize(("version", "defined"), [("2.8.0", True), ("2.9.0", False)])
def test_pybind11s_abi_is_torchs_up_to_2_8(work, version, defined):
    library = fake_torch(work, version) / "lib/libtorch_python.so"
    library.write_text("/* __pybind11_internals_v4_gcc_libstdcpp_cxxabi1011__ */ INPUT(-lm)")
    work.write(
        "m.cpp",
        """
        extern "C" int answer() {
        #ifdef PYBIND11_BUILD_ABI
          const char* id = PYBIND11_COMPILER_TYPE PYBIND11_STDLIB PYBIND11_BUILD_ABI;
          return __builtin_strcmp(id, "_gcc_libstdcpp_cxxabi1011") == 0;
        #endif
          return 0;
        }
        """,
    )
    compile_with_torch(work)
    assert work.call("m.so") == defined


@pytest.mark.parametrize("links_are_left", [False, True])
def test_condas_headers_are_in_the_prefix(work, links_are_left):
    root = fake_torch(work)
    header = work.write("prefix/include/ATen/ATen.h", "#if __cplusplus < 202002L\n#error\n#endif")
    work.write("prefix/include/torch/csrc/api/include/torch/all.h", "#include <left.h>")
    work.write(f"{SITE}/torch/include/left.h", "#include <ATen/ATen.h>\n#define VALUE 7")
    if links_are_left:
        (root / "include/ATen").symlink_to(header.parent)
    torch = found(work)
    assert (torch.include_dirs[0], torch.required_std) == (str(work.root / "prefix/include"), 20)
    work.write("m.cpp", "#include <torch/all.h>\n" + ANSWER)
    compile_with_torch(work, "m.cpp", "--no-narrow")
    assert work.call("m.so") == 7


def test_a_wheel_in_a_conda_prefix_keeps_its_own_headers(work):
    root = fake_torch(work)
    work.write("prefix/include/ATen/ATen.h", "")
    work.write(f"{SITE}/torch/include/ATen/ATen.h", "")
    assert found(work).include_dirs[0] == str(root / "include")


def editable_torch(work, built_in, version_in):
    """The checkout's torch/lib always exists, since it holds sources."""
    checkout = work.root / "my checkout"
    root = fake_torch(work, "2.15.0a0+git1", folder=f"{built_in}/torch")
    work.write("my checkout/torch/CMakeLists.txt", "")
    work.write("my checkout/torch/lib/libshm/core.cpp", "")
    work.write("my checkout/torch/utils/cpp_extension.py", "# the builder")
    (work.root / SITE / "torch").mkdir(parents=True, exist_ok=True)
    (root / "__init__.py").rename(checkout / "torch/__init__.py")
    (root / "version.py").rename(work.root / version_in / "torch/version.py")
    origin = {"url": checkout.as_uri(), "dir_info": {"editable": True}}
    work.write(f"{SITE}/torch-2.15.0a0.dist-info/direct_url.json", json.dumps(origin))
    work.write(f"{SITE}/torch-2.15.0a0.dist-info/METADATA", "Name: torch\nVersion: 2.15.0a0\n")
    return root


@pytest.mark.parametrize("path", [[SITE], [SITE, "my checkout"], ["my checkout", SITE]])
@pytest.mark.parametrize(
    ("built_in", "version_in"), [(SITE, SITE), (SITE, "my checkout"), ("my checkout",) * 2]
)
def test_an_editable_torch_is_linked_where_it_was_built(work, path, built_in, version_in):
    root = editable_torch(work, built_in, version_in)
    torch = found(work, *path)
    assert (torch.library_dir, torch.include_dirs[0]) == (f"{root}/lib", f"{root}/include")
    assert (torch.release, torch.builder_source) == ((2, 15), "# the builder")


def test_an_imported_editable_torch_passes_over_the_checkouts_stale_libraries(work):
    root = editable_torch(work, SITE, SITE)
    work.write("my checkout/torch/lib/libc10.so", "stale")
    work.write("my checkout/torch/__init__.py", "")
    code = "import torch, gpubuild.torch as builder; print(builder.TORCH_LIB_PATH)"
    assert work.python(code, {"PYTHONPATH": f"my checkout{os.pathsep}{SITE}"}) == f"{root}/lib"


def test_a_torch_without_cuda_is_named_as_the_cause(work):
    fake_torch(work, "2.14.0+cpu")
    generated = "#include <c10/cuda/impl/cuda_cmake_macros.h>"
    work.write(f"{SITE}/torch/include/c10/cuda/CUDAMacros.h", generated)
    work.write("k.cu", "#include <c10/cuda/CUDAMacros.h>")
    said = compile_with_torch(work, "k.cu", "--arch", "8.0", status=1).stderr
    assert "warning: torch 2.14.0+cpu has no CUDA" in said
    assert "fix: this torch has no CUDA; install a CUDA build" in said


@pytest.mark.parametrize(
    ("home", "cause"), [(None, "does not match torch's CUDA 10.2"), ("gone", "there is no")]
)
def test_a_toolkit_that_does_not_fit_is_an_error_and_not_a_build_without_kernels(work, home, cause):
    fake_torch(work, cuda="10.2")
    work.write("m.cpp", "")
    work.write("k.cu", "")
    choice = "CUDAExtension('m', ['k.cu']) if CUDA_HOME else CppExtension('m', ['m.cpp'])"
    work.write("setup.py", SETUP.format(extension=choice))
    env = {"PYTHONPATH": SITE, "CUDA_HOME": home and work.root / home}
    said = work.gpubuild(*BUILD, env=env, status=1).stderr
    assert cause in said and "cuda-version=10.2" in said


def test_condas_linker_folder_leaves_the_cache_on_and_never_stale(work):
    def tools_run():
        env = {"PYTHONPATH": SITE} | dict.fromkeys(("CFLAGS", "LDFLAGS"), f"-B {work.root}/compat")
        return {step["tool"] for step in ran(work.build(*BUILD, env=env))}

    def add_program(name, flags=""):
        text = f'#!/bin/sh\nexec {shutil.which(name)} "$@" {flags}\n'
        work.write(f"compat/{name}", text).chmod(0o755)

    fake_torch(work)
    work.write("m.cpp", ANSWER.replace("VALUE", "1"))
    work.write("setup.py", SETUP.format(extension="CppExtension('m', ['m.cpp'])"))
    work.write("compat/README", "")
    add_program("ld")
    assert {"preprocess", "compile", "link"} <= tools_run()
    assert not tools_run()
    add_program("ld", "--defsym=other=answer")
    assert tools_run() == {"link"}
    assert work.call(next(work.root.glob("m.*.so")), "other") == 1
    add_program("as")
    assert "compile" in tools_run() and "compile" in tools_run()


@pytest.mark.parametrize(("asked", "kept"), [(None, []), ("-g", ["-g"])])
def test_every_debug_flag_of_pythons_own_is_left_out(work, asked, kept):
    fake_torch(work)
    work.write("m.cpp", "")
    work.write("setup.py", SETUP.format(extension="CppExtension('m', ['m.cpp'])"))
    recorded = {**sysconfig.get_config_vars(), "CFLAGS": "-g -O2 -g -Wall -g3"}
    work.write(f"{SITE}/debians_flags.py", f"build_time_vars = {recorded!r}")
    env = {"PYTHONPATH": SITE, "_PYTHON_SYSCONFIGDATA_NAME": "debians_flags", "CFLAGS": None}
    report = work.build(*BUILD, env={**env, "CPPFLAGS": asked})
    (command,) = ran(report, "compile")[0]["commands"]
    assert "-Wall" in command and [word for word in command if word.startswith("-g")] == kept


def load(work, arguments, prelude="", **env):
    """What `answer` returns in the library that the drop-in's `load` builds."""
    call = f"builder.load('m', {arguments}, is_python_module=False)"
    code = (
        f"import ctypes, gpubuild.torch as builder\n{prelude}\nprint(ctypes.CDLL({call}).answer())"
    )
    return int(work.python(code, {"PYTHONPATH": SITE, "TORCH_CUDA_ARCH_LIST": "8.0", **env}))


def test_positions_in_load_are_those_of_the_installed_release(work):
    fake_torch(work, "2.6.0")
    work.write(f"{SITE}/torch/utils/cpp_extension.py", OLD_BUILDER)
    work.write("folder/value.h", "#define VALUE 42")
    work.write("m.cpp", "#include <value.h>\n" + ANSWER)
    assert load(work, "['m.cpp'], [], [], ['-lm'], ['folder'], with_sycl=False") == 42


def test_a_projects_warning_flags_do_not_reach_torchs_headers_in_load(work):
    fake_torch(work)
    work.write(f"{SITE}/torch/include/c10/loose.h", "inline int cut(double x) { return x; }")
    work.write("m.cpp", "#include <c10/loose.h>\n" + ANSWER.replace("VALUE", "cut(3.5)"))
    assert load(work, "['m.cpp'], ['-Wconversion', '-Werror']") == 3


def test_load_reads_the_modules_flags_and_folders(work):
    fake_torch(work, cuda="13.0")
    work.write("extra/tens.h", "#define TENS 40")
    work.write("cudnn/include/units.h", 'extern "C" int units();')
    work.write("units.c", "int units(void) { return 2; }")
    (work.root / "cudnn/lib").mkdir()
    work.run("gcc", "-c", "-fPIC", "units.c", "-o", "cudnn/lib/libunits.a")
    work.write(
        "k.cu",
        """
        #include <tens.h>
        #include <units.h>
        #ifdef __CUDA_NO_HALF_OPERATORS__
        #error it was removed
        #endif
        extern "C" int answer() { return HUNDREDS + TENS + units(); }
        """,
    )
    prelude = "builder.COMMON_NVCC_FLAGS[0] = '-DHUNDREDS=100'; builder.CUDNN_HOME = 'cudnn'"
    arguments = "['k.cu'], extra_ldflags=['-lunits']"
    assert load(work, arguments, prelude, CUDA_INC_PATH="extra") == 142
