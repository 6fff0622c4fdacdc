"""Which kinds of GPU toolkit and device this machine has. No compiler is started."""

from __future__ import annotations

import platform
import sys

from gpubuild.backends.cuda import toolkit as cuda
from gpubuild.backends.hip import toolkit as rocm
from gpubuild.backends.host import xcode as apple
from gpubuild.backends.sycl import toolkit as oneapi
from gpubuild.machine.nvidia_gpus import visible_devices
from gpubuild.machine.python import Python
from gpubuild.machine.torch import Torch


def torch_flavour(torch: Torch) -> tuple[str, str]:
    """The back end that this torch was built for, and torch's name for it."""
    if torch.hip:
        return "hip", "a ROCm"
    if torch.cuda:
        return "cuda", "a CUDA"
    if torch.xpu:
        return "sycl", "an XPU"
    return ("metal", "an MPS") if sys.platform == "darwin" else ("cpu", "a CPU")


def has_toolkit(backend: str, python: Python) -> bool:
    if backend == "cuda":
        return bool(cuda.candidates(python))
    if backend == "hip":
        return bool(rocm.candidates(python))
    if backend == "sycl":
        return bool(oneapi.candidates())
    return sys.platform == "darwin" and apple.find_xcrun() is not None


def has_device(backend: str) -> bool:
    if backend == "cuda":
        return bool(visible_devices())
    if backend == "hip":
        return bool(rocm.installed_gpus())
    if backend == "sycl":
        return oneapi.has_gpu()
    return sys.platform == "darwin" and platform.machine() == "arm64"
