"""A CUDA source whose host code is compiled now, and whose kernels are kept as text.

preprocess -> empty -> cudafe++ ------> preprocess -> compile
preprocess -> empty -> cicc (stub) --^--> pack
preprocess as written, for each arch ---^
"""

from __future__ import annotations

import asyncio
import json
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from gpubuild.backends.cuda.device import STUB
from gpubuild.backends.cuda.on_demand import archive, bodies
from gpubuild.backends.cuda.on_demand.description import (
    FATBIN_FILE,
    Description,
    Pass,
    Target,
    Tool,
)
from gpubuild.backends.cuda.on_demand.steps import archive_step, bodies_step
from gpubuild.backends.cuda.recipe import ToolCommand, fixed_name, temporary_name
from gpubuild.backends.cuda.split import SplitUnit
from gpubuild.backends.host.preprocess import TEXT, embeds_files
from gpubuild.backends.plan import Compiled, Deferred, Text, TextFilter
from gpubuild.engine import Blob, Engine, Result, StepFailed, gather
from gpubuild.engine.pytool import code_identity
from gpubuild.engine.step import fingerprint
from gpubuild.report.explain import first_error

# A line marker, such as `# 12 "site-packages/torch/include/ATen/Tensor.h" 2`.
_MARKER = re.compile(rb'\n# [0-9]+ "(.*)')
_TORCH_HEADER = re.compile(rb"/(?:ATen|c10|torch|pybind11)/")
# With less of torch in the text, narrowing costs more than the steps that are left can gain.
_LEAST_SHARE_TO_NARROW = 0.2

# A stub is only a few calls, but optimising them all would be a quarter of the host compile.
_UNOPTIMISED_STUBS = b"""\
#ifndef __clang__
#pragma GCC push_options
#pragma GCC optimize("O0")
#endif
%b
#ifndef __clang__
#pragma GCC pop_options
#endif
"""


def _share_of_torch(text: bytes) -> float:
    parts = _MARKER.split(text)
    pieces = zip(parts[1::2], parts[2::2], strict=True)
    of_torch = sum(len(code) for path, code in pieces if _TORCH_HEADER.search(path))
    return of_torch / max(sum(map(len, parts[::2])), 1)


@dataclass(frozen=True)
class _StubText(Text):
    """The views of the host and of the pass that makes the stubs, and how they were filtered."""

    text_filter: TextFilter | None


class DeferredUnit(SplitUnit):
    """Falls back on the ordinary steps, whose errors are the ones to report."""

    async def is_worth_narrowing(self, engine: Engine) -> bool:
        maker = self._recipe.stub_maker
        as_written = await self._device.preprocess(engine, None, with_host=False, only=[maker])
        text, store = as_written.views[maker.arch][TEXT], engine.store
        share = store.memo(
            "share of torch", (text.digest,), lambda: _share_of_torch(store.read(text))
        )
        return share >= _LEAST_SHARE_TO_NARROW

    async def preprocess(self, engine: Engine, text_filter: TextFilter | None) -> Text:
        stub_maker = [self._recipe.stub_maker]
        text = await self._device.preprocess(engine, text_filter, with_host=True, only=stub_maker)
        return _StubText(text.views, text.steps, text_filter)

    async def compile_text(self, engine: Engine, text: Text) -> Compiled:
        assert isinstance(text, _StubText)
        views = [view[TEXT].digest for view in text.views.values()]
        toolkit = self._recipe.cudafe.program.identity
        key = fingerprint("not deferred", code_identity(), toolkit, self.command, views)
        # A failed step is not cached, so without this record every build would try again.
        obstacle = engine.store.load(key)
        if embeds_files(engine, text.views["host"]):
            obstacle = "its assembly reads other files"
        if not obstacle:
            try:
                return await self._defer(engine, text)
            except StepFailed as failure:
                if failure.outcome.starved:
                    raise
                error = first_error(failure.outcome.log).partition("\n")[0]
                obstacle = f"without the kernels' bodies {failure.step.tool} failed: {error}"
        whole_text = await super().preprocess(engine, text.text_filter)
        compiled = await super().compile_text(engine, whole_text)
        engine.store.save(key, obstacle)
        self._setup.context.note(f"the kernels of {self._device.path} are compiled now: {obstacle}")
        return compiled

    async def _defer(self, engine: Engine, text: Text) -> Compiled:
        stub = asyncio.ensure_future(self._stub(engine, text))
        host = asyncio.ensure_future(self._host_without_bodies(engine, text, stub))
        as_written = asyncio.ensure_future(self._device.preprocess(engine, None, with_host=False))
        await gather([stub, host, as_written])

        # A kernel may fail with narrow headers, and by then the source is gone.
        texts = {
            arch: list(dict.fromkeys([text.views.get(arch, view)[TEXT], view[TEXT]]))
            for arch, view in as_written.result().views.items()
        }
        kernels = bodies.kernel_tags(engine.store.read(stub.result()["unit.ptx"]).decode("latin-1"))
        description = self._description(kernels, texts)
        described = engine.store.put(json.dumps(asdict(description)).encode())
        key = described.digest[:32]
        files = {blob.digest: blob for each in texts.values() for blob in each}
        files[archive.SOURCE_PREFIX + key] = described
        step = archive_step("pack", files, self._device.owner, self._device.path)
        (packed,) = (await engine.run(step)).outputs.values()

        host_object, warnings = host.result()
        targets = tuple(description.targets)
        return Compiled(
            (host_object,),
            "".join(dict.fromkeys([*(view.log for view in text.views.values()), warnings])),
            readers=(*text.steps, *as_written.result().steps),
            deferred=Deferred(key, self._symbol, self._device.path, targets, len(kernels), packed),
        )

    async def _without_bodies(self, engine: Engine, text: Text, view: str, purpose: str) -> Text:
        device = self._device
        step = bodies_step(text.views[view][TEXT], purpose, device.owner, device.path, view)
        return Text({view: await engine.run(step)}, ())

    async def _stub(self, engine: Engine, text: Text) -> Result:
        maker = self._recipe.stub_maker
        emptied = await self._without_bodies(engine, text, maker.arch, "stubs")
        made = await self._device.cicc(engine, emptied, maker)
        stubs = engine.store.put(_UNOPTIMISED_STUBS % engine.store.read(made[STUB]))
        return Result({**made.outputs, STUB: stubs})

    async def _host_without_bodies(
        self, engine: Engine, text: Text, stub: asyncio.Future[Result]
    ) -> tuple[Blob, str]:
        emptied = await self._without_bodies(engine, text, "host", "host")
        return await self._host(engine, emptied.views["host"][TEXT], stub)

    def _words(self, command: ToolCommand) -> list[str]:
        ((_, *words),) = self._device.tool_step(command, {}, ()).commands
        return list(map(str, words))

    def _target(self, arch: str, ptxas: ToolCommand | None, image: str) -> Target:
        """The target whose fatbin holds only the file that nvcc calls `image`."""
        packing = self._recipe.fatbinary
        others = ("--image", "--embedded-fatbin")
        words = [w for w in packing.words if w.endswith(image) or not w.startswith(others)]
        alone = ToolCommand(packing.program, (*words, f"--create={FATBIN_FILE}"))
        return Target(arch, self._words(ptxas) if ptxas else [], self._words(alone))

    def _targets(self) -> dict[str, Target]:
        targets = {}
        for device in self._recipe.devices:
            checker = next((each for each in device.ptxas if "-o" not in each.words), None)
            for ptxas in (each for each in device.ptxas if each is not checker):
                cubin = temporary_name(ptxas.value("-o"))
                targets[ptxas.value("-arch")] = self._target(device.arch, ptxas, cubin)
            for name in set(device.cicc.files).intersection(self._recipe.fatbinary.files):
                if fixed_name(name) == "unit.ptx":
                    targets[device.arch] = self._target(device.arch, checker, name)
        return targets

    def _description(self, kernels: dict[str, int], texts: Mapping[str, list[Blob]]) -> Description:
        devices = self._recipe.devices
        commands = [devices[0].cicc, self._recipe.fatbinary, *(p for d in devices for p in d.ptxas)]
        programs = {os.path.basename(each.program.path): each.program for each in commands}
        return Description(
            extension=self._device.owner,
            path=self._device.path,
            module_id=self._device.module_id,
            cuda=self._setup.toolkit.version,
            tools={name: Tool(p.path, p.identity, dict(p.env)) for name, p in programs.items()},
            kernels=kernels,
            passes={
                each.arch: Pass([blob.digest for blob in texts[each.arch]], self._words(each.cicc))
                for each in devices
            },
            targets=self._targets(),
        )
