"""Which AMD GPUs to build for."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gpubuild.backends.hip.toolkit import Rocm, visible_gpus
from gpubuild.backends.host.offload import requested_archs
from gpubuild.errors import UsageError
from gpubuild.model.archs import Archs, parse_archs

VARIABLE = "PYTORCH_ROCM_ARCH"
# The Instinct and Radeon GPUs that ROCm supports. AMD has nothing like PTX to serve the others.
_COMMON = ("908", "90a", "942", "950", "1030", "1100", "1101", "1102", "1151", "1200", "1201")
Note = Callable[[str], None]


@dataclass(frozen=True)
class Targets:
    names: tuple[str, ...]  # as `gfx90a:xnack+`
    source: str


def _processor(name: str) -> str:
    return name.partition(":")[0]


def _expand(keyword: str, rocm: Rocm) -> list[str]:
    if keyword == "native":
        if found := visible_gpus():
            return found
        raise UsageError("'native' needs an AMD GPU, and none is visible", "name one, as gfx942")
    if keyword == "all":
        return [name for name in rocm.processors if _number(name) >= 0x900]
    return [f"gfx{number}" for number in _COMMON if f"gfx{number}" in rocm.processors]


def _number(name: str) -> int:
    return 0 if "generic" in name else int(_processor(name)[3:], 16)


def _names(archs: Archs, rocm: Rocm) -> tuple[str, ...]:
    expanded = (name for keyword in archs.keywords for name in _expand(keyword, rocm))
    return tuple(dict.fromkeys([*archs.amd, *expanded]))


def _unsupported(name: str, origin: str, rocm: Rocm) -> UsageError:
    return UsageError(
        f"{origin}: {rocm} cannot build for {name}",
        f"use a newer ROCm, or choose from {' '.join(_expand('all', rocm))}",
    )


def _required(names: Sequence[str], origin: str, rocm: Rocm) -> Targets:
    for name in names:
        if _processor(name) not in rocm.processors:
            raise _unsupported(name, origin, rocm)
    return Targets(tuple(names), origin)


def listed(text: str | None, origin: str, rocm: Rocm, note: Note) -> Targets | None:
    """The usable AMD targets of a list that a project wrote, maybe for NVIDIA's alone."""
    archs = parse_archs(text, origin) if text else Archs()
    if "native" in archs.keywords and not visible_gpus():  # a common default in build scripts
        archs = replace(archs, keywords=tuple(k for k in archs.keywords if k != "native"))
    names = _names(archs, rocm)
    kept = tuple(name for name in names if _processor(name) in rocm.processors)
    if names and not kept:
        raise _unsupported(names[0], origin, rocm)
    for name in (name for name in names if name not in kept):
        note(f"{name} ({origin}) is dropped: {rocm} does not have it")
    return Targets(kept, origin) if kept else None


def choose_targets(
    rocm: Rocm,
    note: Note,
    *,
    command_line: str | None = None,
    in_flags: Sequence[str] = (),
    project: str | None = None,
    for_shipping: bool = False,
) -> Targets:
    if not command_line and (own := listed(" ".join(in_flags), "the project's flags", rocm, note)):
        return own
    if requested := requested_archs(command_line, VARIABLE):
        archs = parse_archs(*requested)
        if foreign := archs.sass + archs.ptx + archs.intel:
            raise UsageError(
                f"{requested[1]}: {foreign[0]} is not an AMD architecture",
                "write a list such as 'gfx90a;gfx942', or choose another back end with --backend",
            )
        return _required(_names(archs, rocm), requested[1], rocm)
    if own := listed(project, "the project's archs", rocm, note):
        return own
    if not for_shipping and (found := visible_gpus()):
        return _required(found, "the visible GPUs", rocm)
    why = "this is for shipping" if for_shipping else "no GPU is visible"
    return _required(_expand("common", rocm) or ["gfx90a"], f"the portable list, as {why}", rocm)


def at_least(targets: Targets, minimum: str, what: str, note: Note) -> Targets:
    """Leave out the targets numbered below `minimum`. An NVIDIA minimum says nothing of them."""
    floor = max(map(_number, parse_archs(minimum, "min-arch").amd), default=0)
    kept = tuple(name for name in targets.names if _number(name) >= floor)
    if not kept:
        raise UsageError(
            f"{what} needs {minimum} or later, but the targets are {' '.join(targets.names)}",
            f"add one with --arch {minimum}",
        )
    if dropped := [name for name in targets.names if name not in kept]:
        note(f"{what} is not built for {' '.join(dropped)}: its min-arch is {minimum}")
    return Targets(kept, targets.source)
