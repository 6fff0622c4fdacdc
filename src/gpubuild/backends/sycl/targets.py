"""Which Intel GPUs to compile for ahead of time. Any other compiles the SPIR-V when it loads."""

from __future__ import annotations

from gpubuild.backends.context import Context
from gpubuild.backends.sycl.toolkit import OneApi
from gpubuild.backends.targets import ArchList, Origin, TargetChooser, Targets
from gpubuild.errors import ToolchainError, UsageError

VARIABLES = ("TORCH_XPU_ARCH_LIST",)
SPIRV = "spir64"  # every build has it, as the last of its targets


class SyclTargetChooser(TargetChooser[Targets]):
    variables = VARIABLES

    def __init__(self, context: Context, oneapi: OneApi, project_archs: str | None) -> None:
        super().__init__(context, project_archs)
        self._has_ocloc = oneapi.ocloc is not None

    def required(self, archs: ArchList) -> Targets:
        parsed, reason = archs.parse(), archs.reason
        if foreign := parsed.sass + parsed.ptx + parsed.amd:
            raise UsageError(
                f"{reason}: {foreign[0]} is not an Intel architecture",
                "write a list such as 'pvc,bmg', or choose another back end with --backend",
            )
        if parsed.intel and not self._has_ocloc:
            raise ToolchainError(
                f"{reason} asks for {' '.join(parsed.intel)}, but ocloc, which compiles for Intel "
                "GPUs ahead of time, is not on PATH",
                f"apt install intel-ocloc, or leave out {reason} to have kernels compiled at load",
            )
        return Targets((*parsed.intel, SPIRV), archs.origin, reason)

    def usable(self, archs: ArchList) -> Targets | None:
        devices = archs.parse().intel
        if devices and self._has_ocloc:
            return Targets((*devices, SPIRV), archs.origin, archs.reason)
        if devices:
            names = " ".join(devices)
            self.context.note(f"{names} ({archs.reason}) is dropped: ocloc is not installed")
        return None

    def portable(self, reason: str) -> Targets:
        return Targets((SPIRV,), Origin.DEFAULT, "the driver compiles it for any device")
