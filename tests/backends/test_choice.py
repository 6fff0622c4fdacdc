"""Which back end is picked, and the errors that need no toolkit."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from gpubuild.backends import choice as backend_choice
from gpubuild.backends.hip import toolkit as rocm
from gpubuild.backends.host import xcode as apple
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.machine.torch import Torch

ALL = ("cuda", "sycl", "metal")


@pytest.fixture
def pick(monkeypatch):
    def pick(offered, requested=None, flavour=None, toolkits=(), devices=(), allow_cpu=True):
        def backend(name):
            return SimpleNamespace(
                has_toolkit=lambda machine: name in toolkits,
                has_device=lambda machine: name in devices,
            )

        monkeypatch.setattr(backend_choice, "open_backend", backend)
        versions = ["1.0" if name == flavour else None for name in ("cuda", "hip", "xpu")]
        machine = SimpleNamespace(torch=Torch(Path(), "2.14.1", *versions), python=None)
        return backend_choice.pick_backend(
            offered, requested, machine, with_torch=bool(flavour), allow_cpu=allow_cpu
        ).value

    return pick


@pytest.mark.parametrize(
    ("offered", "situation", "expected"),
    [
        (ALL, {"requested": "sycl", "flavour": "cuda"}, "sycl"),
        (ALL, {"flavour": "cuda", "toolkits": ["sycl"], "devices": ["sycl"]}, "cuda"),
        (ALL, {"flavour": "hip", "toolkits": ["cuda"]}, "hip"),
        (ALL, {"flavour": "xpu"}, "sycl"),
        (ALL, {"flavour": "cpu", "toolkits": ["cuda"]}, "cpu"),
        (["cuda"], {"flavour": "xpu"}, "cpu"),
        (["cuda"], {"flavour": "cpu", "toolkits": ["cuda"], "allow_cpu": False}, "cuda"),
        (ALL, {"toolkits": ["hip"]}, "hip"),
        (ALL, {"toolkits": ["cuda", "hip"]}, "cuda"),
        (ALL, {"toolkits": ["cuda", "hip"], "devices": ["hip"]}, "hip"),
        (ALL, {"devices": ["cuda"]}, "cuda"),
        (ALL, {}, "cpu"),
        (["hip"], {"toolkits": ["cuda"], "allow_cpu": False}, "hip"),
        ([], {"flavour": "cuda"}, "cpu"),
    ],
)
def test_precedence(pick, offered, situation, expected):
    assert pick(offered, **situation) == expected


def test_mps_torch_picks_metal(pick, monkeypatch):
    monkeypatch.setattr("sys.platform", "darwin")
    assert pick(ALL, flavour="cpu") == "metal"


def test_torchs_name_for_a_back_end_gets_ours(pick):
    with pytest.raises(UsageError, match="write hip"):
        pick(ALL, requested="rocm")


def test_sources_for_two_back_ends_are_refused(work):
    sources = work.write("a.cu", ""), work.write("b.sycl", "")
    error = work.gpubuild("compile", *sources, "-o", "out.so", status=2).stderr
    assert "a.cu is for cuda" in error and "b.sycl is for sycl" in error


def test_a_wrong_rocm_path_is_named(work):
    work.write("a.hip", "")
    done = work.gpubuild("compile", "a.hip", "-o", "a.so", env={"ROCM_PATH": work.root}, status=1)
    assert "from ROCM_PATH" in done.stderr and "hip_version.h" in done.stderr


def test_rocm_of_another_major_release_than_torchs_is_refused(work, relabelled_torch):
    work.write("rocm/include/hip/hip_version.h", "#define HIP_VERSION_MAJOR 6\n")
    work.write("a.cu", "")
    env = {"ROCM_PATH": work.root / "rocm", "PYTHONPATH": relabelled_torch(hip="7.1.25424")}
    done = work.gpubuild("compile", "a.cu", "--binding", "torch", "-o", "a.so", env=env, status=1)
    assert "HIP 7.1" in done.stderr and "has HIP 6.0" in done.stderr


def test_amd_gpus_are_read_from_the_kernel_driver(work, monkeypatch):
    for node, version in enumerate([0, 90010, 90010, 110001]):
        work.write(f"{node}/properties", f"simd_count 4\ngfx_target_version {version}\n")
    monkeypatch.setattr(rocm, "_TOPOLOGY", work.root)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert rocm.visible_gpus(Environment.current()) == ["gfx90a", "gfx1101"]
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
    assert rocm.visible_gpus(Environment.current()) == ["gfx1100"]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "-1")
    assert rocm.visible_gpus(Environment.current()) == []


def test_icpx_from_another_release_than_torchs_is_refused(work, program, relabelled_torch):
    program("icpx", "echo 'Intel(R) oneAPI DPC++/C++ Compiler 2024.2.1 (2024.2.1.20240711)'")
    work.write("a.sycl", "")
    env = {"PYTHONPATH": relabelled_torch(xpu="20990302")}
    done = work.gpubuild("compile", "a.sycl", "--binding", "torch", "-o", "a.so", env=env, status=1)
    assert "oneAPI 2099.3" in done.stderr and "oneAPI 2024.2" in done.stderr
    assert "dpcpp_linux-64=2099.3" in done.stderr


def test_a_missing_shader_compiler_gets_its_install_command(work, program):
    program("xcrun", """echo 'xcrun: error: unable to find utility "metal"' >&2; exit 72""")
    work.write("a.metal", "")
    error = work.gpubuild("compile", "a.metal", "-o", "a.so", status=1).stderr
    assert "unable to find utility" in error and "-downloadComponent MetalToolchain" in error


def test_missing_openmp_on_macos_gets_its_install_command(monkeypatch):
    monkeypatch.setattr(apple, "_OPENMP_HOMES", ())
    with pytest.raises(ToolchainError, match="brew install libomp"):
        apple.find_openmp(Environment.current())
