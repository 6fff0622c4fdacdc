"""Which GPUs to build for, and the `-gencode` options that say so."""

from __future__ import annotations

import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from packaging.version import Version

from gpubuild.backends.context import Context
from gpubuild.backends.cuda.toolkit import CudaToolkit
from gpubuild.backends.targets import ArchList, Origin, TargetChooser, Targets
from gpubuild.errors import UsageError
from gpubuild.flags.nvcc import Option, named_targets
from gpubuild.model.archs import Archs, capability, ordered, parse_archs, runs_on

VARIABLES = ("TORCH_CUDA_ARCH_LIST", "CUDA_ARCHITECTURES", "CUDAARCHS", "CUDA_COMPUTE_CAP")

# The first release that has each capability, and the last release for those that were removed.
_FIRST = {80: "11.0", 86: "11.1", 87: "11.4", 88: "13.0", 89: "11.8", 90: "11.8", 100: "12.8"}
_FIRST |= {101: "12.8", 103: "12.9", 110: "13.0", 120: "12.8", 121: "12.9"}
_LAST = dict.fromkeys((35, 37), "11.8") | dict.fromkeys(
    (50, 52, 53, 60, 61, 62, 70, 72, 101), "12.9"
)
_ARM_ONLY = (53, 62, 72, 87, 88, 101, 110)


Pair = tuple[str, str]  # a virtual architecture and the code made from it, as ("80", "sm_86")


@dataclass(frozen=True)
class CudaTargets:
    """The targets of a CUDA source, in the form that nvcc's -gencode options need."""

    pairs: tuple[Pair, ...]
    origin: Origin
    reason: str
    is_portable: bool = False  # the list is meant to cover every GPU that the toolkit knows

    def __str__(self) -> str:
        return " ".join(self.codes)

    @property
    def codes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(code for _, code in self.pairs))

    def of_kind(self, kind: str) -> tuple[str, ...]:
        """The architectures that get code of the kind `sm`, `compute` or `lto`."""
        return ordered(_arch(code) for code in self.codes if code.startswith(kind))

    def options(self) -> list[Option]:
        return gencode_options(self.pairs)

    def for_plan(self) -> Targets:
        return Targets(self.codes, self.origin, self.reason)


def gencode_options(pairs: Iterable[Pair]) -> list[Option]:
    return [Option("-gencode", f"arch=compute_{arch},code={code}") for arch, code in pairs]


def _arch(code: str) -> str:
    """`90a` for `sm_90a`."""
    return code.partition("_")[2]


def _pairs(sass: Iterable[str], ptx: Iterable[str]) -> tuple[Pair, ...]:
    pairs = {(a, f"sm_{a}") for a in sass} | {(a, f"compute_{a}") for a in ptx}
    # This is torch's order, which decides whose stub the host code gets.
    return tuple(sorted(pairs, key=",".join))


def _main_archs(sass: Sequence[str], virtual: Iterable[str]) -> tuple[str, ...]:
    """A list's machine code, and its PTX or LTO IR for capabilities that get no machine code."""
    numbers = set(map(capability, sass))
    return ordered([*sass, *(arch for arch in virtual if capability(arch) not in numbers)])


def _supports(toolkit: CudaToolkit, arch: str) -> bool:
    number = capability(arch)
    suffix_exists = {"a": number >= 90, "f": number >= 100 and toolkit.version >= (12, 9)}
    return number in toolkit.capabilities and suffix_exists.get(arch[-1], True)


def _unsupported(toolkit: CudaToolkit, archs: Sequence[str], origin: str) -> UsageError:
    fixes = [f"choose from {' '.join(map(str, toolkit.capabilities))}"]
    for arch in archs:
        number = capability(arch)
        if number in _LAST and Version(toolkit.release) > Version(_LAST[number]):
            fixes.append(f"for sm_{arch} use CUDA {_LAST[number]}, the last release that has it")
        elif number in _FIRST and (number not in toolkit.capabilities or number >= 100):
            first = max(_FIRST[number], "12.9", key=Version) if arch[-1] == "f" else _FIRST[number]
            fixes.append(f"for sm_{arch} use CUDA {first} or later")
    names = ", ".join(f"sm_{arch}" for arch in archs)
    return UsageError(
        f"{origin}: CUDA {toolkit.release} cannot build for {names}", "; or ".join(fixes)
    )


def _covers(sass: Sequence[int], gpu: int, toolkit: CudaToolkit) -> bool:
    """Whether machine code for one of the capabilities in `sass` runs on this GPU."""
    return any(runs_on(f"sm_{number}", gpu, toolkit.version) for number in sass)


def _fewest_covering(gpus: Sequence[int], toolkit: CudaToolkit) -> list[int]:
    """The machine code that serves all these capabilities, which are in ascending order."""
    sass: list[int] = []
    for gpu in gpus:
        if not _covers(sass, gpu, toolkit):
            sass.append(gpu)
    return sass


def _common_gpus(toolkit: CudaToolkit) -> list[int]:
    """The capabilities that a portable build serves. Jetson's exist only beside ARM processors."""
    on_arm = platform.machine() in ("aarch64", "arm64")
    return [n for n in toolkit.capabilities if n >= 70 and (on_arm or n not in _ARM_ONLY)]


def _for_gpus(gpus: set[int], toolkit: CudaToolkit) -> tuple[list[str], list[str]]:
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


class CudaTargetChooser(TargetChooser[CudaTargets]):
    variables = VARIABLES

    def __init__(
        self,
        context: Context,
        toolkit: CudaToolkit,
        project_archs: str | None = None,
        options: Sequence[Option] = (),
    ) -> None:
        """`options` are the source's nvcc options, which may name targets."""
        super().__init__(context, project_archs)
        self._toolkit = toolkit
        self.in_flags = self._read_flags(options)

    def choose(self) -> CudaTargets:
        context = self.context
        # Such a build is for this machine, whatever the project or a variable lists.
        if context.options.on_demand and not context.options.arch and (visible := self.detected()):
            return self._with_projects_suffixes(visible)
        return super().choose()

    def required(self, archs: ArchList) -> CudaTargets:
        targets = self._expanded(archs.parse(), archs.origin, archs.reason)
        lacking = ordered(arch for arch, _ in targets.pairs if not _supports(self._toolkit, arch))
        if lacking:
            raise _unsupported(self._toolkit, lacking, archs.reason)
        return self._with_projects_suffixes(targets)

    def usable(self, archs: ArchList) -> CudaTargets:
        return self._without_unknown(self._expanded(archs.parse(), archs.origin, archs.reason))

    def from_flags(self) -> CudaTargets | None:
        return self._without_unknown(self.in_flags) if self.in_flags else None

    def detected(self) -> CudaTargets | None:
        toolkit, devices = self._toolkit, self.context.machine.nvidia_gpus
        if not devices:
            return None
        # An old card that drives the display must not stop a build for the others.
        usable = [each for each in devices if each.capability >= toolkit.capabilities[0]] or devices
        for name in dict.fromkeys(each.name for each in devices if each not in usable):
            self.context.note(f"the {name} is left out: {toolkit.title} cannot build for it")
        names = ", ".join(dict.fromkeys(each.name for each in usable))
        sass, ptx = _for_gpus({each.capability for each in usable}, toolkit)
        return CudaTargets(_pairs(sass, ptx), Origin.DEVICES, f"the visible GPUs: {names}")

    def portable(self, reason: str) -> CudaTargets:
        return self._expanded(Archs(keywords=("common",)), Origin.DEFAULT, reason)

    def at_least(self, targets: CudaTargets, minimum: str, what: str) -> CudaTargets:
        archs = parse_archs(minimum, "min-arch")
        if len({*archs.sass, *archs.ptx}) != 1:
            raise UsageError(f"min-arch of {what}: {minimum!r} is not one NVIDIA architecture")
        floor = capability((archs.sass + archs.ptx)[0])
        kept = tuple(pair for pair in targets.pairs if capability(pair[0]) >= floor)
        if targets.is_portable:
            kept = (*self._replacements(targets, floor), *kept)
        if not kept:
            raise UsageError(
                f"{what} needs sm_{floor} or later, but the targets are {targets}"
                f" ({targets.reason})",
                f"add one with --arch {floor}, or GPUBUILD_ARCH={floor}",
            )
        if dropped := " ".join(code for arch, code in targets.pairs if capability(arch) < floor):
            self.context.note(f"{what} is not built for {dropped}: its min-arch is {minimum}")
        return replace(targets, pairs=kept)

    def _replacements(self, targets: CudaTargets, floor: int) -> list[Pair]:
        """In a portable list sm_80 serves 8.9 too. Once it goes, that GPU needs code of its own."""
        toolkit, common = self._toolkit, _common_gpus(self._toolkit)
        before = list(map(capability, targets.of_kind("sm")))
        after = [number for number in before if number >= floor]
        gpus = [g for g in toolkit.capabilities if g == floor or (g > floor and g in common)]
        lost = [g for g in gpus if _covers(before, g, toolkit) and not _covers(after, g, toolkit)]
        return [(str(number), f"sm_{number}") for number in _fewest_covering(lost, toolkit)]

    def _meaning(self, keyword: str) -> tuple[list[str], list[str]]:
        """The machine code that a keyword stands for, and its PTX."""
        toolkit, known = self._toolkit, self._toolkit.capabilities
        if keyword == "native":
            return _for_gpus({gpu.capability for gpu in self.context.machine.nvidia_gpus}, toolkit)
        if keyword == "common":
            known = tuple(_fewest_covering(_common_gpus(toolkit), toolkit))
        elif keyword == "all-major":
            known = tuple(n for n in known if not any(m < n and m // 10 == n // 10 for m in known))
        return list(map(str, known)), [str(known[-1])]

    def _expanded(self, archs: Archs, origin: Origin, reason: str) -> CudaTargets:
        if foreign := archs.amd + archs.intel:
            raise UsageError(f"{reason}: {foreign[0]} is not an NVIDIA architecture")
        sass, ptx = list(archs.sass), list(archs.ptx)
        for keyword in archs.keywords:
            machine_code, newest = self._meaning(keyword)
            sass += machine_code
            ptx += newest
        is_portable = bool({"common", "all-major"} & set(archs.keywords))
        return CudaTargets(_pairs(sass, ptx), origin, reason, is_portable)

    def _read_flags(self, options: Sequence[Option]) -> CudaTargets | None:
        reason = "the project's nvcc flags"
        try:
            named, keywords = named_targets(options)
        except ValueError as error:
            raise UsageError(f"{reason}: {error.args[0]!r} names no target") from None
        if "native" in keywords and not self.context.machine.nvidia_gpus:
            # nvcc would only warn, and build for a default that suits nobody.
            keywords.remove("native")
        meant = self._expanded(Archs(keywords=tuple(keywords)), Origin.FLAGS, reason).pairs
        pairs = tuple(dict.fromkeys([*meant, *named]))
        return CudaTargets(pairs, Origin.FLAGS, reason) if pairs else None

    def _without_unknown(self, targets: CudaTargets) -> CudaTargets:
        """A project's list may be older or newer than the toolkit. Keep what can be built."""
        toolkit = self._toolkit
        named = {arch for virtual, code in targets.pairs for arch in (virtual, _arch(code))}
        lacking = {arch for arch in named if not _supports(toolkit, arch)}
        kept = tuple(pair for pair in targets.pairs if not lacking & {pair[0], _arch(pair[1])})
        if not kept:
            error = _unsupported(toolkit, ordered(lacking), targets.reason)
            if targets.origin is Origin.SOURCE:
                raise error
            raise UsageError(error.cause, f"with --arch, {error.fix}")
        for arch in ordered(lacking):
            why = f"{toolkit.title} does not have it"
            self.context.note(f"sm_{arch} ({targets.reason}) is dropped: {why}")
        return replace(targets, pairs=kept)

    def _with_projects_suffixes(self, targets: CudaTargets) -> CudaTargets:
        """Code written for 90a may not compile for 90, so a plain 90 takes the project's suffix."""
        own: Sequence[str] = ()
        if self.in_flags:
            own = _main_archs(self.in_flags.of_kind("sm"), [a for a, _ in self.in_flags.pairs])
        elif self.project_archs:
            archs = parse_archs(self.project_archs, "the project's archs")
            own = _main_archs(archs.sass, archs.ptx)

        def suffixed(arch: str) -> str:
            if arch in own or not arch.isdecimal():
                return arch
            named = [each for each in own if each[:-1] == arch and not each.isdecimal()]
            # 100f is written for its whole family, so it stands for 103f too.
            in_family = any(a.endswith("f") and runs_on(f"sm_{a}", int(arch)) for a in own)
            choices = [*([f"{arch}f"] if in_family else []), *named]
            return next((a for a in reversed(choices) if _supports(self._toolkit, a)), arch)

        sass, ptx = (map(suffixed, targets.of_kind(kind)) for kind in ("sm", "compute"))
        return replace(targets, pairs=_pairs(sass, ptx))
