"""One CUDA source as separate steps, each cached and queued on its own.

preprocess -> cudafe++ ----------------> preprocess -> compile
preprocess -> cicc (last arch: stub) --^
preprocess -> cicc -> ptxas -----------> fatbinary -> assemble
"""

from __future__ import annotations

import asyncio
import os
import re
from collections.abc import Awaitable, Mapping
from dataclasses import dataclass, replace

from gpubuild.backends.base import Compiled, Text
from gpubuild.backends.cuda.device import FATBIN, STUB, DeviceSteps, Image
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.preprocess import (
    DEPFILE_FLAGS,
    TEXT,
    embeds_files,
    installed_labels,
    relocation,
)
from gpubuild.backends.host.units import OBJECT, compile_step
from gpubuild.engine import Blob, Engine, Program, Result, Step, gather
from gpubuild.flags.host import (
    grouped,
)

_HOST_CODE = "unit.cpp"

# The stub includes the fatbin. With a reference in its place, a kernel edit spares the host code.
_FATBIN_REFERENCE = """\
#include "fatbinary_section.h"
extern "C" __attribute__((visibility("hidden"))) const __fatBinC_Wrapper_t {symbol};
#define __fatDeviceText {symbol}
"""
_FATBIN_DEFINITION = _FATBIN_REFERENCE + '#define static\n#include "unit.fatbin.c"\n'


@dataclass(eq=False)
class SplitUnit(DeviceSteps):
    """Adds the host half, and runs both."""

    @property
    def _symbol(self) -> str:
        return f"__gpubuild_fatbin{self.module_id}"

    async def _host_text(self, engine: Engine, inputs: Mapping[str, Blob], part: str) -> Blob:
        """Resolve the few includes of generated code, so that its compile needs no other file."""
        groups = grouped(self.recipe.host_compile)
        without_user_text = [w for g in groups if "gpubuild_hole" not in g[-1] for w in g]
        flags = [*self._host_flags(without_user_text), "-fno-working-directory"]
        labels = {} if self._real_paths else installed_labels(self.context, flags)
        command: tuple[str | Program, ...]
        command = (self.compiler.program, *flags, *DEPFILE_FLAGS, "-E", _HOST_CODE, "-o", TEXT)
        step = Step(
            "preprocess",
            (command, *relocation(TEXT, labels)),
            (TEXT,),
            inputs,
            env=hostflags.keyed_environment(),
            search_dirs=tuple(filter(os.path.isabs, hostflags.search_dirs(flags, self.compiler))),
            priority=100,
            owner=self.owner,
            source=self._path,
            arch=part,
        )
        return (await engine.run(step))[TEXT]

    def _compile_step(self, text: Blob, as_assembly: bool = False) -> Step:
        flags = self._host_flags(self.recipe.host_compile)
        return compile_step(
            self.compiler, flags, text, owner=self.owner, source=self._path, as_assembly=as_assembly
        )

    async def _host(
        self,
        engine: Engine,
        text: Text,
        stub: Awaitable[Result],
        fatbin: Awaitable[tuple[Blob, list[Image]]] | None,
        as_assembly: bool = False,
    ) -> tuple[Blob, str]:
        host_view = text.views["host"][TEXT]
        step = self._front_end_step(engine, self.recipe.cudafe, host_view, [_HOST_CODE], 4)
        front = await engine.run(step)
        inputs = {_HOST_CODE: front[_HOST_CODE], STUB: (await asyncio.shield(stub))[STUB]}
        reference = _FATBIN_REFERENCE.format(symbol=self._symbol).encode()
        inputs[FATBIN] = (
            (await asyncio.shield(fatbin))[0] if fatbin else engine.store.put(reference)
        )
        result = await engine.run(
            self._compile_step(await self._host_text(engine, inputs, "stub"), as_assembly)
        )
        return result[OBJECT], front.log + result.log

    async def _fatbin_object(
        self, engine: Engine, fatbin: Awaitable[tuple[Blob, list[Image]]]
    ) -> tuple[Blob, str]:
        definition = engine.store.put(_FATBIN_DEFINITION.format(symbol=self._symbol).encode())
        inputs = {_HOST_CODE: definition, FATBIN: (await asyncio.shield(fatbin))[0]}
        text = await self._host_text(engine, inputs, "fatbin")
        step = replace(self._compile_step(text), tool="embed", memory_mb=200, priority=100)
        return (await engine.run(step))[OBJECT], ""

    async def compile_text(self, engine: Engine, text: Text) -> Compiled:
        if embeds_files(engine, text.views["host"]):
            return await self.plain.compile(engine)
        # Chains shield the tasks that they share, or one's failure would read as a cancellation.
        devices = self.recipe.devices
        ciccs = {d.arch: asyncio.ensure_future(self._cicc(engine, text, d)) for d in devices}
        passes = [self._images(engine, device, ciccs[device.arch]) for device in devices]
        fatbin = asyncio.ensure_future(self._fatbin(engine, passes))
        stub = ciccs[self.recipe.stub_maker.arch]
        chains = [self._host(engine, text, stub, None if self.fatbin_apart else fatbin)]
        if self.fatbin_apart:
            chains.append(self._fatbin_object(engine, fatbin))
        objects = [asyncio.ensure_future(chain) for chain in chains]
        await gather([*ciccs.values(), fatbin, *objects])
        images = fatbin.result()[1]
        logs = [
            *(view.log for view in text.views.values()),
            *(image.result.log for image in images),
        ]
        return Compiled(
            tuple(each.result()[0] for each in objects),
            "".join(dict.fromkeys([*logs, objects[0].result()[1]])),
            {image.target: image.blob for image in images},
            text.steps,
        )

    async def host_assembly(self, engine: Engine, text: Text) -> Blob:
        stub = await self._cicc(engine, text, self.recipe.stub_maker)
        ready = asyncio.sleep(0, stub)
        return (await self._host(engine, text, ready, None, as_assembly=True))[0]


def module_id(source: str, identity: str) -> str:
    """An id in nvcc's own pattern. It keeps the internal names of two objects apart."""
    name = re.sub(r"\W", "_", os.path.basename(source), flags=re.ASCII)
    return f"_{identity[:8]}_{len(name)}_{name}_{identity[8:16]}"
