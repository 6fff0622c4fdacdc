"""Plans an extension with SYCL sources. icpx has to link them, or the kernels are left out."""

from __future__ import annotations

import itertools
import os
import re
from dataclasses import replace

from gpubuild.backends.base import Backend
from gpubuild.backends.context import Context
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.offload import OffloadUnit, keyed_by_processor
from gpubuild.backends.host.units import host_compiler, host_unit
from gpubuild.backends.plan import Plan, Unit
from gpubuild.backends.sycl.targets import SPIRV, VARIABLES, SyclTargetChooser
from gpubuild.backends.sycl.toolkit import OneApi, candidates, find_oneapi, has_gpu
from gpubuild.backends.targets import Origin, Targets
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch
from gpubuild.model import Extension, Settings, Source

_TARGETS = "-fsycl-targets="
# As on CUDA and HIP, NaN and infinity keep their meaning.
_FAST_MATH = ("-Xarch_device", "-ffast-math", "-Xarch_device", "-fno-finite-math-only")
# Compile flags that the link needs as well, since it is the link that makes the device code.
_ALSO_FOR_LINK = re.compile(r"-fsycl-(device-code-split|max-parallel)|-f(no-)?sycl-rdc")
_FOR_DEVICE_LINK = re.compile(r"-Xs$|-Xsycl-target-(backend|linker)")


class SyclBackend(Backend):
    name = "sycl"
    title = "SYCL"
    arch_variables = VARIABLES

    def has_toolkit(self, machine: Machine) -> bool:
        return bool(candidates(machine.environment))

    def has_device(self, machine: Machine) -> bool:
        return has_gpu()

    def find_toolkit(
        self, machine: Machine, torch: Torch | None, cxx: tuple[str, ...] = ()
    ) -> OneApi:
        """`cxx` is the compiler that a build script chose, which may be icpx."""
        return machine.once((self.name, torch, cxx), lambda: find_oneapi(machine, torch, cxx))

    def plan(self, extension: Extension, context: Context) -> Plan:
        torch = context.machine.torch_for(extension.binding)
        oneapi = self.find_toolkit(context.machine, torch, extension.defaults.cxx)
        context.decide("toolkit", str(oneapi), oneapi.reason)
        if not oneapi.root.is_relative_to("/usr"):
            context = context.with_installed({str(oneapi.root / "include"): "oneapi/include"})
        host = host_compiler(context, extension)
        extension = _with_oneapi(extension, oneapi)
        if extension.settings.max_registers:
            context.note("max-registers has no effect on SYCL")
        triples, targets = _targets(context, extension.settings, oneapi)
        units = [
            _unit(context, extension, source, oneapi, triples)
            if source.language == "sycl"
            else host_unit(context, extension, source, host)
            for source in extension.sources
        ]
        flags = _link_flags(extension.settings, triples, targets)
        linker = Linker(context, extension, oneapi.compiler, flags, host)
        return Plan(
            extension=extension,
            context=context,
            backend=self.name,
            compiler=host,
            toolkit=oneapi,
            targets=targets,
            units=units,
            combine=linker.combine,
            link_inputs=linker.inputs(),
        )


def _with_oneapi(extension: Extension, oneapi: OneApi) -> Extension:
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


def _unit(
    context: Context, extension: Extension, source: Source, oneapi: OneApi, triples: str
) -> Unit:
    settings, icpx = extension.settings, oneapi.compiler
    # icpx is the one compiler whose default is fast math.
    own = ["-fsycl", "-sycl-std=2020", _TARGETS + triples]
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


def _targets(context: Context, settings: Settings, oneapi: OneApi) -> tuple[str, Targets]:
    """The value for -fsycl-targets, and the targets that gpubuild has to name to the link."""
    given = [f.removeprefix(_TARGETS) for f in settings.device_flags if f.startswith(_TARGETS)]
    names_devices = any("-device" in f for f in (*settings.device_flags, *settings.link_flags))
    if given and ("spir64_gen" not in given[-1] or names_devices):
        targets = Targets((SPIRV,), Origin.FLAGS, "the project's flags")
        context.decide("targets", given[-1], targets.reason)
        return given[-1], targets
    targets = SyclTargetChooser(context, oneapi, settings.archs).choose()
    context.decide("targets", str(targets), targets.reason)
    if given:
        return given[-1], targets
    return SPIRV if targets.codes == (SPIRV,) else f"spir64_gen,{SPIRV}", targets


def _link_flags(settings: Settings, triples: str, targets: Targets) -> list[str]:
    flags = ["-fsycl", _TARGETS + triples, *settings.device_link_flags]
    for flag, value in itertools.pairwise([*settings.device_flags, ""]):
        if _ALSO_FOR_LINK.match(flag):
            flags.append(flag)
        elif _FOR_DEVICE_LINK.match(flag):
            flags += [flag, value]
    if devices := [code for code in targets.codes if code != SPIRV]:
        flags += ["-Xsycl-target-backend=spir64_gen", f"-device {','.join(devices)}"]
    return flags


BACKEND = SyclBackend()
