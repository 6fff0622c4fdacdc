"""Which Intel GPUs to compile for ahead of time. Any other compiles the SPIR-V when it loads."""

from __future__ import annotations

from gpubuild.backends.base import Context
from gpubuild.backends.host.offload import requested_archs
from gpubuild.backends.sycl.toolkit import OneApi
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.model.archs import parse_archs

VARIABLE = "TORCH_XPU_ARCH_LIST"


def choose_devices(
    context: Context, project: str | None, oneapi: OneApi
) -> tuple[tuple[str, ...], str]:
    """The devices, and the reason."""
    if requested := requested_archs(context.options.arch, VARIABLE):
        archs, origin = parse_archs(*requested), requested[1]
        if foreign := archs.sass + archs.ptx + archs.amd:
            raise UsageError(
                f"{origin}: {foreign[0]} is not an Intel architecture",
                "write a list such as 'pvc,bmg', or choose another back end with --backend",
            )
        if archs.intel and not oneapi.ocloc:
            raise ToolchainError(
                f"{origin} asks for {' '.join(archs.intel)}, but ocloc, which compiles for Intel "
                "GPUs ahead of time, is not on PATH",
                f"apt install intel-ocloc, or leave out {origin} to have kernels compiled at load",
            )
        return archs.intel, origin
    origin = "the project's archs"
    if devices := parse_archs(project, origin).intel if project else ():
        if oneapi.ocloc:
            return devices, origin
        context.note(f"{' '.join(devices)} ({origin}) is dropped: ocloc is not installed")
    return (), "the driver compiles it for any device"
