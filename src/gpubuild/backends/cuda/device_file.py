"""Device code with no host code: a PTX, cubin or fatbin file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gpubuild.backends.base import Compiled, Plan, Text, Unit
from gpubuild.backends.cuda.nvcc import NvccUnit
from gpubuild.backends.cuda.recipe import DevicePass
from gpubuild.backends.cuda.split import SplitUnit
from gpubuild.backends.cuda.targets import Targets
from gpubuild.backends.host.preprocess import preprocess_step
from gpubuild.binaries import ptx
from gpubuild.engine import Blob, Engine, Result, gather
from gpubuild.errors import UsageError
from gpubuild.flags.nvcc import Option, spell
from gpubuild.model import Extension
from gpubuild.model.archs import ordered

KINDS = ("ptx", "cubin", "fatbin")
_PTX, _FATBIN = "unit.ptx", "unit.fatbin"


@dataclass
class Contents:
    """What a kernel file holds. The build fills in what only the PTX can tell."""

    toolkit: str
    max_registers: int | None
    ptx_version: str | None = None
    entry_points: dict[str, list[str]] = field(default_factory=dict)  # by virtual architecture


@dataclass(frozen=True, kw_only=True)
class KernelPlan(Plan):
    contents: Contents


def check_sources(extension: Extension) -> None:
    paths = [source.path for source in extension.sources]
    if len(paths) > 1:
        raise UsageError(
            f"a {extension.emit} file comes from one source, not from {', '.join(paths)}",
            "make a file for each, or #include them all in one source",
        )
    if extension.sources[0].language != "cuda":
        raise UsageError(f"{paths[0]} is not CUDA source, so it gives no {extension.emit}")


def targets_for(kind: str, targets: Targets) -> Targets:
    """Those of `targets` that a file of this kind can hold."""
    if any(code.startswith("lto") for code in targets.codes):
        raise UsageError(f"a {kind} file cannot hold the LTO targets in {targets}")
    if kind == "fatbin":
        return targets
    if kind == "ptx":
        lowest = ordered(arch for arch, _ in targets.pairs)[0]
        why = f"the lowest of {targets.source}" if len(targets.pairs) > 1 else targets.source
        return Targets(((lowest, f"compute_{lowest}"),), why)
    real = tuple(pair for pair in targets.pairs if pair[1].startswith("sm_"))
    if len(real) != 1:
        raise UsageError(
            f"a cubin holds machine code for one GPU, but the targets are {targets}"
            f" ({targets.source})",
            "name one, as in --arch 9.0, or emit a fatbin",
        )
    return replace(targets, pairs=real)


def assembling(targets: Targets) -> list[Option]:
    """Machine code beside PTX, only so that ptxas finds now what the driver would find later."""
    return Targets(tuple((arch, f"sm_{arch}") for arch, _ in targets.pairs), "").options()


def register_cap(options: Sequence[Option]) -> int | None:
    caps = re.findall(r"(?:^| )--?maxrregcount[= ]([0-9]+)", " ".join(spell(options)))
    return (int(caps[-1]) or None) if caps else None


def _finished_ptx(engine: Engine, blob: Blob, arch: str, contents: Contents) -> Blob:
    text = engine.store.read(blob).decode("latin-1")
    contents.ptx_version = ptx.isa_version(text)
    contents.entry_points[arch] = ptx.entry_points(text)
    if contents.max_registers is None:
        return blob
    return engine.store.put(ptx.cap_registers(text, contents.max_registers).encode("latin-1"))


@dataclass(eq=False)
class DeviceHalf(SplitUnit):
    """The device steps of a split compile, with the register cap between cicc and ptxas."""

    kind: str
    contents: Contents

    async def _device_text(self, engine: Engine) -> Text:
        steps = {
            device.arch: preprocess_step(
                self.context,
                self.compiler,
                [*self._host_flags(device.preprocess), "-fno-working-directory"],
                self._path,
                owner=self.owner,
                arch=device.arch,
                real_paths=self._real_paths,
            )
            for device in self.recipe.devices
        }
        views = await gather(map(engine.run, steps.values()))
        return Text(dict(zip(steps, views, strict=True)), tuple(steps.values()))

    async def _ptx(self, engine: Engine, text: Text, device: DevicePass) -> Result:
        made = await self._cicc(engine, text, device)
        capped = _finished_ptx(engine, made[_PTX], device.arch, self.contents)
        return replace(made, outputs={_PTX: capped})

    async def _pack(self, engine: Engine, images: dict[str, tuple[str, Blob]]) -> Blob:
        command = self.recipe.fatbinary
        words = [w for w in command.words if not w.startswith(("--embedded-fatbin", "--create"))]
        command = replace(command, words=(f"--create={_FATBIN}", *words))
        packed = [name for name in command.files if name in images]
        names = {name: f"{index}.{images[name][0]}" for index, name in enumerate(packed)}
        inputs = {names[name]: images[name][1] for name in packed}
        return (await engine.run(self._tool_step(command, inputs, [_FATBIN], names)))[_FATBIN]

    async def compile(self, engine: Engine) -> Compiled:
        text = await self._device_text(engine)
        passes = await gather(
            self._images(engine, device, self._ptx(engine, text, device))
            for device in self.recipe.devices
        )
        images = {name: image for each in passes for name, image in each.items()}
        if self.kind == "fatbin":
            output = await self._pack(engine, {k: (v.name, v.blob) for k, v in images.items()})
        else:
            (output,) = (i.blob for i in images.values() if i.name.endswith(f".{self.kind}"))
        results = [*text.views.values(), *(image.result for image in images.values())]
        log = "".join(dict.fromkeys(result.log for result in results))
        return Compiled((output,), log, readers=text.steps)


class SplitKernels(Unit):
    """Hides the text of a `DeviceHalf`, since narrowing is checked against host code."""

    def __init__(self, half: DeviceHalf) -> None:
        self.source, self.command, self._half = half.source, half.command, half

    async def compile(self, engine: Engine) -> Compiled:
        return await self._half.compile(engine)


class PlainKernels(Unit):
    """The same through nvcc itself: `as_ptx` tells the contents, and `binary` gives the rest."""

    def __init__(self, as_ptx: dict[str, NvccUnit], binary: NvccUnit, kind: str, held: Contents):
        if kind == "fatbin" and held.max_registers:
            raise UsageError(
                "plain nvcc cannot cap the registers of the PTX in a fatbin",
                "emit ptx or cubin, or remove the flag that the note above names",
            )
        self.source, self.command = binary.source, binary.command
        self._as_ptx, self._binary, self._kind, self._contents = as_ptx, binary, kind, held

    async def compile(self, engine: Engine) -> Compiled:
        binary, *texts = await gather(
            unit.compile(engine) for unit in (self._binary, *self._as_ptx.values())
        )
        capped = [
            _finished_ptx(engine, text.objects[0], arch, self._contents)
            for arch, text in zip(self._as_ptx, texts, strict=True)
        ]
        readers = tuple(step for each in (binary, *texts) for step in each.readers)
        output = capped[0] if self._kind == "ptx" else binary.objects[0]
        return Compiled((output,), binary.log, readers=readers)


async def only_output(engine: Engine, compiled: Sequence[Compiled]) -> Blob:
    return compiled[0].objects[0]
