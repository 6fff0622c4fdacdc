"""The back end for extensions with no device code."""

from __future__ import annotations

from gpubuild.backends.base import Backend
from gpubuild.backends.context import Context
from gpubuild.backends.host.apple import for_apple
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.units import host_compiler, host_unit
from gpubuild.backends.plan import Plan
from gpubuild.machine.compiler import INCLUDE_VARIABLES
from gpubuild.model import Extension


class CpuBackend(Backend):
    name = "cpu"
    title = "CPU"
    tool_variables = ("CXX", "LIBRARY_PATH", *INCLUDE_VARIABLES)
    host_compiler_links = True

    def plan(self, extension: Extension, context: Context) -> Plan:
        compiler = host_compiler(context, extension)
        extension = for_apple(context, extension, compiler)
        units = [host_unit(context, extension, source, compiler) for source in extension.sources]
        linker = Linker(context, extension, compiler)
        return Plan(
            extension=extension,
            context=context,
            backend=self.name,
            compiler=compiler,
            units=units,
            combine=linker.combine,
            link_inputs=linker.inputs(),
        )


BACKEND = CpuBackend()
