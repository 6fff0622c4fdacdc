"""Which GPUs to build for, and the `-gencode` options that say so."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from gpubuild.backends.cuda.toolkit import Toolkit
from gpubuild.errors import UsageError
from gpubuild.flags.nvcc import Option, values
from gpubuild.machine.nvidia_gpus import Device, visible_devices
from gpubuild.model.archs import KEYWORDS, Archs, capability, ordered, parse_archs, runs_on

VARIABLES = ("TORCH_CUDA_ARCH_LIST", "CUDA_ARCHITECTURES", "CUDAARCHS", "CUDA_COMPUTE_CAP")
ARCH_OPTIONS = ("-gencode", "-arch", "-code")

# The first release that has each capability, and the last release for those that were removed.
_FIRST = {80: "11.0", 86: "11.1", 87: "11.4", 88: "13.0", 89: "11.8", 90: "11.8", 100: "12.8"}
_FIRST |= {101: "12.8", 103: "12.9", 110: "13.0", 120: "12.8", 121: "12.9"}
_LAST = dict.fromkeys((35, 37), "11.8") | dict.fromkeys(
    (50, 52, 53, 60, 61, 62, 70, 72, 101), "12.9"
)
_ARM_ONLY = (53, 62, 72, 87, 88, 101, 110)


@dataclass(frozen=True)
class Targets:
    """Pairs of a virtual architecture and the code made from it, as ("80", "sm_86")."""

    pairs: tuple[tuple[str, str], ...]
    source: str
    # Set for a list that is meant to cover every GPU of this toolkit.
    portable_for: Toolkit | None = field(default=None, compare=False)

    def __str__(self) -> str:
        return " ".join(self.codes)

    @property
    def codes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(code for _, code in self.pairs))

    def of_kind(self, kind: str) -> tuple[str, ...]:
        return ordered(_arch(code) for code in self.codes if code.startswith(kind))

    def options(self) -> list[Option]:
        return [Option("-gencode", f"arch=compute_{arch},code={code}") for arch, code in self.pairs]


def _arch(code: str) -> str:
    return code.partition("_")[2]


def _targets(sass: Sequence[str], ptx: Sequence[str], source: str) -> Targets:
    pairs = {(a, f"sm_{a}") for a in sass} | {(a, f"compute_{a}") for a in ptx}
    # torch's order, which decides whose stub the host code gets.
    return Targets(tuple(sorted(pairs, key=lambda pair: f"{pair[0]},{pair[1]}")), source)


def _supports(toolkit: Toolkit, arch: str) -> bool:
    number = capability(arch)
    suffix_exists = {"a": number >= 90, "f": number >= 100 and toolkit.version >= (12, 9)}
    return number in toolkit.capabilities and suffix_exists.get(arch[-1], True)


def _unsupported(toolkit: Toolkit, archs: Sequence[str], origin: str) -> UsageError:
    fixes = [f"choose from {' '.join(map(str, toolkit.capabilities))}"]
    for arch in archs:
        number = capability(arch)
        if number in _LAST and toolkit.release > _LAST[number]:
            fixes.append(f"for sm_{arch} use CUDA {_LAST[number]}, the last release that has it")
        elif number in _FIRST and (number not in toolkit.capabilities or number >= 100):
            first = max(_FIRST[number], "12.9") if arch[-1] == "f" else _FIRST[number]
            fixes.append(f"for sm_{arch} use CUDA {first} or later")
    names = ", ".join(f"sm_{arch}" for arch in archs)
    return UsageError(
        f"{origin}: CUDA {toolkit.release} cannot build for {names}", "; or ".join(fixes)
    )


def _covers(sass: Sequence[int], gpu: int, toolkit: Toolkit) -> bool:
    return any(runs_on(f"sm_{number}", gpu, toolkit.version) for number in sass)


def _fewest_covering(gpus: Sequence[int], toolkit: Toolkit) -> list[int]:
    """The machine code that serves all these capabilities, which are in ascending order."""
    sass: list[int] = []
    for gpu in gpus:
        if not _covers(sass, gpu, toolkit):
            sass.append(gpu)
    return sass


def _common_gpus(toolkit: Toolkit) -> list[int]:
    on_arm = platform.machine() in ("aarch64", "arm64")
    return [n for n in toolkit.capabilities if n >= 70 and (on_arm or n not in _ARM_ONLY)]


def _for_gpus(gpus: set[int], toolkit: Toolkit) -> tuple[list[str], list[str]]:
    """Machine code for each GPU, or PTX where the toolkit has none of its generation."""
    known = toolkit.capabilities
    if not gpus:
        raise UsageError("'native' needs a GPU, and none is visible", "name one, such as 8.0")
    if min(gpus) < known[0]:
        raise _unsupported(toolkit, [str(min(gpus))], "the visible GPU")
    nearest = {gpu: max(number for number in known if number <= gpu) for gpu in gpus}
    sass, ptx = [], [str(max(nearest.values()))]
    for gpu in gpus:
        if fitting := [number for number in known if _covers([number], gpu, toolkit)]:
            sass.append(str(max(fitting)))
        else:
            ptx.append(str(nearest[gpu]))
    return sass, ptx


def _expand(keyword: str, toolkit: Toolkit) -> tuple[list[str], list[str]]:
    """The machine code that a keyword stands for, and its PTX."""
    known = toolkit.capabilities
    if keyword == "native":
        return _for_gpus({device.capability for device in visible_devices()}, toolkit)
    if keyword == "common":
        known = tuple(_fewest_covering(_common_gpus(toolkit), toolkit))
    elif keyword == "all-major":
        known = tuple(n for n in known if not any(m < n and m // 10 == n // 10 for m in known))
    return list(map(str, known)), [str(known[-1])]


def _from_archs(archs: Archs, source: str, toolkit: Toolkit) -> Targets:
    if foreign := archs.amd + archs.intel:
        raise UsageError(f"{source}: {foreign[0]} is not an NVIDIA architecture")
    sass, ptx = list(archs.sass), list(archs.ptx)
    for keyword in archs.keywords:
        machine_code, newest = _expand(keyword, toolkit)
        sass += machine_code
        ptx += newest
    portable = bool({"common", "all-major"} & set(archs.keywords))
    return replace(_targets(sass, ptx, source), portable_for=toolkit if portable else None)


def targets_in_flags(options: Sequence[Option], toolkit: Toolkit) -> Targets | None:
    """The targets of `-gencode`, `-arch` and `-code`, as nvcc reads them."""
    source = "the project's nvcc flags"
    requests = []
    for value in values(options, "-gencode"):
        virtual = re.search(r"arch=[\\\"']*(?:compute|lto)_(\w+)", value)
        requests.append((virtual[1] if virtual else "", value.partition("code=")[2], value))
    pairs: list[tuple[str, str]] = []
    for value in values(options, "-arch")[-1:]:
        arch, codes = _arch(value), ",".join(values(options, "-code"))
        if value == "native" and not visible_devices():
            continue  # nvcc only warns, and builds for a default that suits nobody
        if value in KEYWORDS:
            pairs += _from_archs(Archs(keywords=(value,)), source, toolkit).pairs
        else:
            requests.append((arch, codes or f"{value},compute_{arch}", value))
            if not codes and value.startswith("sm_") and arch.endswith(("a", "f")):
                requests.append((arch[:-1], f"compute_{arch[:-1]}", value))
    for arch, spelled, value in requests:
        found = re.findall(r"(?:sm|compute|lto)_[0-9]+[af]?", spelled)
        if not found or not re.fullmatch(r"[0-9]+[af]?", arch):
            raise UsageError(f"{source}: {value!r} names no target")
        pairs += [(arch, code) for code in found]
    return Targets(tuple(dict.fromkeys(pairs)), source) if pairs else None


def _requested(text: str, origin: str, toolkit: Toolkit) -> Targets:
    targets = _from_archs(parse_archs(text, origin), origin, toolkit)
    lacking = ordered(arch for arch, _ in targets.pairs if not _supports(toolkit, arch))
    if lacking:
        raise _unsupported(toolkit, lacking, origin)
    return targets


def _usable(targets: Targets, toolkit: Toolkit, note: Callable[[str], None]) -> Targets:
    """A project's list may be older or newer than the toolkit. Keep what can be built."""
    lacking = {a for pair in targets.pairs for a in (pair[0], _arch(pair[1]))}
    lacking = {arch for arch in lacking if not _supports(toolkit, arch)}
    kept = tuple(p for p in targets.pairs if not lacking & {p[0], _arch(p[1])})
    if not kept:
        raise _unsupported(toolkit, ordered(lacking), targets.source)
    for arch in ordered(lacking):
        note(f"sm_{arch} ({targets.source}) is dropped: CUDA {toolkit.release} does not have it")
    return replace(targets, pairs=kept)


def listed(text: str, origin: str, toolkit: Toolkit, note: Callable[[str], None]) -> Targets:
    """The usable targets of a list that a project wrote."""
    return _usable(_from_archs(parse_archs(text, origin), origin, toolkit), toolkit, note)


def _with_suffixes(targets: Targets, project: Targets | None) -> Targets:
    """Code written for 90a may not compile for 90, so a plain 90 takes the project's suffix."""
    own = project.of_kind("sm") if project else ()
    suffixed = {arch[:-1]: arch for arch in own if arch[-1] in "af" and arch[:-1] not in own}
    sass, ptx = ([suffixed.get(a, a) for a in targets.of_kind(kind)] for kind in ("sm", "compute"))
    return replace(targets, pairs=_targets(sass, ptx, targets.source).pairs)


def from_environment() -> tuple[str, str] | None:
    """The first list that a variable holds, and that variable."""
    texts = ((os.environ.get(variable, "").strip(" \t\"'"), variable) for variable in VARIABLES)
    return next((named for named in texts if named[0]), None)


def option_origin(text: str) -> str:
    """Where the `arch` option came from. Commands hand the flag on in its variable."""
    return "--arch or GPUBUILD_ARCH" if os.environ.get("GPUBUILD_ARCH") == text else "--arch"


def users_list(command_line: str | None) -> tuple[str, str] | None:
    """The list that the user gave, by option or by variable, and its origin."""
    return (command_line, option_origin(command_line)) if command_line else from_environment()


def _detected(devices: Sequence[Device], toolkit: Toolkit, note: Callable[[str], None]) -> Targets:
    """An old card that drives the display must not stop a build for the others."""
    usable = [each for each in devices if each.capability >= toolkit.capabilities[0]] or devices
    for name in dict.fromkeys(each.name for each in devices if each not in usable):
        note(f"the {name} is left out: CUDA {toolkit.release} cannot build for it")
    names = ", ".join(dict.fromkeys(each.name for each in usable))
    sass, ptx = _for_gpus({each.capability for each in usable}, toolkit)
    return _targets(sass, ptx, f"the visible GPUs: {names}")


def choose_targets(
    toolkit: Toolkit,
    note: Callable[[str], None],
    *,
    command_line: str | None = None,
    in_flags: Targets | None = None,
    project: str | None = None,
    for_shipping: bool = False,
) -> Targets:
    if command_line:
        requested = _requested(command_line, option_origin(command_line), toolkit)
        return _with_suffixes(requested, in_flags)
    if in_flags:
        return _usable(in_flags, toolkit, note)
    if named := from_environment():
        return _requested(*named, toolkit)
    if project:
        return listed(project, "the project's archs", toolkit, note)
    if not for_shipping and (devices := visible_devices()):
        return _detected(devices, toolkit, note)
    why = "this is for shipping" if for_shipping else "no GPU is visible"
    return _from_archs(Archs(keywords=("common",)), f"the portable list, as {why}", toolkit)


def at_least(targets: Targets, minimum: str, what: str, note: Callable[[str], None]) -> Targets:
    """Leave out the targets that are too old for `what`."""
    archs = parse_archs(minimum, "min-arch")
    if len({*archs.sass, *archs.ptx}) != 1:
        raise UsageError(f"min-arch of {what}: {minimum!r} is not one NVIDIA architecture")
    floor = capability((archs.sass + archs.ptx)[0])
    kept = tuple(pair for pair in targets.pairs if capability(pair[0]) >= floor)
    if toolkit := targets.portable_for:
        # In a portable list sm_80 stands for 8.9 too, so that GPU needs code of its own now.
        before = list(map(capability, targets.of_kind("sm")))
        after = [number for number in before if number >= floor]
        common = _common_gpus(toolkit)
        gpus = [g for g in toolkit.capabilities if g == floor or (g > floor and g in common)]
        lost = [g for g in gpus if _covers(before, g, toolkit) and not _covers(after, g, toolkit)]
        kept = (*((str(n), f"sm_{n}") for n in _fewest_covering(lost, toolkit)), *kept)
    if not kept:
        raise UsageError(
            f"{what} needs sm_{floor} or later, but the targets are {targets} ({targets.source})",
            f"add one with --arch {floor}",
        )
    if dropped := [code for arch, code in targets.pairs if capability(arch) < floor]:
        note(f"{what} is not built for {' '.join(dropped)}: its min-arch is {minimum}")
    return replace(targets, pairs=kept)
