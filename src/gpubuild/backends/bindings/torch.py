"""PyTorch extensions: the flags that torch's builder uses."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpubuild.backends.bindings.python import Bound, parse_release, with_python
from gpubuild.backends.context import Context
from gpubuild.machine.torch import Torch
from gpubuild.model import Extension, Settings
from gpubuild.report.missing_packages import CUDA_TORCH_FIX

NVCC_FLAGS = (
    "-D__CUDA_NO_HALF_OPERATORS__",
    "-D__CUDA_NO_HALF_CONVERSIONS__",
    "-D__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "-D__CUDA_NO_HALF2_OPERATORS__",
    "--expt-relaxed-constexpr",
)

HIP_FLAGS = ("-D__HIP_PLATFORM_AMD__=1", "-DUSE_ROCM=1", "-DHIPBLAS_V2")  # for every source
HIPCC_FLAGS = (
    "-DCUDA_HAS_FP16=1",
    "-D__HIP_NO_HALF_OPERATORS__=1",
    "-D__HIP_NO_HALF_CONVERSIONS__=1",
    "-DHIP_ENABLE_WARP_SYNC_BUILTINS=1",
)

_DEVICE_FLAGS = {"cuda": NVCC_FLAGS, "hip": HIPCC_FLAGS}
_DEVICE_LIBRARIES = {
    "cuda": ("c10_cuda", "torch_cuda"),
    "hip": ("c10_hip", "torch_hip"),
    "sycl": ("c10_xpu", "torch_xpu"),
}


def hipified_flags(flags: Sequence[str]) -> tuple[str, ...]:
    """On ROCm torch renames macros, so that `-U__CUDA_NO_HALF_OPERATORS__` does what it meant."""
    return tuple(re.sub(r"^(-[DU]\w*?)CUDA", r"\1HIP", flag) for flag in flags)


def libraries(torch: Torch, backend: str, limited_api: bool) -> list[str]:
    """torch's libraries to link. A CPU build lacks those for devices, which not all code needs."""
    device = [
        name
        for name in _DEVICE_LIBRARIES.get(backend, ())
        if os.path.exists(f"{torch.library_dir}/lib{name}.so")
    ]
    return ["c10", "torch", "torch_cpu", *([] if limited_api else ["torch_python"]), *device]


def torch_macros(torch: Torch, module: str, limited_api: str | None = None) -> list[str]:
    """The macros that torch's builder defines for every source, in its order.

    `limited_api` is the value for Py_LIMITED_API. Such a module cannot use pybind11.
    """
    python_macros = [f"Py_LIMITED_API={limited_api}"] if limited_api else torch.pybind11_macros
    macros = ["TORCH_API_INCLUDE_EXTENSION_H", *python_macros, f"TORCH_EXTENSION_NAME={module}"]
    if torch.release < (2, 8) or not torch.cxx11_abi:
        macros.append(f"_GLIBCXX_USE_CXX11_ABI={int(torch.cxx11_abi)}")
    return macros


def _labels(torch: Torch) -> dict[str, str]:
    labels = {str(torch.root.parent): "site-packages"}
    if not Path(torch.include_dirs[0]).is_relative_to(torch.root):
        labels[torch.include_dirs[0]] = "include"  # conda keeps the headers in its own prefix
    return labels


def _standard(settings: Settings, torch: Torch) -> int:
    # A standard in the raw flags is the user's choice, and is raised only if it has to be.
    raw = " ".join([*settings.host_flags, *settings.device_flags])
    usual = torch.required_std if "-std" in raw else settings.std or torch.default_std
    return max(settings.std or 0, usual, torch.required_std)


def _with_torch(extension: Extension, context: Context, torch: Torch, backend: str) -> Settings:
    settings, load = extension.settings, extension.torch_load
    macros = torch_macros(torch, extension.module)
    if settings.torch_stable_abi:
        major, minor = parse_release(settings.torch_stable_abi, "torch's stable ABI")
        macros.append(f"TORCH_TARGET_VERSION=0x{major:02x}{minor:02x}000000000000")
    device_flags = settings.device_flags
    if backend == "hip":
        macros += [flag.removeprefix("-D") for flag in HIP_FLAGS]
        # Both spellings, since hipify renames some macros in the sources and leaves others.
        device_flags += tuple(f for f in hipified_flags(device_flags) if f not in device_flags)
    if backend in _DEVICE_FLAGS:
        device_flags = (*(load.device_flags if load else _DEVICE_FLAGS[backend]), *device_flags)
    include_dirs = list(load.include_dirs if load else torch.include_dirs)
    if not torch.has_header("pybind11"):
        package = context.machine.python.find_package("pybind11")
        include_dirs += [str(package / "include")] if package else []
    limited = bool(settings.abi3 or settings.torch_stable_abi or extension.emit == "executable")
    settings = replace(
        settings,
        macros=(*settings.macros, *macros),
        include_dirs=(*settings.include_dirs, *include_dirs),
        libraries=(*settings.libraries, *libraries(torch, backend, limited)),
        library_dirs=(*settings.library_dirs, torch.library_dir),
        device_flags=device_flags,
        std=_standard(settings, torch),
    )
    settings = with_python(settings, context)
    if load:
        given = extension.settings.include_dirs
        system = (*settings.system_include_dirs, *settings.include_dirs[len(given) :])
        settings = replace(settings, include_dirs=given, system_include_dirs=system)
    return settings


def bind_torch(extension: Extension, context: Context, backend: str) -> Bound:
    torch = context.machine.require_torch()
    context.decide("torch", torch.version, f"in {torch.root.parent}")
    if backend == "cuda" and not torch.cuda:
        context.note(
            f"torch {torch.version} has no CUDA, so none of its tensors can reach the kernels of"
            f" {extension.name}; {CUDA_TORCH_FIX}",
            warning=True,
        )
    if extension.defaults.adds_binding:
        settings = _with_torch(extension, context, torch, backend)
    else:
        settings = replace(extension.settings, std=torch.required_std)
    return replace(extension, settings=settings), context.with_installed(_labels(torch))
