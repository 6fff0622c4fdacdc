"""Where torch and the toolkit are, under the names that torch's builder gives them."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

from gpubuild.backends.cuda.fetch.request import may_fetch
from gpubuild.backends.cuda.toolkit import CudaToolkit, default_toolkit, fetch_hint, unfit_home
from gpubuild.backends.hip import toolkit as rocm
from gpubuild.backends.sycl import toolkit as oneapi
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.machine.compiler import without_launcher
from gpubuild.machine.machine import Machine
from gpubuild.machine.python import find_python
from gpubuild.machine.torch import Torch, find_torch
from gpubuild.model.read_options import read_options
from gpubuild.report.console import say
from gpubuild.torch._fetch import project_has_cuda, provide_toolkit
from gpubuild.torch._original import original_module, set_by_script

_toolkits: dict[object, CudaToolkit | None] = {}


def script_environment() -> Environment:
    """The process's variables as they are now, and the folders that a script gave this module."""
    assigned = {name: set_by_script(name) for name in ("CUDA_HOME", "CUDNN_HOME")}
    changes = {name: str(folder) for name, folder in assigned.items() if folder}
    return Environment.current().with_variables(changes)


def installed_torch() -> Torch:
    torch = find_torch(find_python(script_environment()))
    if torch is None:
        raise ToolchainError(
            "torch is not installed where this build script runs",
            "install torch, then build with: gpubuild install .",
        )
    return torch


def _toolkit(is_needed: bool = True) -> CudaToolkit | None:
    """Scripts ask for the toolkit many times, and may change their variables in between."""
    environment = script_environment()
    key = (is_needed, environment.cwd, frozenset(environment.for_child().items()))
    if key not in _toolkits:
        if is_needed:
            provide_toolkit(environment)
        _toolkits[key] = default_toolkit(environment)
    return _toolkits[key]


@functools.cache
def _warn_of_no_toolkit(cuda: str) -> None:
    say(
        f"gpubuild: warning: there is no compiler for torch's CUDA {cuda}, so the project's kernels"
        f" cannot be built; to get one: {fetch_hint(cuda)}"
    )


def _cuda_home() -> str | None:
    environment, cuda = script_environment(), installed_torch().cuda
    if not cuda:
        return None
    is_needed = may_fetch(environment) and project_has_cuda(environment.cwd)
    # Given None a script quietly leaves its kernels out. Given a toolkit that does not fit, it
    # asks for them, and the build says what is wrong.
    if toolkit := _toolkit(is_needed):
        return str(toolkit.root)
    with Machine.temporary(environment) as machine:
        home = unfit_home(machine)
    if home or not project_has_cuda(environment.cwd):
        return home
    options = read_options(environment)
    if options.backend not in (None, "cuda"):
        return None
    _warn_of_no_toolkit(cuda)
    # Where the user has asked for kernels, the script must ask for them even with no toolkit.
    return "/usr/local/cuda" if options.arch or options.backend else None


def host_compiler_flags(nvcc_flags: Sequence[str]) -> tuple[str, ...]:
    """The flags by which torch gives nvcc the compiler in CC, unless the script names one."""
    named = any(flag.startswith(("-ccbin", "--compiler-bindir")) for flag in nvcc_flags)
    command = without_launcher(script_environment().command("CC"))
    return ("-ccbin", command[0]) if command and not named else ()


def _rocm_home() -> str | None:
    if not installed_torch().hip:
        return None
    with Machine.temporary(script_environment()) as machine:
        return next((str(each.root) for each in rocm.candidates(machine)), None)


def _rocm_version() -> tuple[int, ...] | None:
    torch = installed_torch()
    if torch.hip and "_derive_rocm_version" in torch.builder_source:
        # These releases tell ROCm's version from HIP's.
        return tuple(original_module().ROCM_VERSION)
    return tuple(map(int, torch.hip.split(".")[:2])) if torch.hip else None


def _sycl_home() -> str | None:
    compilers = oneapi.candidates(script_environment()) if installed_torch().xpu else []
    return str(Path(compilers[0][0]).resolve().parent.parent) if compilers else None


def _below(home: str | None, *folders: str) -> list[str]:
    return [os.path.join(home, folder) for folder in folders] if home else []


def _cudnn_home() -> str | None:
    environment = script_environment()
    return environment.get("CUDNN_HOME") or environment.get("CUDNN_PATH") or None


def _searchable(folders: Sequence[str]) -> list[str]:
    # Named in a flag, /usr/include breaks the C++ library's #include_next.
    return [folder for folder in folders if folder and os.path.normpath(folder) != "/usr/include"]


def extra_cuda_include_dirs() -> list[str]:
    """The folders that torch searches after the toolkit's."""
    named = script_environment().get("CUDA_INC_PATH")
    return _searchable([named, *_below(_cudnn_home(), "include")])


def cudnn_library_dirs() -> list[str]:
    return list(filter(os.path.isdir, _below(_cudnn_home(), "lib64", "lib")))


def _torch_include_dirs() -> list[str]:
    torch = installed_torch()
    # Old releases also search these, so their users include <THCAtomics.cuh> by that name.
    legacy = [name for name in ("TH", "THC") if f"lib_include, '{name}')" in torch.builder_source]
    return [*torch.include_dirs, *_below(str(torch.root / "include"), *legacy)]


homes: dict[str, Callable[[], object]] = {
    "CUDA_HOME": _cuda_home,
    "CUDNN_HOME": _cudnn_home,
    "HIP_HOME": lambda: next(iter(_below(_rocm_home(), "hip")), None),
    "IS_HIP_EXTENSION": lambda: _rocm_home() is not None,
    "ROCM_HOME": _rocm_home,
    "ROCM_VERSION": _rocm_version,
    "SYCL_HOME": _sycl_home,
    "TORCH_LIB_PATH": lambda: installed_torch().library_dir,
}


def _wants_cuda(device_type: str | bool, cuda: bool) -> bool:
    # Before torch 2.6 the first argument was `cuda: bool`.
    return cuda or device_type in (True, "cuda")


def include_paths(
    device_type: str | bool = "cpu", torch_include_dirs: bool = True, *, cuda: bool = False
) -> list[str]:
    """The include folders for an extension for `device_type`."""
    paths = _torch_include_dirs() if torch_include_dirs else []
    if device_type == "xpu":
        paths += _below(_sycl_home(), "include", "include/sycl")
    elif _wants_cuda(device_type, cuda) and installed_torch().hip:
        paths += _below(_rocm_home(), "include")
        paths += filter(os.path.isdir, _below(_rocm_home(), "include/hipccl"))
    elif _wants_cuda(device_type, cuda):
        toolkit = _toolkit()
        paths += [*(toolkit.include_dirs[:1] if toolkit else ()), *extra_cuda_include_dirs()]
    return _searchable(paths)


def library_paths(
    device_type: str | bool = "cpu",
    torch_include_dirs: bool = True,
    cross_target_platform: str | None = None,
    *,
    cuda: bool = False,
) -> list[str]:
    """The library folders for an extension for `device_type`."""
    if cross_target_platform:
        raise ToolchainError(f"gpubuild cannot cross-compile for {cross_target_platform}")
    paths = [installed_torch().library_dir] if torch_include_dirs else []
    if device_type == "xpu":
        paths += _below(_sycl_home(), "lib")
    elif _wants_cuda(device_type, cuda) and installed_torch().hip:
        paths += _below(_rocm_home(), "lib")
    elif _wants_cuda(device_type, cuda):
        toolkit = _toolkit()
        paths += [*(toolkit.library_dirs[:1] if toolkit else ()), *cudnn_library_dirs()]
    return paths
