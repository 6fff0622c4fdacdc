"""Which AMD GPUs to build for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpubuild.backends.context import Context
from gpubuild.backends.hip.toolkit import Rocm, visible_gpus
from gpubuild.backends.targets import ArchList, Origin, TargetChooser, Targets
from gpubuild.errors import UsageError
from gpubuild.model.archs import Archs, parse_archs

VARIABLES = ("PYTORCH_ROCM_ARCH",)
# The Instinct and Radeon GPUs that ROCm supports. AMD has nothing like PTX to serve the others.
_COMMON = ("908", "90a", "942", "950", "1030", "1100", "1101", "1102", "1151", "1200", "1201")


def _processor(target: str) -> str:
    """`gfx90a` for `gfx90a:xnack+`."""
    return target.partition(":")[0]


def _number(target: str) -> int:
    """A number that orders targets by age. The digits after `gfx` are hexadecimal."""
    return 0 if "generic" in target else int(_processor(target).removeprefix("gfx"), 16)


class HipTargetChooser(TargetChooser[Targets]):
    variables = VARIABLES

    def __init__(
        self,
        context: Context,
        rocm: Rocm,
        project_archs: str | None = None,
        in_flags: Sequence[str] = (),
    ) -> None:
        """`in_flags` are the values of the project's --offload-arch flags."""
        super().__init__(context, project_archs)
        self._rocm = rocm
        self._in_flags = in_flags

    def required(self, archs: ArchList) -> Targets:
        parsed = archs.parse()
        if foreign := parsed.sass + parsed.ptx + parsed.intel:
            raise UsageError(
                f"{archs.reason}: {foreign[0]} is not an AMD architecture",
                "write a list such as 'gfx90a;gfx942', or choose another back end with --backend",
            )
        return self._all_of(self._names(parsed), archs.origin, archs.reason)

    def usable(self, archs: ArchList) -> Targets | None:
        parsed, rocm = archs.parse(), self._rocm
        if "native" in parsed.keywords and not self._visible():  # a common default in build scripts
            parsed = replace(parsed, keywords=tuple(k for k in parsed.keywords if k != "native"))
        names = self._names(parsed)
        kept = tuple(name for name in names if _processor(name) in rocm.processors)
        if names and not kept:
            raise self._unsupported(names[0], archs.reason)
        for name in (name for name in names if name not in kept):
            self.context.note(f"{name} ({archs.reason}) is dropped: {rocm} does not have it")
        return Targets(kept, archs.origin, archs.reason) if kept else None

    def from_flags(self) -> Targets | None:
        if not self._in_flags:
            return None
        return self.usable(ArchList(" ".join(self._in_flags), Origin.FLAGS, "the project's flags"))

    def detected(self) -> Targets | None:
        found = self._visible()
        return self._all_of(found, Origin.DEVICES, "the visible GPUs") if found else None

    def portable(self, reason: str) -> Targets:
        return self._all_of(self._meaning("common") or ["gfx90a"], Origin.DEFAULT, reason)

    def at_least(self, targets: Targets, minimum: str, what: str) -> Targets:
        # A minimum that names an NVIDIA architecture says nothing of AMD's.
        floor = max(map(_number, parse_archs(minimum, "min-arch").amd), default=0)
        kept = tuple(name for name in targets.codes if _number(name) >= floor)
        if not kept:
            raise UsageError(
                f"{what} needs {minimum} or later, but the targets are {targets}",
                f"add one with --arch {minimum}, or GPUBUILD_ARCH={minimum}",
            )
        if dropped := " ".join(name for name in targets.codes if name not in kept):
            self.context.note(f"{what} is not built for {dropped}: its min-arch is {minimum}")
        return replace(targets, codes=kept)

    def _visible(self) -> list[str]:
        return visible_gpus(self.context.environment)

    def _meaning(self, keyword: str) -> list[str]:
        processors = self._rocm.processors
        if keyword == "native":
            if found := self._visible():
                return found
            cause = "'native' needs an AMD GPU, and none is visible"
            raise UsageError(cause, "name one, as gfx942")
        if keyword == "all":
            return [name for name in processors if _number(name) >= 0x900]
        return [f"gfx{number}" for number in _COMMON if f"gfx{number}" in processors]

    def _names(self, archs: Archs) -> tuple[str, ...]:
        meant = (name for keyword in archs.keywords for name in self._meaning(keyword))
        return tuple(dict.fromkeys([*archs.amd, *meant]))

    def _all_of(self, names: Sequence[str], origin: Origin, reason: str) -> Targets:
        for name in names:
            if _processor(name) not in self._rocm.processors:
                raise self._unsupported(name, reason)
        return Targets(tuple(names), origin, reason)

    def _unsupported(self, name: str, reason: str) -> UsageError:
        return UsageError(
            f"{reason}: {self._rocm} cannot build for {name}",
            f"use a newer ROCm, or choose from {' '.join(self._meaning('all'))}",
        )
