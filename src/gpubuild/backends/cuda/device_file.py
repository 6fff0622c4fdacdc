"""Device code with no host code: a PTX, cubin or fatbin file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpubuild.backends.cuda.device import DeviceSteps, PassOutput
from gpubuild.backends.cuda.recipe import DevicePass
from gpubuild.backends.cuda.setup import Setup
from gpubuild.backends.plan import Compiled, Text, Unit
from gpubuild.binaries.ptx import cap_registers
from gpubuild.engine import Blob, Engine, Result, gather
from gpubuild.errors import UsageError
from gpubuild.flags.nvcc import TARGET_OPTIONS, Option, spell
from gpubuild.model import Extension, Source

_PTX, _FATBIN = "unit.ptx", "unit.fatbin"


def check_sources(extension: Extension) -> None:
    paths = [source.path for source in extension.sources]
    if len(paths) > 1:
        raise UsageError(
            f"a {extension.emit} file comes from one source, not from {', '.join(paths)}",
            "make a file for each, or #include them all in one source",
        )
    if extension.sources[0].language != "cuda":
        raise UsageError(f"{paths[0]} is not CUDA source, so it gives no {extension.emit}")


def register_cap(options: Sequence[Option]) -> int | None:
    """The last limit on registers, whether it is given to nvcc or through it to ptxas."""
    caps = re.findall(r"(?:^| )--?maxrregcount[= ]([0-9]+)", " ".join(spell(options)))
    return (int(caps[-1]) or None) if caps else None


def kernel_unit(setup: Setup, source: Source) -> Unit:
    """The unit whose one object is the kernel file, and whose `device_code` is each pass's PTX."""
    return _SplitKernels(setup, source) if setup.recipe else _PlainKernels(setup, source)


def _binary_action(setup: Setup) -> str:
    return "-fatbin" if setup.extension.emit == "fatbin" else "-cubin"


def _capped(engine: Engine, ptx: Blob, limit: int | None) -> Blob:
    """nvcc gives the register cap to ptxas alone, so the driver would compile PTX without it."""
    if limit is None:
        return ptx
    text = engine.store.read(ptx).decode("latin-1")
    return engine.store.put(cap_registers(text, limit).encode("latin-1"))


class _SplitKernels(Unit):
    """The device steps of a split compile, with the register cap between cicc and ptxas.

    It is no `TextUnit`, since narrowing is checked against host code and there is none.
    """

    def __init__(self, setup: Setup, source: Source) -> None:
        self.source = source
        self.command = setup.plain_nvcc(source, _binary_action(setup)).command
        self._device = DeviceSteps(setup, source)
        self._kind = setup.extension.emit
        self._register_cap = register_cap(setup.options)

    async def _ptx(self, engine: Engine, text: Text, device: DevicePass) -> Result:
        made = await self._device.cicc(engine, text, device)
        return replace(made, outputs={_PTX: _capped(engine, made[_PTX], self._register_cap)})

    async def _pack(self, engine: Engine, images: Mapping[str, PassOutput]) -> Blob:
        command = self._device.recipe.fatbinary
        words = [w for w in command.words if not w.startswith(("--embedded-fatbin", "--create"))]
        command = replace(command, words=(f"--create={_FATBIN}", *words))
        return await self._device.pack(engine, command, images, _FATBIN)

    async def compile(self, engine: Engine) -> Compiled:
        steps = self._device
        text = await steps.preprocess(engine, None, with_host=False)
        passes = await gather(
            steps.images(engine, device, self._ptx(engine, text, device))
            for device in steps.recipe.devices
        )
        images = {name: image for each in passes for name, image in each.items()}
        if self._kind == "fatbin":
            output = await self._pack(engine, images)
        else:
            (output,) = (i.blob for i in images.values() if i.name.endswith(f".{self._kind}"))
        results = [*text.views.values(), *(image.result for image in images.values())]
        log = "".join(dict.fromkeys(result.log for result in results))
        ptx = {image.target: image.blob for image in images.values() if image.name == _PTX}
        ptxas = tuple(step for name in sorted(images) if (step := images[name].ptxas))
        return Compiled((output,), log, ptx, text.steps, ptxas_steps=ptxas)


class _PlainKernels(Unit):
    """A kernel file from nvcc itself. It runs once more for the PTX of each device pass."""

    def __init__(self, setup: Setup, source: Source) -> None:
        self._binary = setup.plain_nvcc(source, _binary_action(setup))
        self._binary.check()
        self.source = source
        self.command = self._binary.command
        self._kind = setup.extension.emit
        self._register_cap = register_cap(setup.options)
        if self._kind == "fatbin" and self._register_cap:
            raise UsageError(
                "plain nvcc cannot cap the registers of the PTX in a fatbin",
                "emit ptx or cubin, or remove the flag that the note above names",
            )
        rest = [option for option in setup.options if option.name not in TARGET_OPTIONS]
        self._as_ptx = {
            arch: setup.plain_nvcc(source, "-ptx", [*rest, Option("-arch", arch)])
            for arch in sorted({f"compute_{arch}" for arch, _ in setup.targets.pairs})
        }

    async def compile(self, engine: Engine) -> Compiled:
        # One after the other, since under --keep they write the same files in the same folder.
        binary = await self._binary.compile(engine)
        texts = [await unit.compile(engine) for unit in self._as_ptx.values()]
        ptx = {
            arch: _capped(engine, text.objects[0], self._register_cap)
            for arch, text in zip(self._as_ptx, texts, strict=True)
        }
        readers = tuple(step for each in (binary, *texts) for step in each.readers)
        output = next(iter(ptx.values())) if self._kind == "ptx" else binary.objects[0]
        return Compiled((output,), binary.log, ptx, readers)
