"""Plans an extension with Objective-C++ and Metal sources."""

from __future__ import annotations

import platform
import sys
from collections.abc import Sequence
from dataclasses import replace

from gpubuild.backends.base import Backend
from gpubuild.backends.context import Context
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.apple import deployment_target, for_apple
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.offload import OffloadUnit
from gpubuild.backends.host.units import CommandUnit, host_compiler, host_unit
from gpubuild.backends.host.xcode import SDK, MetalToolkit, find_metal, targets_apple
from gpubuild.backends.plan import Compiled, Plan, Unit
from gpubuild.backends.targets import NO_TARGETS, Origin, Targets
from gpubuild.engine import SCRATCH, Blob, Engine, Program, Step
from gpubuild.errors import UsageError
from gpubuild.flags.host import (
    tidy,
)
from gpubuild.machine.compiler import HostCompiler
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch
from gpubuild.model import Extension, Source

_LIBRARY = "shaders.metallib"
_OLDEST_MACOS = (13, 0)  # the first with Metal 3
_AIR = Targets(("air64",), Origin.DEFAULT, "the driver compiles it for any device")
_FRAMEWORKS = ("-framework", "Metal", "-framework", "Foundation")
# In the module, the shaders cannot be lost or left stale on their way through a wheel or a cache.
_EMBED = ("-sectcreate", "__TEXT", "__metallib", f"{SCRATCH}/{_LIBRARY}")


class MetalBackend(Backend):
    name = "metal"
    title = "Metal"
    kernel_file_kinds = ("metallib",)

    def has_toolkit(self, machine: Machine) -> bool:
        return sys.platform == "darwin" and machine.environment.which("xcrun") is not None

    def has_device(self, machine: Machine) -> bool:
        return sys.platform == "darwin" and platform.machine() == "arm64"

    def find_toolkit(self, machine: Machine, torch: Torch | None) -> MetalToolkit:
        return machine.once(self.name, lambda: find_metal(machine.environment))

    def plan(self, extension: Extension, context: Context) -> Plan:
        is_shader = [source.language == "metal" for source in extension.sources]
        if extension.emit == "metallib" and not all(is_shader):
            raise UsageError("a metallib is made from .metal sources alone")
        if extension.emit == "obj" and any(is_shader):
            raise UsageError("an object cannot hold .metal sources", "use --emit metallib")
        toolkit = xcrun = None
        if any(is_shader):
            toolkit = self.find_toolkit(context.machine, None)
            context.decide("toolkit", str(toolkit), toolkit.reason)
            xcrun = toolkit.xcrun
        compiler = host_compiler(context, extension)
        extension = for_apple(context, extension, compiler, _OLDEST_MACOS)
        units = [
            _shader(context, extension, source, xcrun)
            if xcrun and shader
            else _host(context, extension, source, compiler)
            for source, shader in zip(extension.sources, is_shader, strict=True)
        ]
        flags = [word for each in _EMBED for word in ("-Xlinker", each)] if xcrun else []
        if not targets_apple(compiler):
            context.note(f"{compiler.target} is not macOS, so there are no Metal frameworks")
            settings = extension.settings
            settings = replace(settings, libraries=(*settings.libraries, "objc"))
            extension = replace(extension, settings=settings)
        elif extension.emit != "obj":
            flags += _FRAMEWORKS
        linker = Linker(context, extension, compiler, flags)

        async def combine(engine: Engine, compiled: Sequence[Compiled]) -> Blob:
            # After the units' results comes the stamp's, which is no shader.
            shaders = [c.objects[0] for c, s in zip(compiled, is_shader, strict=False) if s]
            others = [c for i, c in enumerate(compiled) if i >= len(units) or not is_shader[i]]
            objects = [blob for each in others for blob in each.objects]
            if xcrun is None:
                return await linker.link(engine, objects)
            library = (await engine.run(_library_step(extension, xcrun, shaders)))[_LIBRARY]
            if extension.emit == "metallib":
                return library
            return await linker.link(engine, objects, {_LIBRARY: library})

        return Plan(
            extension=extension,
            context=context,
            backend=self.name,
            compiler=compiler,
            toolkit=toolkit,
            targets=_AIR if toolkit else NO_TARGETS,
            units=units,
            combine=combine,
            link_inputs=linker.inputs(),
        )


def _shader(context: Context, extension: Extension, source: Source, xcrun: Program) -> Unit:
    settings = extension.settings
    flags = [
        f"-mmacosx-version-min={deployment_target(context, _OLDEST_MACOS)}",
        *hostflags.definition_flags(settings),
        # Metal's default is fast math.
        "-ffast-math" if settings.device_fast_math else "-fno-fast-math",
        *(["-gline-tables-only", "-frecord-sources"] if context.options.debug else []),
        *settings.device_flags,
        *source.flags,
    ]
    command = (*SDK, "metal", *tidy(flags, context.relative))
    searched = [context.relative(folder) for folder in settings.include_dirs]
    return OffloadUnit(context, extension, source, xcrun, command, searched, tool="metal")


def _host(context: Context, extension: Extension, source: Source, compiler: HostCompiler) -> Unit:
    if source.backend != "metal" or source.language is None:
        return host_unit(context, extension, source, compiler)
    flags = compiler.resolve_native(hostflags.host_flags(extension, source, compiler, context))
    spelled, searched = (*flags, "-x", source.language), hostflags.search_dirs(flags, compiler)
    return CommandUnit(context, extension, source, compiler.program, spelled, searched)


def _library_step(extension: Extension, xcrun: Program, shaders: Sequence[Blob]) -> Step:
    inputs = {f"{index}.air": blob for index, blob in enumerate(shaders)}
    flags = extension.settings.device_link_flags
    return Step(
        "metallib",
        ((xcrun, *SDK, "metallib", *flags, *inputs, "-o", _LIBRARY),),
        (_LIBRARY,),
        inputs,
        local_only=True,
        owner=extension.name,
        source=extension.output.name,
    )


BACKEND = MetalBackend()
