"""A drop-in for `torch.utils.cpp_extension`: change the import, and nothing else.

Names that are not defined here, torch's private ones included, come from torch's own module.
"""

from __future__ import annotations

import importlib.util
import sys
from typing import Any

from gpubuild.backends.bindings.torch import HIP_FLAGS, HIPCC_FLAGS, NVCC_FLAGS
from gpubuild.machine.build_script import running_script
from gpubuild.torch._original import original_module
from gpubuild.torch._paths import homes

__all__ = [
    "BuildExtension",
    "CUDAExtension",
    "CppExtension",
    "SyclExtension",
    "check_compiler_is_gcc",
    "check_compiler_ok_for_platform",
    "get_compiler_abi_compatibility_and_version",
    "get_cxx_compiler",
    "get_default_build_root",
    "include_paths",
    "is_ninja_available",
    "library_paths",
    "load",
    "load_inline",
    "remove_extension_h_precompiler_headers",
    "verify_ninja_availability",
]

# Scripts edit these lists or replace them, so they are read when the build starts.
COMMON_NVCC_FLAGS = list(NVCC_FLAGS)
COMMON_HIP_FLAGS = [*HIP_FLAGS, "-fPIC"]
COMMON_HIPCC_FLAGS = list(HIPCC_FLAGS)

_MODULES = {
    "BuildExtension": "_command",
    "CUDAExtension": "_extensions",
    "CppExtension": "_extensions",
    "SyclExtension": "_extensions",
    "include_paths": "_paths",
    "library_paths": "_paths",
    "load": "jit",
    "load_inline": "jit",
}


def is_ninja_available() -> bool:
    """Scripts ask this to learn whether they can build, and gpubuild needs no ninja."""
    return True


def verify_ninja_availability() -> None:
    """Never fails, since gpubuild needs no ninja."""


def __getattr__(name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    if sys.platform == "win32":
        if name == "BuildExtension":
            from gpubuild.report.console import say

            say("gpubuild: note: Windows is not supported, so torch's own builder takes over")
        return getattr(original_module(), name)
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    if name in homes:
        return homes[name]()
    if importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(name)  # a submodule, which the import system is about to load
    if name in ("_get_cuda_arch_flags", "_get_rocm_arch_flags"):
        from gpubuild.torch._named_gpus import arch_option_for_torch

        return arch_option_for_torch()(getattr(original_module(), name))
    return getattr(original_module(), name)


if sys.platform != "win32" and running_script():
    importlib.import_module(f"{__name__}._gpu_questions").watch_script()
