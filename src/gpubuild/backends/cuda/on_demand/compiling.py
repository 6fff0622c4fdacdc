"""Compiles a deferred source from its archive: one kernel, or all of it.

There are three ways to PTX, and from there the build's own ptxas and fatbinary commands go on.

- **Whole.** The steps of an ordinary build.
- **Alone.** cicc, with the other kernels' bodies left out. Each kernel pays for parsing the source.
- **Linked.** cicc stops at LTO IR, once, and nvlink takes one kernel from that in under a second.

Linking is the quickest, unless instantiating all the kernels takes long, which only trying can
show. So a source's first kernel is compiled alone, while other cores try to make the IR. Each makes
a shard, with the kernels whose tags leave its remainder. The first launch does not wait for them.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from gpubuild.backends.cuda.device import MODULE_ID, STUB
from gpubuild.backends.cuda.on_demand.archive import Archive
from gpubuild.backends.cuda.on_demand.bodies import kernel_tags
from gpubuild.backends.cuda.on_demand.description import FATBIN_FILE, Description
from gpubuild.backends.cuda.on_demand.shared_state import (
    uses_function_pointer,
    uses_shared_variable,
)
from gpubuild.backends.cuda.on_demand.steps import bodies_step
from gpubuild.backends.cuda.on_demand.tools import LtoLinker
from gpubuild.backends.host.preprocess import TEXT, megabytes
from gpubuild.engine import Blob, Engine, Program, Result, Step, StepFailed, gather
from gpubuild.engine.step import fingerprint
from gpubuild.engine.waiting import stop, within

T = TypeVar("T")

_PTX, _CUBIN, _LOWERED, _IR = "unit.ptx", "unit.cubin", "unit.gpu", "unit.ltoir"
# How much longer than the first kernel the IR may take before it is given up: whichever is more.
# Heavy kernels share most of their templates, so the IR of all takes little longer than one does.
_IR_GRACE_SECONDS = 15.0
_IR_GRACE_SHARE = 0.5
# Every shard parses the whole source, so one with fewer kernels would gain nothing.
_KERNELS_PER_SHARD = 24
_MOST_SHARDS = 6
# The words of cicc's command that mean the same under LTO: its front end's, and these.
_SAME_UNDER_LTO = re.compile(
    r"""
      [^-].* | --(?! X | O | device-(?:debug|O) | keep-device | (?:enable-)?tile ).+
    | -(?: arch | m64 | o | w | O3 | tused | maxreg | fast-math | generate-line-info )
    | -(?: ftz | prec_div | prec_sqrt | fmad ) = [01]
    """,
    re.VERBOSE,
)
# The floating-point options of cicc's that act after the IR, as -prec_sqrt does not. nvlink does
# not take them from the fatbin. In CUDA 12.0 it refuses -Xnvvm, so the kernel is compiled alone.
_ARITHMETIC_IN_LINK = {
    "-ftz=1": "-Xnvvm=-ftz=1",
    "-prec_div=0": "-Xnvvm=-prec-div=0",
    "-fmad=0": "-Xnvvm=-fma=0",
}


class SourceCompiler:
    """Makes fatbins of one source, each for one target."""

    def __init__(
        self,
        engine: Engine,
        archive: Archive,
        source: Description,
        tools: Mapping[str, Program],
        linker: LtoLinker | None = None,
    ) -> None:
        self._engine = engine
        self._store = engine.store
        self._archive = archive
        self._source = source
        self._tools = tools
        self._linker = linker
        self._texts: dict[str, Blob] = {}
        # What `kernel` began for the sake of later kernels. The caller awaits it or stops it.
        self.unfinished: list[asyncio.Future[None]] = []

    async def whole(self, code: str) -> Blob:
        arch = self._source.targets[code].arch
        made = await self._with_each_text(arch, lambda text: self._cicc(arch, text, (_PTX, STUB)))
        return await self._fatbin(code, made[_PTX])

    async def kernel(self, code: str, name: str, spare_cores: int) -> Blob | None:
        """The fatbin of one kernel, or None if it has to be loaded with the whole source."""
        arch = self._source.targets[code].arch
        shards = self._store.load(self._ir_key(arch))  # [] if there is to be no IR
        if shards:
            shard = shards[self._source.kernels[name] % len(shards)]
            if shard and not self._store.has(Blob(*shard)):
                shards = None  # the cache was trimmed
            elif shard and (ptx := await self._linked(arch, Blob(*shard), name)):
                return await self._fatbin_apart(code, ptx, name)
        alone = asyncio.ensure_future(self._fatbin_alone(code, name))
        if shards is None and self._suits_lto(arch):
            trying = self._keep_ir_if_quick(code, spare_cores, alone)
            self.unfinished.append(asyncio.ensure_future(trying))
        return await alone

    async def _fatbin_alone(self, code: str, name: str) -> Blob | None:
        made = await self._alone(self._source.targets[code].arch, name)
        return await self._fatbin_apart(code, made[_PTX], name) if made else None

    async def _keep_ir_if_quick(
        self, code: str, spare_cores: int, first_kernel: asyncio.Future[Blob | None]
    ) -> None:
        key, started = self._ir_key(self._source.targets[code].arch), time.monotonic()
        making_ir = asyncio.ensure_future(self._make_ir(code, spare_cores))
        try:
            if await asyncio.shield(first_kernel):
                grace = max(_IR_GRACE_SECONDS, _IR_GRACE_SHARE * (time.monotonic() - started))
                shards = await within(grace, making_ir)
                self._store.save(key, [each and [each.digest, each.size] for each in shards])
        except asyncio.TimeoutError:
            self._store.save(key, [])
        finally:
            await stop([making_ir])

    def _read(self, blob: Blob) -> str:
        return self._store.read(blob).decode("latin-1")

    def _text(self, name: str) -> Blob:
        if name not in self._texts:
            self._texts[name] = self._store.put(self._archive.read(name))
        return self._texts[name]

    async def _with_each_text(self, arch: str, attempt: Callable[[Blob], Awaitable[T]]) -> T:
        *narrowed, as_written = self._source.passes[arch].texts
        for name in narrowed:
            with contextlib.suppress(StepFailed):
                return await attempt(self._text(name))
        return await attempt(self._text(as_written))

    def _step(
        self,
        tool: str,
        words: Sequence[str],
        inputs: Mapping[str, Blob],
        outputs: Sequence[str],
        arch: str,
    ) -> Step:
        program = self._linker.nvlink if self._linker and tool == "nvlink" else self._tools[tool]
        return Step(
            tool,
            ((program, *words),),
            tuple(outputs),
            inputs,
            priority=100,
            owner=self._source.extension,
            source=self._source.path,
            arch=arch,
        )

    def _cicc(
        self, arch: str, text: Blob, outputs: Sequence[str], *, to_ir: bool = False
    ) -> Awaitable[Result]:
        words = self._source.passes[arch].cicc
        if to_ir:
            words = [*(_IR if word == _PTX else word for word in words), "-lto"]
        inputs = {TEXT: text, MODULE_ID: self._store.put(self._source.module_id.encode())}
        step, size = self._step("cicc", words, inputs, outputs, arch), megabytes(text)
        priority = 0 if to_ir else size
        return self._engine.run(replace(step, memory_mb=int(250 + 160 * size), priority=priority))

    async def _with_some_bodies(self, arch: str, text: Blob, test: str) -> Blob:
        step = bodies_step(text, test, self._source.extension, self._source.path, arch)
        return (await self._engine.run(step))[TEXT]

    async def _alone(self, arch: str, name: str) -> Result | None:
        """cicc's result for one kernel, or None if only the whole source will do."""

        async def attempt(text: Blob) -> Result:
            alone = await self._with_some_bodies(arch, text, f"== {self._source.kernels[name]}")
            return await self._cicc(arch, alone, (_PTX, _LOWERED))

        try:
            made = await self._with_each_text(arch, attempt)
        except StepFailed:
            return None  # if the fault is the kernel's own, the unaltered text will say so too
        if kernel_tags(self._read(made[_PTX])).get(name) != 0:
            return None  # its body did not come back
        return None if uses_shared_variable(self._read(made[_LOWERED])) else made

    def _ir_key(self, arch: str) -> str:
        tools = (self._tools["cicc"], *([self._linker.nvlink] if self._linker else []))
        device = self._source.passes[arch]
        identities = [each.identity for each in tools]
        return fingerprint("IR", identities, device.texts, device.cicc, self._source.module_id)

    def _suits_lto(self, arch: str) -> bool:
        has_usual_flags = all(map(_SAME_UNDER_LTO.fullmatch, self._source.passes[arch].cicc))
        return bool(self._linker) and has_usual_flags and len(self._source.kernels) > 1

    async def _make_ir(self, code: str, spare_cores: int) -> list[Blob | None]:
        useful = len(self._source.kernels) // _KERNELS_PER_SHARD
        count = max(min(spare_cores, useful, _MOST_SHARDS), 1)
        return await gather(self._shard(code, f"% {count} == {each}") for each in range(count))

    async def _shard(self, code: str, test: str) -> Blob | None:
        """The IR of some kernels in a fatbin, or None if they cannot be taken from it."""
        target = self._source.targets[code]
        arch, text = target.arch, self._text(self._source.passes[target.arch].texts[0])
        # The fatbin carries -maxreg and -generate-line-info to the link, as under nvcc's -dlto.
        words = [word for word in target.fatbinary if not word.startswith("--image")]
        words.append(f"--image3=kind=nvvm,sm={arch.removeprefix('compute_')},file={_IR}")
        with contextlib.suppress(StepFailed):
            text = await self._with_some_bodies(arch, text, test)
            made = await self._cicc(arch, text, (_IR, _LOWERED), to_ir=True)
            # The link would take a variable that only other kernels write for a constant.
            if not uses_shared_variable(self._read(made[_LOWERED])):
                step = self._step("fatbinary", words, {_IR: made[_IR]}, (FATBIN_FILE,), arch)
                return (await self._engine.run(step))[FATBIN_FILE]
        return None

    async def _linked(self, arch: str, ir: Blob, name: str) -> Blob | None:
        """The PTX of one kernel, and of any others whose names contain its name."""
        assert self._linker
        real = arch.replace("compute", "sm")
        words = [f"-arch={real}", "-lto", "-nvvmpath=.", f"-kernels-used={name}", "-emit-ptx"]
        words += filter(None, map(_ARITHMETIC_IN_LINK.get, self._source.passes[arch].cicc))
        words += [FATBIN_FILE, "-o", _PTX]
        step = self._step("nvlink", words, {FATBIN_FILE: ir}, [_PTX], arch)
        # nvlink looks for its optimiser only below lib64, and NVIDIA's wheels have it elsewhere.
        lending = (("mkdir", "lib64"), ("ln", "-s", self._linker.libnvvm, "lib64/libnvvm.so"))
        step = replace(step, commands=(*lending, *step.commands), local_only=True)
        with contextlib.suppress(StepFailed):
            ptx = (await self._engine.run(step))[_PTX]
            if kernel_tags(self._read(ptx)).get(name) == 0:
                return ptx
        return None

    async def _fatbin_apart(self, code: str, ptx: Blob, name: str) -> Blob | None:
        if uses_function_pointer(self._read(ptx)):
            return None
        return await self._fatbin(code, ptx, [f"--entry={name}"])

    async def _fatbin(self, code: str, ptx: Blob, selection: Sequence[str] = ()) -> Blob:
        target, images = self._source.targets[code], {_PTX: ptx}
        if target.ptxas:
            outputs = [_CUBIN] if _CUBIN in target.ptxas else []
            step = self._step("ptxas", [*target.ptxas, *selection], images, outputs, code)
            size = megabytes(ptx)
            step = replace(step, memory_mb=int(100 + 60 * size), priority=3 * size)
            images = dict((await self._engine.run(step)).outputs) or images
        step = self._step("fatbinary", target.fatbinary, images, (FATBIN_FILE,), code)
        return (await self._engine.run(step))[FATBIN_FILE]
