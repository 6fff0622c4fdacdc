"""Plans an extension with SYCL sources. icpx has to link them, or the kernels are left out."""

from __future__ import annotations

import os
import re
from dataclasses import replace

from gpubuild.backends.base import Context, Plan, Unit
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.offload import OffloadUnit, check_emit, keyed_by_processor
from gpubuild.backends.host.units import host_compiler, host_unit
from gpubuild.backends.sycl.targets import choose_devices
from gpubuild.backends.sycl.toolkit import OneApi, find_oneapi
from gpubuild.model import Extension, Source

_TARGETS = "-fsycl-targets="
# As on CUDA and HIP, NaN and infinity keep their meaning.
_FAST_MATH = ("-Xarch_device", "-ffast-math", "-Xarch_device", "-fno-finite-math-only")
# Compile flags that the link needs as well, since it is the link that makes the device code.
_ALSO_FOR_LINK = re.compile(r"-fsycl-(device-code-split|max-parallel)|-f(no-)?sycl-rdc")
_FOR_DEVICE_LINK = re.compile(r"-Xs$|-Xsycl-target-(backend|linker)")


class SyclBackend:
    def __init__(self, context: Context) -> None:
        self._context = context

    def _oneapi(self, extension: Extension) -> OneApi:
        context, script = self._context, extension.script
        torch = context.machine.torch if extension.binding == "torch" else None
        oneapi = find_oneapi(context.machine.store, torch, script.cxx if script else ())
        context.decide("toolkit", str(oneapi), oneapi.reason)
        if not oneapi.root.is_relative_to("/usr"):
            context.installed[str(oneapi.root / "include")] = "oneapi/include"
        return oneapi

    def _with_oneapi(self, extension: Extension, oneapi: OneApi) -> Extension:
        settings, lib = extension.settings, str(oneapi.root / "lib")
        runtime_dirs = [lib]
        if extension.install_dir is not None:
            # Intel's wheels, which XPU builds of torch depend on, fill the environment's own lib.
            site = os.path.relpath(".", extension.install_dir or ".")
            runtime_dirs.insert(0, f"$ORIGIN/{os.path.normpath(f'{site}/../..')}")
        headers = (str(oneapi.root / "include"), str(oneapi.root / "include/sycl"))
        settings = replace(
            settings,
            system_include_dirs=(*settings.system_include_dirs, *headers),
            library_dirs=(*settings.library_dirs, lib),
            runtime_dirs=(*settings.runtime_dirs, *runtime_dirs),
            lto=False,  # icpx links, and cannot read gcc's
        )
        return replace(extension, settings=settings)

    def _unit(self, extension: Extension, source: Source, oneapi: OneApi, targets: str) -> Unit:
        context, settings, icpx = self._context, extension.settings, oneapi.compiler
        # icpx is the one compiler whose default is fast math.
        own = ["-fsycl", "-sycl-std=2020", _TARGETS + targets]
        own += [] if settings.host_fast_math else ["-fp-model=precise"]
        own += _FAST_MATH if settings.device_fast_math else ()
        if extension.binding == "torch":
            own.append("-fclang-abi-compat=17")  # later ones mangle some templates unlike gcc
        # The link is told which OpenMP runtime to use, and it is the host compiler's.
        as_host = replace(settings, host_flags=(*own, *settings.device_flags), openmp=False)
        flags = hostflags.host_flags(
            replace(extension, settings=as_host), replace(source, compile_as="c++"), icpx, context
        )
        flags = (*keyed_by_processor(icpx, flags), "-x", "c++")
        searched = hostflags.search_dirs(flags, icpx)
        return OffloadUnit(context, extension, source, icpx.program, flags, searched, tool="sycl")

    def _targets(self, extension: Extension, oneapi: OneApi) -> tuple[str, tuple[str, ...]]:
        """The value for -fsycl-targets, and the devices to compile for ahead of time."""
        context, settings = self._context, extension.settings
        given = [f.removeprefix(_TARGETS) for f in settings.device_flags if f.startswith(_TARGETS)]
        names_devices = any("-device" in f for f in (*settings.device_flags, *settings.link_flags))
        if given and ("spir64_gen" not in given[-1] or names_devices):
            context.decide("targets", given[-1], "the project's flags")
            return given[-1], ()
        devices, reason = choose_devices(context, settings.archs, oneapi)
        context.decide("targets", " ".join([*devices, "spir64"]), reason)
        return (given or ["spir64_gen,spir64" if devices else "spir64"])[-1], devices

    def plan(self, extension: Extension) -> Plan:
        check_emit(extension, "SYCL")
        context = self._context
        oneapi = self._oneapi(extension)
        host = host_compiler(context, extension)
        extension = self._with_oneapi(extension, oneapi)
        settings = extension.settings
        if settings.max_registers:
            context.note("max-registers has no effect on SYCL")
        targets, devices = self._targets(extension, oneapi)
        units = [
            self._unit(extension, source, oneapi, targets)
            if source.language == "sycl"
            else host_unit(context, extension, source, host)
            for source in extension.sources
        ]
        flags = ["-fsycl", _TARGETS + targets, *settings.device_link_flags]
        following = [*settings.device_flags[1:], ""]
        for flag, value in zip(settings.device_flags, following, strict=False):
            flags += [flag] if _ALSO_FOR_LINK.match(flag) else []
            flags += [flag, value] if _FOR_DEVICE_LINK.match(flag) else []
        if devices:
            flags += ["-Xsycl-target-backend=spir64_gen", f"-device {','.join(devices)}"]
        linker = Linker(context, extension, oneapi.compiler, flags, host)
        return Plan(extension, units, linker.combine, (*devices, "spir64"))
