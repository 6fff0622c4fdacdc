"""The back ends by name."""

from __future__ import annotations

from gpubuild.backends.base import Backend, Context
from gpubuild.errors import UsageError
from gpubuild.model.project import GPU_BACKENDS

NAMES = ("cpu", *GPU_BACKENDS)
_TORCH_NAMES = {"rocm": "hip", "xpu": "sycl", "mps": "metal"}


def check_name(name: str) -> str:
    if name not in NAMES:
        meant = _TORCH_NAMES.get(name.lower(), name.lower())
        fix = f"write {meant}" if meant in NAMES else f"choose from {', '.join(NAMES)}"
        raise UsageError(f"there is no back end called {name!r}", fix)
    return name


def open_backend(name: str, context: Context) -> Backend:
    if check_name(name) == "cuda":
        from gpubuild.backends.cuda.backend import CudaBackend

        return CudaBackend(context)
    if name == "hip":
        from gpubuild.backends.hip.backend import HipBackend

        return HipBackend(context)
    if name == "sycl":
        from gpubuild.backends.sycl.backend import SyclBackend

        return SyclBackend(context)
    if name == "metal":
        from gpubuild.backends.metal.backend import MetalBackend

        return MetalBackend(context)
    from gpubuild.backends.host.backend import CpuBackend

    return CpuBackend(context)
