"""Each kind of extension is a setuptools Extension with torch's folders and libraries."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

import setuptools

from gpubuild.backends.bindings.python import without_abi3_note
from gpubuild.backends.bindings.torch import libraries
from gpubuild.machine.python import find_python
from gpubuild.report.console import say
from gpubuild.torch import _gpu_questions
from gpubuild.torch._paths import include_paths, installed_torch, library_paths, script_environment

Sources = Iterable[str | os.PathLike[str]]
_DEVICE_TYPES = {"cpu": "cpu", "cuda": "cuda", "hip": "cuda", "sycl": "xpu"}
RUNTIMES = {"cuda": "cudart", "hip": "amdhip64", "sycl": "sycl"}


def _extension(
    backend: str, name: str, sources: Sources, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> setuptools.Extension:
    torch = installed_torch()
    if kwargs.get("py_limited_api") and find_python(script_environment()).free_threaded:
        say(f"gpubuild: note: {without_abi3_note(name)}")
        kwargs["py_limited_api"] = False
    # Before 2.6 torch links torch_python whatever this says.
    limited_api = kwargs.get("py_limited_api", False) and torch.release >= (2, 6)
    needed = libraries(torch, backend, limited_api)
    additions = {
        "include_dirs": include_paths(_DEVICE_TYPES[backend]),
        "library_dirs": library_paths(_DEVICE_TYPES[backend]),
        "libraries": [*needed, *([RUNTIMES[backend]] if backend in RUNTIMES else [])],
    }
    for key, more in additions.items():
        kwargs[key] = [*map(os.fspath, kwargs.get(key) or ()), *more]
    kwargs["language"] = "c++"
    extension = setuptools.Extension(name, [os.fspath(each) for each in sources], *args, **kwargs)
    if watch := _gpu_questions.watch:
        watch.notices.extensions.append(extension)
    return extension


def CppExtension(name: str, sources: Sources, *args: Any, **kwargs: Any) -> setuptools.Extension:
    """An extension of C++ sources. The arguments are those of `setuptools.Extension`."""
    return _extension("cpu", name, sources, args, kwargs)


def CUDAExtension(name: str, sources: Sources, *args: Any, **kwargs: Any) -> setuptools.Extension:
    """An extension of C++ and CUDA sources. `dlink` or `dlink_libraries` adds a device link."""
    device_libraries = kwargs.pop("dlink_libraries", None) or []
    if kwargs.pop("dlink", False) or device_libraries:
        flags = kwargs.get("extra_compile_args") or {}
        flags = dict(flags) if isinstance(flags, dict) else {"cxx": flags, "nvcc": flags}
        link = ["-dlink", *(f"-l{library}" for library in device_libraries)]
        # torch always adds it. Without LTO code it changes nothing, yet needs libnvvm.
        if device_libraries or any("lto" in flag for flag in flags.get("nvcc", ())):
            link.append("-dlto")
        kwargs["extra_compile_args"] = flags | {"nvcc_dlink": [*flags.get("nvcc_dlink", ()), *link]}
    return _extension("hip" if installed_torch().hip else "cuda", name, sources, args, kwargs)


def SyclExtension(name: str, sources: Sources, *args: Any, **kwargs: Any) -> setuptools.Extension:
    """An extension of C++ and `.sycl` sources, whose flags go under the key `sycl`."""
    return _extension("sycl", name, sources, args, kwargs)
