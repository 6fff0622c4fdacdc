"""One CUDA source as separate steps, each cached and queued on its own.

preprocess -> renumber -> cudafe++ ----> preprocess -> compile
preprocess -> cicc (last arch: stub) --^
preprocess -> cicc -> ptxas -----------> fatbinary -> embed
"""

from __future__ import annotations

import asyncio
import functools
import os
from collections.abc import Awaitable, Mapping
from dataclasses import replace

from gpubuild.backends.cuda.deferrable import obstacle
from gpubuild.backends.cuda.device import FATBIN, STUB, DeviceSteps, PassOutput
from gpubuild.backends.cuda.flags import is_relocatable
from gpubuild.backends.cuda.host_lines import MovableText, movable_text
from gpubuild.backends.cuda.recipe import PLACEHOLDER_PREFIX, DevicePass
from gpubuild.backends.cuda.setup import Setup
from gpubuild.backends.cuda.stubs import with_fixed_names, without_lines
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.preprocess import (
    DEPFILE_FLAGS,
    TEXT,
    embeds_files,
    installed_labels,
    relocation,
)
from gpubuild.backends.host.units import OBJECT, compile_step
from gpubuild.backends.plan import Compiled, Text, TextFilter, TextUnit
from gpubuild.engine import Blob, Engine, Program, Result, Step, StepFailed, gather
from gpubuild.engine.step import fingerprint
from gpubuild.flags.host import (
    grouped,
)
from gpubuild.model import Source

_HOST_CODE = "unit.cpp"

# The stub includes the fatbin. With a reference in its place, a kernel edit spares the host code.
_FATBIN_REFERENCE = """\
#include "fatbinary_section.h"
extern "C" __attribute__((visibility("hidden"))) const __fatBinC_Wrapper_t {symbol};
#define __fatDeviceText {symbol}
"""
_FATBIN_DEFINITION = _FATBIN_REFERENCE + '#define static\n#include "unit.fatbin.c"\n'


def fatbin_symbol(module_id: str) -> str:
    """What a source's launch stubs register, where another object holds its device code."""
    return f"__gpubuild_fatbin{module_id}"


class SplitUnit(TextUnit):
    """Runs the device steps, and compiles the host code that launches their kernels."""

    def __init__(self, setup: Setup, source: Source) -> None:
        self._setup = setup
        self._device = DeviceSteps(setup, source)
        self._recipe = self._device.recipe
        self._plain = setup.plain_nvcc(source)
        self.source = source
        self.command = self._plain.command
        # The device link, and a caller who asked for one object, need the fatbin beside its stubs.
        self._fatbin_apart = setup.extension.emit != "obj" and not is_relocatable(setup.options)

    @property
    def can_be_deferred(self) -> bool:
        return not obstacle(self._setup)

    async def preprocess(self, engine: Engine, text_filter: TextFilter | None) -> Text:
        return await self._device.preprocess(engine, text_filter, with_host=True)

    async def device_code(self, engine: Engine, text: Text) -> Mapping[str, Blob]:
        return await self._device.device_code(engine, text)

    @property
    def _symbol(self) -> str:
        return fatbin_symbol(self._device.module_id)

    async def _host_text(self, engine: Engine, inputs: Mapping[str, Blob], part: str) -> Blob:
        """Resolve the few includes of generated code, so that its compile needs no other file."""
        groups = grouped(self._recipe.host_compile)
        without_user_text = [w for g in groups if PLACEHOLDER_PREFIX not in g[-1] for w in g]
        flags = [*self._setup.host_flags(without_user_text), "-fno-working-directory"]
        labels = {} if self._device.real_paths else installed_labels(self._setup.context, flags)
        command: tuple[str | Program, ...]
        command = (
            self._setup.compiler.program,
            *flags,
            *DEPFILE_FLAGS,
            *hostflags.paths_as_spelled(self._setup.compiler),
            "-E",
            _HOST_CODE,
            "-o",
            TEXT,
        )
        step = Step(
            "preprocess",
            (command, *relocation(TEXT, labels)),
            (TEXT,),
            inputs,
            env=hostflags.keyed_variables(self._setup.context.environment),
            search_dirs=tuple(
                filter(os.path.isabs, hostflags.search_dirs(flags, self._setup.compiler))
            ),
            priority=100,
            owner=self._device.owner,
            source=self._device.path,
            arch=part,
        )
        return (await engine.run(step))[TEXT]

    def _compile_step(self, text: Blob, as_assembly: bool = False) -> Step:
        flags = self._setup.host_flags(self._recipe.host_compile)
        return compile_step(
            self._setup.compiler,
            flags,
            text,
            owner=self._device.owner,
            source=self._device.path,
            as_assembly=as_assembly,
        )

    def _cudafe_step(self, engine: Engine, host_view: Blob) -> Step:
        cudafe = self._recipe.cudafe
        return self._device.front_end_step(engine, cudafe, host_view, [_HOST_CODE], 1.8)

    async def _cicc(self, engine: Engine, text: Text, device: DevicePass) -> Result:
        try:
            return await self._device.cicc(engine, text, device)
        except StepFailed:
            # The launcher fails as nvcc does, which runs cudafe++ first and stops at its errors.
            if self._setup.extension.front_door == "launcher":
                await engine.run(self._cudafe_step(engine, text.views["host"][TEXT]))
            raise

    async def _host(
        self,
        engine: Engine,
        host_view: Blob,
        stub: Awaitable[Result],
        fatbin: Awaitable[tuple[Blob, list[PassOutput]]] | None = None,
        *,
        as_assembly: bool = False,
        has_real_lines: bool = True,
    ) -> tuple[Blob, str]:
        """The host object and its warnings. With no `fatbin` it only refers to one."""
        try:
            front = await engine.run(self._cudafe_step(engine, host_view))
        except StepFailed:
            # `load_inline` lists every error, and only cicc finds those of device templates.
            # Other builds show the first error, which is not worth waiting minutes for cicc.
            if self._setup.extension.front_door == "load":
                await asyncio.shield(stub)
            raise
        stubs = with_fixed_names(engine.store.read((await asyncio.shield(stub))[STUB]))
        stubs = stubs if has_real_lines else without_lines(stubs)
        inputs = {_HOST_CODE: front[_HOST_CODE], STUB: engine.store.put(stubs)}
        reference = _FATBIN_REFERENCE.format(symbol=self._symbol).encode()
        inputs[FATBIN] = (
            (await asyncio.shield(fatbin))[0] if fatbin else engine.store.put(reference)
        )
        result = await engine.run(
            self._compile_step(await self._host_text(engine, inputs, "stub"), as_assembly)
        )
        return result[OBJECT], front.log + result.log

    async def _host_apart(
        self,
        engine: Engine,
        text: Text,
        movable: MovableText | None,
        stub: Awaitable[Result],
        as_assembly: bool = False,
    ) -> tuple[Blob, str]:
        """As `_host`, from the `movable` text unless a compiler objects to that."""
        compile_host = functools.partial(self._host, engine, stub=stub, as_assembly=as_assembly)
        if movable is None:
            return await compile_host(text.views["host"][TEXT])
        # A failed step is not cached, so without this record every build would try again.
        key = fingerprint("needs its real lines", self.command, movable.blob.digest)
        if not engine.store.load(key):
            try:
                view = movable.with_values(engine) if as_assembly else movable.blob
                made, log = await compile_host(view, has_real_lines=False)
                if movable.lines.symbol not in (log := movable.lines.restored(log)):
                    return made, log
            except StepFailed as failure:
                if failure.outcome.starved:
                    raise
        made, log = await compile_host(text.views["host"][TEXT])
        engine.store.save(key, True)
        return made, log

    async def _fatbin_object(
        self,
        engine: Engine,
        fatbin: Awaitable[tuple[Blob, list[PassOutput]]],
        movable: MovableText | None,
    ) -> tuple[Blob, str]:
        code = movable.lines.definitions() if movable else ""
        code += _FATBIN_DEFINITION.format(symbol=self._symbol)
        definition = engine.store.put(code.encode("latin-1"))
        inputs = {_HOST_CODE: definition, FATBIN: (await asyncio.shield(fatbin))[0]}
        text = await self._host_text(engine, inputs, "fatbin")
        step = replace(self._compile_step(text), tool="embed", memory_mb=200, priority=100)
        return (await engine.run(step))[OBJECT], ""

    async def _objects(
        self,
        engine: Engine,
        text: Text,
        stub: Awaitable[Result],
        fatbin: Awaitable[tuple[Blob, list[PassOutput]]],
    ) -> list[tuple[Blob, str]]:
        """Each object with its warnings. The host code's comes first."""
        if not self._fatbin_apart:
            return [await self._host(engine, text.views["host"][TEXT], stub, fatbin)]
        movable = await movable_text(engine, self._setup, self._device, text)
        host = self._host_apart(engine, text, movable, stub)
        return await gather([host, self._fatbin_object(engine, fatbin, movable)])

    async def compile_text(self, engine: Engine, text: Text) -> Compiled:
        if embeds_files(engine, text.views["host"]):
            return await self._plain.compile(engine)
        # Chains shield the tasks that they share, or one's failure would read as a cancellation.
        devices = self._recipe.devices
        ciccs = {d.arch: asyncio.ensure_future(self._cicc(engine, text, d)) for d in devices}
        passes = [self._device.images(engine, device, ciccs[device.arch]) for device in devices]
        fatbin = asyncio.ensure_future(self._device.fatbin(engine, passes))
        stub = ciccs[self._recipe.stub_maker.arch]
        made = asyncio.ensure_future(self._objects(engine, text, stub, fatbin))
        await gather([*ciccs.values(), fatbin, made])
        objects = made.result()
        images = fatbin.result()[1]
        logs = [
            *(view.log for view in text.views.values()),
            *(image.result.log for image in images),
        ]
        return Compiled(
            tuple(blob for blob, _ in objects),
            "".join(dict.fromkeys([*logs, objects[0][1]])),
            {image.target: image.blob for image in images},
            text.steps,
            ptxas_steps=tuple(image.ptxas for image in images if image.ptxas),
        )

    async def host_assembly(self, engine: Engine, text: Text) -> Blob:
        stub = asyncio.ensure_future(self._device.cicc(engine, text, self._recipe.stub_maker))
        await stub
        movable = None
        if self._fatbin_apart:
            movable = await movable_text(engine, self._setup, self._device, text)
        return (await self._host_apart(engine, text, movable, stub, as_assembly=True))[0]
