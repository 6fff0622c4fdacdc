"""The steps that make the device code of one CUDA source."""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpubuild.backends.base import Context, Narrowing, Text, TextUnit, Unit
from gpubuild.backends.cuda.dryrun import SOURCE
from gpubuild.backends.cuda.recipe import (
    Command,
    DevicePass,
    Recipe,
    fill_holes,
    fixed_name,
    temporary_name,
)
from gpubuild.backends.host.preprocess import TEXT, megabytes, preprocess_step
from gpubuild.engine import Blob, Engine, Result, Step, gather
from gpubuild.flags.host import (
    has_debug_info,
    tidy,
)
from gpubuild.machine.compiler import HostCompiler

_MODULE_ID, STUB, FATBIN = "unit.module_id", "unit.stub.c", "unit.fatbin.c"


@dataclass(frozen=True)
class Image:
    target: str  # as `sm_90`
    result: Result
    name: str

    @property
    def blob(self) -> Blob:
        return self.result[self.name]


@functools.lru_cache(maxsize=64)
def _filled(
    context: Context, compiler: HostCompiler, words: tuple[str, ...], texts: tuple[str, ...]
) -> tuple[str, ...]:
    """A recipe's flags for the host compiler. Most sources of a project share them."""
    filled = [*compiler.flags, *fill_holes(words, texts)]
    return compiler.resolve_native(tidy(filled, context.relative))


@dataclass(eq=False)
class DeviceSteps(TextUnit):
    context: Context
    owner: str
    compiler: HostCompiler
    recipe: Recipe
    texts: Sequence[str]  # what fills the recipe's holes
    module_id: str
    fatbin_apart: bool
    plain: Unit  # the same source through nvcc itself

    def __post_init__(self) -> None:
        self.source = self.plain.source
        self.command = self.plain.command
        self._path = self.context.relative(self.source.path)
        device_words = {word for device in self.recipe.devices for word in device.cicc.words}
        self._real_paths = has_debug_info(self.recipe.host_compile) or bool(
            device_words & {"-g", "-generate-line-info"}
        )

    def _host_flags(self, words: Sequence[str]) -> tuple[str, ...]:
        return _filled(self.context, self.compiler, tuple(words), tuple(self.texts))

    async def preprocess(self, engine: Engine, narrowing: Narrowing | None) -> Text:
        flags = {"host": self.recipe.host_preprocess}
        flags |= {device.arch: device.preprocess for device in self.recipe.devices}
        steps = tuple(
            preprocess_step(
                self.context,
                self.compiler,
                [*self._host_flags(words), "-fno-working-directory"],
                self._path,
                owner=self.owner,
                arch=None if view == "host" else view,
                narrowing=narrowing,
                real_paths=self._real_paths,
            )
            for view, words in flags.items()
        )
        # Ahead of host sources, since a longer chain waits for these.
        steps = tuple(replace(step, priority=step.priority + 1) for step in steps)
        return Text(dict(zip(flags, await gather(map(engine.run, steps)), strict=True)), steps)

    def _tool_step(
        self,
        command: Command,
        inputs: Mapping[str, Blob],
        outputs: Sequence[str],
        names: dict[str, str] | None = None,
    ) -> Step:
        full_path = str(self.context.root / self._path) if self._real_paths else self._path
        words = list(command.renamed(names))
        for index, word in enumerate(words):
            if words[index - 1] == "--orig_src_path_name":
                words[index] = full_path
            elif word in (SOURCE, f"--ident={SOURCE}"):
                words[index] = word.replace(SOURCE, self._path)
        return Step(
            os.path.basename(command.program.path),
            ((command.program, *words),),
            tuple(outputs),
            inputs,
            owner=self.owner,
            source=self._path,
        )

    def _front_end_step(
        self, engine: Engine, command: Command, text: Blob, outputs: Sequence[str], rank: float
    ) -> Step:
        inputs = {TEXT: text, _MODULE_ID: engine.store.put(self.module_id.encode())}
        step = self._tool_step(command, inputs, outputs)
        size = megabytes(text)
        return replace(step, memory_mb=int(250 + 160 * size), priority=rank * size)

    def _cicc(self, engine: Engine, text: Text, device: DevicePass) -> Awaitable[Result]:
        later = {
            name for command in (*device.ptxas, self.recipe.fatbinary) for name in command.files
        }
        images = {fixed_name(name) for name in device.cicc.files if name in later}
        # Every pass keeps its stub, so that a pass need not run again on becoming the last.
        outputs = sorted(images - {FATBIN} | {STUB})
        rank = 4 if device is self.recipe.stub_maker else 2.5
        step = self._front_end_step(
            engine, device.cicc, text.views[device.arch][TEXT], outputs, rank
        )
        return engine.run(replace(step, arch=device.arch))

    async def _images(
        self, engine: Engine, device: DevicePass, cicc: Awaitable[Result]
    ) -> dict[str, Image]:
        """The PTX and machine code of one pass, by nvcc's name for each file."""
        made = await asyncio.shield(cicc)
        kinds = {"unit.ptx": device.arch, "unit.ltoir": device.arch.replace("compute", "lto")}
        images = {
            name: Image(kinds[fixed], made, fixed)
            for name in device.cicc.files
            if (fixed := fixed_name(name)) in kinds and fixed in made.outputs
        }

        async def assemble(ptxas: Command) -> None:
            # With no output, it only checks PTX that is shipped as it is.
            outputs = [temporary_name(ptxas.value("-o"))] if "-o" in ptxas.words else []
            ptx, target = made["unit.ptx"], ptxas.value("-arch")
            step = self._tool_step(ptxas, {"unit.ptx": ptx}, list(map(fixed_name, outputs)))
            size = megabytes(ptx)
            step = replace(step, arch=target, memory_mb=int(100 + 60 * size), priority=3 * size)
            result = await engine.run(step)
            images.update((name, Image(target, result, fixed_name(name))) for name in outputs)

        await gather(map(assemble, device.ptxas))
        return images

    async def _fatbin(
        self, engine: Engine, passes: Sequence[Awaitable[dict[str, Image]]]
    ) -> tuple[Blob, list[Image]]:
        images = {name: image for each in await gather(passes) for name, image in each.items()}
        command = self.recipe.fatbinary
        packed = [name for name in command.files if name in images]
        names = {name: f"{index}.{images[name].name}" for index, name in enumerate(packed)}
        inputs = {names[name]: images[name].blob for name in packed}
        step = self._tool_step(command, inputs, [FATBIN], names)
        result = await engine.run(replace(step, priority=100))
        return result[FATBIN], [images[name] for name in sorted(images)]

    async def device_code(self, engine: Engine, text: Text) -> Mapping[str, Blob]:
        passes = (self._images(engine, d, self._cicc(engine, text, d)) for d in self.recipe.devices)
        return {
            image.target: image.blob for each in await gather(passes) for image in each.values()
        }
