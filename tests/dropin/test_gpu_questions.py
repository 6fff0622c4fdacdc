"""Build scripts that ask torch about GPUs, on a machine that has none."""

import re
import sys
import textwrap

import pytest
from gpuless_torch import BUILD, KERNEL, setup_call, write_gpuless_torch

from gpubuild.errors import UsageError
from gpubuild.torch._named_gpus import Unknown

slow = pytest.mark.slow
HEAD = """\
import torch
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CppExtension, CUDAExtension
"""
GATED = (
    "CUDAExtension('m', ['k.cu']) if torch.cuda.is_available() else CppExtension('m', ['c.cpp'])"
)
BY_CAPABILITY = (
    "CUDAExtension('m', ['k.cu'], extra_compile_args="
    "{'nvcc': ['-arch=sm_%d%d' % torch.cuda.get_device_capability()]})"
)
EVERY_DEVICE = """
    import setuptools
    from torch.cuda import device_count, get_device_capability
    print([get_device_capability(index) for index in range(device_count())])
"""


@pytest.fixture
def env(work):
    work.write("k.cu", KERNEL)
    work.write("c.cpp", 'extern "C" int answer() { return 0; }')
    return write_gpuless_torch(work)


def run(work, env, *flags, command=BUILD, status=0):
    return work.run(
        sys.executable, "-m", "gpubuild", "run", *flags, "--", *command, env=env, status=status
    )


def advised_flag(said):
    return re.search(r"fix: .*(--arch) (\S+)", said).groups()


@pytest.mark.follows("name the GPUs to build for, as in")
def test_left_out_kernels_get_a_warning_whose_flag_brings_them_back(work, env, inspect):
    work.write("setup.py", HEAD + setup_call(GATED))
    said = run(work, env).stderr
    assert "warning: setup.py asked torch.cuda.is_available() and saw no GPU" in said
    assert "back end: cpu" in said and work.call("m.so") == 0
    said = run(work, env, *advised_flag(said)).stderr
    assert said.count("are answered from '8.0'") == 1 and "warning" not in said
    assert inspect("m.so")["sass"] == ["80"] and work.call("m.so") == 42


@slow
def test_a_crash_is_explained_with_a_flag_that_builds(work, env, inspect):
    work.write("setup.py", HEAD + setup_call(BY_CAPABILITY))
    said = run(work, env, status=1).stderr
    assert "get_device_capability() and then failed" in said.splitlines()[-2]
    run(work, env, *advised_flag(said))
    assert inspect("m.so")["sass"] == ["80"] and work.call("m.so") == 42


@pytest.mark.follows("give that list to --arch")
@slow
def test_a_script_that_builds_for_one_of_two_named_gpus_gets_a_warning(work, env, inspect):
    work.write("setup.py", HEAD + setup_call(BY_CAPABILITY))
    env["TORCH_CUDA_ARCH_LIST"] = "9.0;8.0"
    assert "m gets no machine code for sm_90" in run(work, env).stderr
    assert "warning" not in run(work, env, "--arch", "9.0;8.0").stderr
    assert inspect("m.so")["sass"] == ["80", "90"] and work.call("m.so") == 42


@pytest.mark.parametrize(
    ("flavour", "named", "expected"),
    [
        ({}, {"TORCH_CUDA_ARCH_LIST": "12.0 8.6+PTX 9.0a"}, [(8, 6), (9, 0), (12, 0)]),
        (
            {"cuda": None, "hip": "6.4.0"},
            {"PYTORCH_ROCM_ARCH": "gfx1100;gfx90a:xnack+", "TORCH_CUDA_ARCH_LIST": "8.0"},
            [(9, 0), (11, 0)],
        ),
        pytest.param({}, {"GPUBUILD_ARCH": "8.9", "CUDAARCHS": "90"}, [(8, 9)], marks=slow),
        pytest.param({}, {"GPUBUILD_ARCH": "8.9", "SEES_GPU": "1"}, [(6, 1)], marks=slow),
        pytest.param({}, {"GPUBUILD_ARCH": "8.9", "GPUBUILD_BACKEND": "cpu"}, [], marks=slow),
        pytest.param({"cuda": None}, {"TORCH_CUDA_ARCH_LIST": "8.0"}, [], marks=slow),
    ],
)
def test_a_loop_over_the_devices_sees_each_target(work, flavour, named, expected):
    work.write("setup.py", EVERY_DEVICE)
    done = run(work, write_gpuless_torch(work, **flavour) | named)
    assert done.stdout == f"{expected}\n" and "saw no GPU" not in done.stderr


@slow
def test_a_back_end_alone_stands_for_the_portable_list(work, env):
    work.write("setup.py", EVERY_DEVICE)
    assert "(8, 0), (9, 0)" in run(work, env, "--backend", "cuda").stdout


def test_only_the_script_and_its_helpers_are_answered(work, env):
    asks = "import torch\nat_import = torch.cuda.is_available()\n"
    asks += "def now(): return torch.cuda.is_available()\n"
    for name in ("helper.py", "site-packages/library.py", "site-packages/torch/inner.py"):
        work.write(name, asks)
    code = """
        import setuptools, helper, library, torch.inner
        print(helper.at_import, library.now(), library.at_import, torch.inner.now())
        print(hasattr(torch.cuda.is_available, "__wrapped__"))
    """
    work.write("setup_cuda.py", code)
    done = run(work, env, "--arch", "8.0", command=(sys.executable, "setup_cuda.py", "install"))
    assert done.stdout.split() == ["True", "True", "False", "False", "True"]
    work.write("train.py", "import torch.utils.cpp_extension\n" + textwrap.dedent(code))
    done = run(work, env, "--arch", "8.0", command=(sys.executable, "train.py"))
    assert done.stdout.split() == ["False"] * 5 and "answered" not in done.stderr


@pytest.mark.parametrize(
    "imports",
    [
        "from torch.cuda import get_device_properties\nimport gpubuild.torch",
        pytest.param("import gpubuild.torch\nfrom torch.cuda import *", marks=slow),
    ],
)
def test_a_script_that_imports_the_drop_in_by_itself(work, env, imports):
    shown = "print(gpu.name, gpu.major, gpu.warp_size, f'{gpu.total_memory / 2**30:.1f}')"
    work.write("setup.py", f"{imports}\ngpu = get_device_properties('cuda:1')\n{shown}")
    said = work.run(*BUILD, env=env | {"GPUBUILD_ARCH": "8.0 9.0"}).stdout
    assert said == "NVIDIA sm_90 9 32 <total_memory:unknown-without-a-GPU>\n"


@pytest.mark.follows("import gpubuild.torch first, and name")
@slow
def test_a_question_before_that_import_gets_advice_that_builds(work, env):
    asks = "import torch\nfrom setuptools import setup\nwith_gpu = torch.cuda.is_available()\n"
    imports = "from gpubuild.torch import BuildExtension, CppExtension, CUDAExtension\n"
    call = setup_call(GATED.replace("torch.cuda.is_available()", "with_gpu"))
    work.write("setup.py", asks + imports + call)
    assert "fix: import gpubuild.torch first" in work.run(*BUILD, env=env).stderr
    work.write("setup.py", imports + asks + call)
    work.run(*BUILD, env=env | {"GPUBUILD_ARCH": "8.0"})
    assert work.call("m.so") == 42


@pytest.mark.parametrize("use", [int, bool, lambda count: count > 80, lambda count: count == 132])
def test_nothing_is_decided_by_a_property_that_a_target_does_not_settle(use):
    with pytest.raises(UsageError, match="multi_processor_count"):
        use(Unknown("multi_processor_count") * 2)


@slow
def test_such_a_property_is_not_compiled_in(work, env):
    count = "str(torch.cuda.get_device_properties(0).multi_processor_count)"
    extension = f"CppExtension('m', ['c.cpp'], define_macros=[('SMS', {count})])"
    work.write("setup.py", HEAD + setup_call(extension))
    assert "multi_processor_count" in run(work, env, "--arch", "8.0", status=1).stderr


@slow
@pytest.mark.parametrize(
    ("code", "flags", "status", "expected"),
    [
        ("assert torch.cuda.device_count()", (), 1, "device_count() and then failed"),
        ("torch.cuda.is_available() or exit('no')", (), 1, "fix: name the GPUs"),
        (
            "os.environ['TORCH_CUDA_ARCH_LIST'] = '8.0'; assert not torch.cuda.is_available()",
            (),
            0,
            "kernels are left out",
        ),
        ("torch.cuda.is_available(); torch.cuda.synchronize()", ("--arch=8.0",), 1, "but uses it"),
        ("try: torch.cuda.device_count()\nexcept Exception: pass", ("--arch=native",), 1, "a GPU"),
        ("torch.cuda.get_device_name()", ("--arch=gfx942",), 1, "not an NVIDIA architecture"),
    ],
)
def test_how_other_scripts_end(work, env, code, flags, status, expected):
    work.write("setup.py", f"import os, torch\n{code}")
    assert expected in run(work, env, *flags, status=status).stderr


@slow
def test_a_cpu_torch_is_named_as_the_cause(work):
    work.write("setup.py", EVERY_DEVICE)
    said = run(work, write_gpuless_torch(work, cuda=None), "--arch", "8.0").stderr
    assert "has neither CUDA nor ROCm" in said


@slow
def test_a_build_without_kernels_does_not_pass_for_one_with_them(work, env):
    work.write("setup.py", HEAD + setup_call("CppExtension('m', ['c.cpp'])"))
    assert "back end: cpu" in run(work, env, "--backend", "cuda").stderr
    work.write("setup.py", HEAD + setup_call("CUDAExtension('m', ['c.cpp'])"))
    assert re.search("back end: cuda .*no source has kernels", run(work, env).stderr)


@slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_under_an_installers_hooks(work, env, inspect, installer):
    work.write("setup.py", HEAD + setup_call(BY_CAPABILITY))
    work.write("pyproject.toml", '[build-system]\nrequires = ["setuptools"]')
    install = (sys.executable, "-m", "gpubuild", "install", ".", "--installer", installer)
    install += ("--python", sys.executable)
    offline = ("--", "--no-index", "--no-deps", "--target", "out")
    said = work.run(*install, *offline, env=env, status=1).stderr
    flag = advised_flag(said.splitlines()[-1])
    assert work.run(*install, *flag, *offline, env=env).stderr.count("are answered from") == 1
    assert inspect("out/m.so")["sass"] == ["80"] and work.call("out/m.so") == 42


@slow
def test_with_the_installed_torch(work):
    code = """
        import setuptools, torch
        from torch.utils.cpp_extension import _get_cuda_arch_flags
        assert torch.cuda.is_available() and torch.accelerator.device_count() == 2
        assert torch.cuda.get_device_capability(torch.device("cuda", 1)) == (9, 0)
        torch.cuda.set_device(1)
        assert torch.cuda.get_device_name(torch.cuda.current_device()) == "NVIDIA sm_90"
        assert torch.cuda.is_bf16_supported() and "sm_90" in torch.cuda.get_arch_list()
        torch.manual_seed(0)  # which asks for the devices too
        print(*_get_cuda_arch_flags())
    """
    work.write("setup.py", code)
    flags = run(work, {"CUDA_VISIBLE_DEVICES": ""}, "--arch", "8.6+PTX 9.0a").stdout
    assert re.findall(r",code=(\w+)", flags) == ["compute_86", "sm_86", "sm_90a"]


@slow
def test_torchs_own_builder_follows_arch(work, inspect):
    work.write("k.cu", KERNEL)
    takes_over = "import torch.utils.cpp_extension as c; c._write_ninja_file = c._write_ninja_file"
    work.write("setup.py", HEAD + takes_over + setup_call(GATED))
    said = run(work, {"CUDA_VISIBLE_DEVICES": ""}, "--arch", "8.6").stderr
    assert "takes over" in said and inspect("m.so")["sass"] == ["86"]


@slow
def test_a_function_that_was_replaced_already_is_left_alone(work, env):
    code = """
        import torch
        torch.cuda.is_available = lambda: False
        import gpubuild.torch
        print(torch.cuda.is_available())
    """
    work.write("setup.py", code)
    assert work.run(*BUILD, env=env | {"GPUBUILD_ARCH": "8.0"}).stdout == "False\n"
