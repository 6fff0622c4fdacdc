"""What the HIP, SYCL and Metal back ends have in common."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from gpubuild.backends.context import Context
from gpubuild.backends.host.includes import Includes
from gpubuild.backends.host.units import OBJECT, CommandUnit
from gpubuild.backends.plan import Compiled
from gpubuild.engine import Engine, Program, Step
from gpubuild.engine.cache.unlisted import is_volatile
from gpubuild.engine.step import fingerprint
from gpubuild.machine.compiler import HostCompiler
from gpubuild.model import Extension, Source


class Stager(Protocol):
    """Changes a step so that it compiles a converted copy of its source and headers."""

    def add(self, path: str, includes: Includes) -> None: ...

    async def restage(self, engine: Engine, step: Step, includes: Includes) -> Step: ...


class OffloadUnit(CommandUnit):
    """A source that one command compiles for the host and for every device."""

    def __init__(
        self,
        context: Context,
        extension: Extension,
        source: Source,
        program: Program,
        flags: Sequence[str],
        search_dirs: Sequence[str],
        *,
        tool: str,
        stager: Stager | None = None,
    ) -> None:
        super().__init__(context, extension, source, program, flags, search_dirs, tool=tool)
        self._path = context.relative(source.path)
        self._includes = Includes(context, flags)
        self._root = context.root
        self._stager = stager
        if stager:
            stager.add(self._path, self._includes)

    async def compile(self, engine: Engine) -> Compiled:
        reads = (self._path, *self._includes.reached_from(self._path))
        # The cache judges only the host's headers, and one for the device may use __DATE__ too.
        volatile = any(is_volatile((self._root / path).read_bytes()) for path in reads)
        step = replace(self._step, reads=reads, cacheable=self._step.cacheable and not volatile)
        if self._stager:
            step = await self._stager.restage(engine, step, self._includes)
        result = await engine.run(step)
        return Compiled((result[OBJECT],), result.log, readers=(step,))


def keyed_by_processor(compiler: HostCompiler, flags: Sequence[str]) -> tuple[str, ...]:
    """Put what `-march=native` means here into the key. Spelled out, it would reach device code."""
    spelled = compiler.resolve_native(flags)
    seed = () if spelled == tuple(flags) else (f"-frandom-seed={fingerprint(spelled)[:16]}",)
    return (*flags, *seed)
