"""The steps that make the device code of one CUDA source."""

from __future__ import annotations

import asyncio
import contextlib
import os
import re
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, replace

from gpubuild.backends.cuda import ptxas_note
from gpubuild.backends.cuda.dryrun import SOURCE
from gpubuild.backends.cuda.effort import kernel_seconds
from gpubuild.backends.cuda.flags import is_relocatable
from gpubuild.backends.cuda.recipe import (
    DevicePass,
    ToolCommand,
    fixed_name,
    temporary_name,
)
from gpubuild.backends.cuda.setup import Setup
from gpubuild.backends.host.preprocess import TEXT, megabytes, preprocess_step
from gpubuild.backends.plan import Text, TextFilter
from gpubuild.engine import THREADS, Blob, Engine, Result, Step, gather
from gpubuild.engine.pytool import python_tool
from gpubuild.engine.step import fingerprint
from gpubuild.flags.host import (
    has_debug_info,
)
from gpubuild.flags.nvcc import values
from gpubuild.model import Source

MODULE_ID, STUB, FATBIN = "unit.module_id", "unit.stub.c", "unit.fatbin.c"
# ptxas can compile the kernels of a file side by side. Less PTX than this takes only seconds.
_THREADS_OPTION, _LEAST_MB_FOR_THREADS, _FIRST_CUDA_WITH_THREADS = "--split-compile", 1, (12, 9)


@dataclass(frozen=True)
class PassOutput:
    """The PTX, machine code or LTO IR for one target, as the output `name` of a step."""

    target: str  # as `sm_90`
    result: Result
    name: str
    ptxas: Step | None = None  # the step that made it, if it is machine code

    @property
    def blob(self) -> Blob:
        return self.result[self.name]


def _module_id(setup: Setup, source: Source, path: str) -> str:
    """An id in nvcc's own pattern. It keeps the internal names of two objects apart."""
    extension = setup.extension
    # Objects built one by one have no extension to tell them apart, only their macros.
    macros = values(setup.options, "-D") if extension.emit == "obj" else []
    # Variants that `load` builds under several names can share their steps, unless the device
    # code is relocatable: only then do the libraries export symbols that hold the id.
    is_private = extension.front_door == "load" and not is_relocatable(setup.options)
    digest = fingerprint("" if is_private else extension.name, path, macros, source.flags)
    name = re.sub(r"\W", "_", os.path.basename(path), flags=re.ASCII)
    return f"_{digest[:8]}_{len(name)}_{name}_{digest[8:16]}"


class DeviceSteps:
    """Makes and runs the steps of NVIDIA's tools for one source. Units put them together."""

    def __init__(self, setup: Setup, source: Source) -> None:
        assert setup.recipe
        self._setup = setup
        self.recipe = setup.recipe
        self.owner = setup.extension.name
        self.path = setup.context.relative(source.path)
        self.module_id = _module_id(setup, source, self.path)
        device_words = {word for device in self.recipe.devices for word in device.cicc.words}
        has_line_info = bool(device_words & {"-g", "-generate-line-info"})
        # Debug information has to name the real files, and not labels for their folders.
        self.real_paths = has_line_info or has_debug_info(self.recipe.host_compile)

    async def preprocess(
        self,
        engine: Engine,
        text_filter: TextFilter | None,
        *,
        with_host: bool,
        only: Sequence[DevicePass] = (),
    ) -> Text:
        """Preprocess the source for each device pass or `only` some, and perhaps for the host."""
        setup = self._setup
        flags = {"host": self.recipe.host_preprocess} if with_host else {}
        flags |= {device.arch: device.preprocess for device in only or self.recipe.devices}
        steps = tuple(
            preprocess_step(
                setup.context,
                setup.compiler,
                [*setup.host_flags(words), "-fno-working-directory"],
                self.path,
                owner=self.owner,
                arch=None if view == "host" else view,
                text_filter=text_filter,
                real_paths=self.real_paths,
            )
            for view, words in flags.items()
        )
        # These go ahead of host sources, and a long file first, as its chain may be the longest.
        lead = 1.0
        with contextlib.suppress(OSError):  # the step will report it
            lead += min(os.path.getsize(setup.context.root / self.path) / 10_000, 10)
        steps = tuple(replace(step, priority=step.priority + lead) for step in steps)
        views = dict(zip(flags, await gather(map(engine.run, steps)), strict=True))
        return Text(views, steps, is_filtered=text_filter is not None)

    def tool_step(
        self,
        command: ToolCommand,
        inputs: Mapping[str, Blob],
        outputs: Sequence[str],
        names: dict[str, str] | None = None,
    ) -> Step:
        """A command of the recipe as a step, with the source's name in place of the dry run's."""
        full_path = str(self._setup.context.root / self.path) if self.real_paths else self.path
        words = list(command.renamed(names))
        for index, word in enumerate(words):
            if words[index - 1] == "--orig_src_path_name":
                words[index] = full_path
            elif word in (SOURCE, f"--ident={SOURCE}"):
                words[index] = word.replace(SOURCE, self.path)
        return Step(
            os.path.basename(command.program.path),
            ((command.program, *words),),
            tuple(outputs),
            inputs,
            owner=self.owner,
            source=self.path,
        )

    def front_end_step(
        self,
        engine: Engine,
        command: ToolCommand,
        text: Blob,
        outputs: Sequence[str],
        seconds_per_mb: float,
    ) -> Step:
        """A step of cudafe++ or cicc. `seconds_per_mb` of text estimates the chain behind it."""
        inputs = {TEXT: text, MODULE_ID: engine.store.put(self.module_id.encode())}
        step = self.tool_step(command, inputs, outputs)
        size = megabytes(text)
        return replace(step, memory_mb=int(250 + 160 * size), priority=seconds_per_mb * size)

    def cicc(self, engine: Engine, text: Text, device: DevicePass) -> Awaitable[Result]:
        """Compile the text of one device pass to PTX or LTO IR, and to launch stubs."""
        later = {
            name for command in (*device.ptxas, self.recipe.fatbinary) for name in command.files
        }
        images = {fixed_name(name) for name in device.cicc.files if name in later}
        # Every pass keeps its stub, so that a pass need not run again on becoming the last.
        outputs = sorted(images - {FATBIN} | {STUB})
        seconds_per_mb = 1.4 if device is self.recipe.stub_maker else 0.5
        step = self.front_end_step(
            engine, device.cicc, text.views[device.arch][TEXT], outputs, seconds_per_mb
        )
        return engine.run(replace(step, arch=device.arch, estimate=(TEXT, kernel_seconds)))

    def _able_to_thread(self, ptxas: Step) -> Step:
        (command,) = ptxas.commands
        is_chosen_by_user = any("split-compile" in str(word) for word in command[1:])
        if is_chosen_by_user or self._setup.toolkit.version < _FIRST_CUDA_WITH_THREADS:
            return ptxas
        # The option is there in either case, since the cubin records it.
        alone, threaded = ((*command, f"{_THREADS_OPTION}={count}") for count in (1, THREADS))
        evened = ((*python_tool(ptxas_note.__name__), cubin) for cubin in ptxas.outputs)
        return replace(ptxas, commands=(alone,), threaded=(threaded, *evened))

    async def images(
        self, engine: Engine, device: DevicePass, cicc: Awaitable[Result]
    ) -> dict[str, PassOutput]:
        """The PTX and machine code of one pass, by nvcc's name for each file."""
        made = await asyncio.shield(cicc)
        kinds = {"unit.ptx": device.arch, "unit.ltoir": device.arch.replace("compute", "lto")}
        images = {
            name: PassOutput(kinds[fixed], made, fixed)
            for name in device.cicc.files
            if (fixed := fixed_name(name)) in kinds and fixed in made.outputs
        }

        async def assemble(ptxas: ToolCommand) -> None:
            # With no output, it only checks PTX that is shipped as it is.
            outputs = [temporary_name(ptxas.value("-o"))] if "-o" in ptxas.words else []
            ptx, target = made["unit.ptx"], ptxas.value("-arch")
            step = self.tool_step(ptxas, {"unit.ptx": ptx}, list(map(fixed_name, outputs)))
            size = megabytes(ptx)
            step = replace(step, arch=target, memory_mb=int(100 + 60 * size), priority=5 * size)
            step = self._able_to_thread(step) if size >= _LEAST_MB_FOR_THREADS else step
            result = await engine.run(step)
            for name in outputs:
                images[name] = PassOutput(target, result, fixed_name(name), step)

        await gather(map(assemble, device.ptxas))
        return images

    async def fatbin(
        self, engine: Engine, passes: Sequence[Awaitable[dict[str, PassOutput]]]
    ) -> tuple[Blob, list[PassOutput]]:
        """The fatbin of all the passes as C text, and the images that they made."""
        images = {name: image for each in await gather(passes) for name, image in each.items()}
        fatbin = await self.pack(engine, self.recipe.fatbinary, images, FATBIN)
        return fatbin, [images[name] for name in sorted(images)]

    async def pack(
        self, engine: Engine, command: ToolCommand, images: Mapping[str, PassOutput], output: str
    ) -> Blob:
        """Run a fatbinary `command` on those of the `images` that it names."""
        packed = [name for name in command.files if name in images]
        names = {name: f"{index}.{images[name].name}" for index, name in enumerate(packed)}
        inputs = {names[name]: images[name].blob for name in packed}
        step = self.tool_step(command, inputs, [output], names)
        return (await engine.run(replace(step, priority=100)))[output]

    async def device_code(self, engine: Engine, text: Text) -> Mapping[str, Blob]:
        passes = (self.images(engine, d, self.cicc(engine, text, d)) for d in self.recipe.devices)
        return {
            image.target: image.blob for each in await gather(passes) for image in each.values()
        }
