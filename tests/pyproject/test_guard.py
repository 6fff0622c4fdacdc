"""The import guard, around a real torch extension and a real CUDA one."""

import shlex
import sys
import zipfile

import pytest
from elftools.elf.elffile import ELFFile
from fake_driver import fake_driver
from table_support import (
    BINARY,
    KERNEL,
    MODULE,
    Venv,
    answer,
    describe_torch,
    hook,
    import_error,
    project,
)

from gpubuild.environment import Environment
from gpubuild.machine.python import find_python
from gpubuild.machine.torch import find_torch
from gpubuild.pyproject.guard_runtime import _runs_on
from support import Workspace

TORCH = find_torch(find_python(Environment.current()))
USES_C10 = """
#include <c10/core/Device.h>
extern "C" int answer() { return c10::Device("cuda:42").index(); }
"""


@pytest.fixture(scope="module")
def torch_wheel(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("torch"))
    work.write("device.cpp", USES_C10)
    project(work, 'binding = "torch"', sources='sources = "device.cpp"\n')
    built = work.gpubuild("build", "--wheel", "dist", "--no-cache")
    return work.root / built.stdout.strip()


@pytest.fixture(scope="module")
def for_sm_86(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("cuda"))
    work.write("csrc/k.cu", KERNEL)
    project(work, sources='sources = ["csrc/*.c", "csrc/*.cu"]\n')
    work.gpubuild("build", "--arch", "8.6", "--no-cache")
    return work


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    return fake_driver(tmp_path_factory.mktemp("driver"))


def unpack(wheel, folder):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)


def test_it_imports_before_torch_and_without_gpubuild(torch_wheel, work):
    target = Venv(work.root / "venv", "torch")
    unpack(torch_wheel, target.site)
    use = "import pk._C, torch; print(pk._C.library.answer(), torch.cuda.is_initialized())"
    assert work.run(target.python, "-c", use).stdout == "42 False\n"
    # The binary finds torch's libraries by itself too.
    by_path = f"import ctypes; print(ctypes.CDLL({str(target.site / BINARY)!r}).answer())"
    assert work.run(target.python, "-c", by_path).stdout == "42\n"
    with (target.site / BINARY).open("rb") as file:
        tags = ELFFile(file).get_section_by_name(".dynamic").iter_tags()
        paths = [getattr(t, "runpath", None) or getattr(t, "rpath", None) for t in tags]
    assert list(filter(None, paths)) == ["$ORIGIN/../torch/lib"]


def test_another_torch_is_named_with_the_command_that_mends_it(torch_wheel, work):
    unpack(torch_wheel, work.root)
    describe_torch(work.root, "2.99.0")
    error = import_error(work)
    assert f"False pk._C was built for torch {TORCH.version}, but this is torch 2.99.0" in error
    assert error.endswith("install --force-reinstall --no-deps --no-cache-dir PATH/TO/ITS/SOURCE")
    work.write("pk-1.0.dist-info/INSTALLER", "pip")
    assert import_error(work).endswith("--no-cache-dir --no-binary pk pk")
    work.write("pk-1.0.dist-info/direct_url.json", '{"url": "file:///my%20src", "dir_info": {}}')
    assert import_error(work).endswith("--no-cache-dir '/my src'")
    work.write("pk-1.0.dist-info/INSTALLER", "uv")
    assert " uv pip install --python " in import_error(work)


def test_the_command_that_the_guard_prints_works(work):
    project(work, 'mode = "opt-in"').gpubuild("build", "--enable", "all")
    (work.root / BINARY).write_bytes(b"damaged")
    work.run("sh", "-c", import_error(work).partition("build it again: ")[2])
    assert answer(work) == 42


def test_a_module_of_another_name_is_a_build_error(work):
    project(work).write("csrc/module.c", MODULE.replace("PyInit__C", "PyInit_other"))
    assert "defines a module called other" in work.gpubuild("build", status=1).stderr


def test_a_patch_release_is_blamed_only_if_the_load_fails(torch_wheel, work):
    unpack(torch_wheel, work.root)
    version = "{}.{}.99".format(*TORCH.release)
    describe_torch(work.root, version)
    error = import_error(work)
    assert "does not load: " in error and "libc10.so" in error
    assert f"built for torch {TORCH.version}, not {version}" in error


def test_no_torch_at_all(torch_wheel, work):
    unpack(torch_wheel, work.root)
    done = work.run(Venv(work.root / "venv").python, "-c", "import pk._C", status=1)
    assert f"was built for torch {TORCH.version}, and torch is not installed" in done.stderr


def test_the_stable_abi_accepts_any_later_torch(work):
    work.write("a.cpp", 'extern "C" int answer() { return TORCH_TARGET_VERSION >> 48; }')
    keys = 'binding = "torch"\ntorch-stable-abi = "2.10"\nabi3 = "3.10"'
    project(work, keys, sources='sources = "a.cpp"\n').gpubuild("build")
    for version in ("2.99.0", "2.9.1"):
        describe_torch(work.root / version, version)
    use = "import pk._C; print(hex(pk._C.library.answer()))"
    assert work.python(use, {"PYTHONPATH": "2.99.0"}) == "0x20a"
    assert "needs torch 2.10 or later" in import_error(work, env={"PYTHONPATH": "2.9.1"})


@pytest.mark.parametrize(
    ("gpus", "visible", "uncovered"),
    [
        ("86 89", None, None),
        ("90", None, "sm_90\nfix: GPUBUILD_ARCH=9.0 "),
        ("86 90", None, "sm_90\nfix: GPUBUILD_ARCH=8.6,9.0 "),
        ("86 90", "0", None),
        ("87", None, "sm_87\nfix: GPUBUILD_ARCH=8.7 "),
        ("90", "0", "sm_90"),
        ("90", "", None),
    ],
)
def test_an_uncovered_gpu_gets_one_warning(for_sm_86, machine, gpus, visible, uncovered):
    env = {**machine(gpus), "CUDA_VISIBLE_DEVICES": visible}
    done = for_sm_86.run(sys.executable, "-c", "import pk._C; print(pk._C.answer)", env=env)
    assert done.stdout == "42\n"
    if uncovered:
        assert (
            f"built for sm_86, so its kernels cannot run on this machine's {uncovered}"
            in done.stderr
        )
        assert shlex.join(["build", "--inplace", str(for_sm_86.root)]) in done.stderr
    else:
        assert not done.stderr


def test_a_wheel_that_pip_builds_says_that_it_is_for_this_gpu(for_sm_86, machine):
    said = hook(for_sm_86, "build_wheel('dist')", env=machine(90)).stderr
    assert "sm_90" in said and "this wheel is for this machine's GPUs" in said
    shipped = for_sm_86.gpubuild("build", "--dry-run", "--wheel", "dist", env=machine(90)).stdout
    assert "sm_80" in shipped


@pytest.mark.parametrize(
    ("target", "gpus"),
    [
        ("sm_80", [80, 86]),
        ("sm_90a", [90]),
        ("sm_100f", [100, 103]),
        ("compute_86", [86, 90, 100, 103, 120]),
        ("compute_90a", [90]),
        ("compute_100f", [100, 103]),
    ],
)
def test_which_gpus_run_a_target(target, gpus):
    assert [gpu for gpu in (75, 80, 86, 90, 100, 103, 120) if _runs_on(target, gpu)] == gpus


@pytest.mark.gpu
def test_the_real_driver_is_asked_without_initialising_cuda(work):
    work.write("csrc/k.cu", KERNEL)
    project(work, sources='sources = ["csrc/*.c", "csrc/*.cu"]\n')
    # 3 is CUDA_ERROR_NOT_INITIALIZED.
    code = """
import ctypes, pk._C
print(ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
"""
    for arch, warns in (("native", False), ("7.5", True)):
        work.gpubuild("build", "--arch", arch)
        done = work.run(sys.executable, "-c", code)
        assert (done.stdout, "cannot run on this machine's" in done.stderr) == ("3\n", warns)
