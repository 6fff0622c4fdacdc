"""The back end for extensions with no device code."""

from __future__ import annotations

from gpubuild.backends.base import Context, Plan
from gpubuild.backends.host.apple import for_apple
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.units import host_compiler, host_unit
from gpubuild.model import Extension


class CpuBackend:
    def __init__(self, context: Context) -> None:
        self._context = context

    def plan(self, extension: Extension) -> Plan:
        context = self._context
        compiler = host_compiler(context, extension)
        extension = for_apple(context, extension, compiler)
        units = [host_unit(context, extension, source, compiler) for source in extension.sources]
        return Plan(extension, units, Linker(context, extension, compiler).combine)
