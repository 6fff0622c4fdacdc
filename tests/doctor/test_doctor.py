import json
import os
import re

import pytest

pytestmark = pytest.mark.usefixtures("no_named_toolkit")


def doctor(work, env=None, status=1):
    return json.loads(work.gpubuild("doctor", "--json", env=env, status=status).stdout)


def problems(found):
    assert all(each["fix"] for each in found["problems"])
    return "\n".join("{cause}: {fix}".format_map(each) for each in found["problems"])


def test_a_sound_machine(work, machine, toolkit):
    env = {"CUDA_VISIBLE_DEVICES": "", "TORCH_CUDA_ARCH_LIST": "8.0"}
    text = work.gpubuild("doctor", env=env).stdout
    assert f"* {toolkit}" in text and f"* {machine.host()}" in text
    assert machine.torch.version in text and os.environ["GPUBUILD_CACHE_DIR"] in text
    assert "a cuda library compiled and loaded\n" in text and "no problem" in text


def test_every_problem_is_listed_with_its_fix(work, toolkit):
    env = {"CUDA_HOME": "/nowhere", "TORCH_CUDA_ARCH_LIST": "8", "GPUBUILD_JOBS": "many"}
    found = doctor(work, env | {"GPUBUILD_CACHE_DIR": work.write("file", "") / "cache"})
    for expected in ("/nowhere/bin/nvcc", "TORCH_CUDA_ARCH_LIST", "GPUBUILD_JOBS", "be written"):
        assert expected in problems(found)
    assert [each["chosen"] for each in found["toolkits"]][:2] == [False, False]
    assert str(toolkit) in [each["name"] for each in found["toolkits"]]


def test_no_compiler(work):
    found = doctor(work, {"CXX": "no-such-g++"})
    assert "apt install g++" in problems(found) and len(found["problems"]) == 1


def test_a_driver_too_old_for_torch(work, with_gpus):
    found = doctor(work, with_gpus(86, cuda=(12, 4)))
    assert found["driver"] == {"version": "555.1", "cuda": "12.4"}
    assert found["devices"] == [{"name": "G86", "arch": "sm_86"}]
    assert "upgrade the driver to 580" in problems(found)


def test_targets_that_miss_the_gpu(work, with_gpus):
    found = doctor(work, with_gpus(87, 90) | {"TORCH_CUDA_ARCH_LIST": "8.6"})
    assert "do not run on the G90: build with --arch 9.0" in problems(found)
    assert "do not run on the G87: build with --arch 8.7" in problems(found)


def test_a_torch_with_no_kernels_for_the_gpu(work, with_gpus):
    assert "has no kernels for the G61" in problems(doctor(work, with_gpus(61)))
    work.write("site/torch/version.py", "__version__ = '2.14.1+cpu'\ncuda = None\n")
    found = doctor(work, with_gpus(90) | {"PYTHONPATH": work.root / "site"})
    assert "torch 2.14.1+cpu has no kernels for the G90" in problems(found)


def test_the_trial_finds_what_no_check_foresees(work):
    work.write("include/cmath", "#error a stray header\n")
    found = doctor(work, {"CPATH": work.root / "include", "CUDA_VISIBLE_DEVICES": ""})
    assert found["trial"]["compiled"] is False and "a stray header" in str(found["problems"])


def test_a_kernel_that_cannot_run_is_a_problem(work, with_gpus):
    # The GPU that is built for does not exist, whether or not this machine has another.
    found = doctor(work, with_gpus(75) | {"CUDA_VISIBLE_DEVICES": "GPU-1"})
    assert found["trial"] == {"backend": "cuda", "compiled": True, "loaded": True, "ran": False}
    assert "did not run" in problems(found)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_no_secret_is_printed(work, flags):
    env = {
        "GPUBUILD_REMOTE_CACHE": "s3://me:hunter2@bucket/hunter2?token=hunter2",
        "GPUBUILD_SCHEDULER": "tls://me:hunter2@127.0.0.1:1",
        "GPUBUILD_TOKEN": "hunter2",
        "AWS_SECRET_ACCESS_KEY": "hunter2",
        "NVCC_APPEND_FLAGS": "-DKEY='a hunter2' -D OTHER=hunter2 \"-DMORE=b hunter2\" -O2",
        "CXX": 'g++ -DKEY=hunter2 "',
    }
    done = work.gpubuild("doctor", *flags, env=env, status=1)
    assert "hunter2" not in done.stdout + done.stderr
    assert "s3://***" in done.stdout and "-O2" in done.stdout


@pytest.mark.toolchains
def test_each_toolkit_is_listed_and_torchs_is_tried(work, toolchain, toolkit):
    path = f"{toolchain('cuda-12.0')}/bin{os.pathsep}{os.environ['PATH']}"
    found = doctor(work, {"PATH": path, "CUDA_VISIBLE_DEVICES": ""}, status=0)
    chosen, other = found["toolkits"][:2]
    assert chosen["name"] == str(toolkit) and chosen["chosen"] and found["trial"]["loaded"]
    assert "CUDA 12.0" in other["name"] and "does not match torch's" in other["reason"]


@pytest.mark.toolchains
def test_ptx_newer_than_the_driver(work, toolchain, with_gpus):
    env = {"CUDA_HOME": toolchain("cuda-13.5") / "nvidia/cu13", "TORCH_CUDA_ARCH_LIST": "8.0+PTX"}
    found = doctor(work, with_gpus(90, cuda=(13, 0)) | env)
    assert "only PTX, which is too new for the driver: build with --arch 9.0" in problems(found)


LAUNCH = """
__global__ void k() {}
extern "C" int answer() {
  k<<<1, 1>>>();
  cudaError_t error = cudaGetLastError();
  return error ? error : cudaDeviceSynchronize();
}
"""


@pytest.mark.gpu
def test_doctor_and_inspect_agree_with_a_real_gpu(work, inspect):
    question = "import torch; print('%d%d' % torch.cuda.get_device_capability())"
    gpu = work.python(question)
    found = doctor(work, status=0)
    assert found["devices"][0]["arch"] == f"sm_{gpu}" and f"sm_{gpu}" in found["targets"]
    assert re.fullmatch(r"[0-9]{3}\.[0-9.]+", found["driver"]["version"])
    assert found["trial"]["ran"] is True
    work.write("k.cu", LAUNCH)
    other = "90" if gpu.startswith("8") else "86"
    for arch, runs in ((gpu, True), (other, False), ("compute_75", None)):
        work.gpubuild("compile", "k.cu", "-o", "k.so", "--arch", arch)
        launched = work.call("k.so") == 0
        assert inspect("k.so")["runs"] is launched
        assert runs in (None, launched)  # PTX depends on the driver's age


@pytest.mark.backends
def test_hip(work, toolchain, inspect):
    env = {"ROCM_PATH": toolchain("rocm"), "GPUBUILD_BACKEND": "hip"}
    work.write("k.hip", "#include <hip/hip_runtime.h>\n__global__ void k() {}")
    work.gpubuild("compile", "k.hip", "-o", "k.so", "--arch", "gfx90a:xnack+;gfx942", env=env)
    assert inspect("k.so")["sass"] == ["gfx90a:xnack+", "gfx942"]
    found = doctor(work, env | {"PYTORCH_ROCM_ARCH": "gfx942"}, status=0)
    assert [each["backend"] for each in found["toolkits"] if each["chosen"]] == ["hip"]
    assert found["trial"]["loaded"]


@pytest.mark.backends
def test_sycl(work, toolchain, inspect):
    env = {"CMPLR_ROOT": toolchain("oneapi"), "GPUBUILD_BACKEND": "sycl"}
    assert doctor(work, env, status=0)["trial"]["loaded"]
    launch = "void f() { sycl::queue().single_task([] {}); }"
    work.write("k.sycl", f"#include <sycl/sycl.hpp>\n{launch}")
    work.gpubuild("compile", "k.sycl", "-o", "k.so", env=env)
    found = inspect("k.so")
    assert found["sass"] == ["spir64"] and found["loads"]
