"""Plans an extension for ROCm. Its clang is called directly: hipcc hands its words to a shell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpubuild.backends.base import Backend
from gpubuild.backends.context import Context
from gpubuild.backends.hip import from_nvcc
from gpubuild.backends.hip.hipify import Hipifier
from gpubuild.backends.hip.targets import VARIABLES, HipTargetChooser
from gpubuild.backends.hip.toolkit import (
    HOME_VARIABLES,
    Rocm,
    candidates,
    find_rocm,
    installed_gpus,
)
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.includes import Includes
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.offload import OffloadUnit, keyed_by_processor
from gpubuild.backends.host.units import host_compiler, host_unit
from gpubuild.backends.plan import Plan, Unit, only_object
from gpubuild.backends.targets import Targets, merged
from gpubuild.engine.step import fingerprint
from gpubuild.errors import UsageError
from gpubuild.flags import nvcc
from gpubuild.flags.host import tidy
from gpubuild.machine.compiler import HostCompiler
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch
from gpubuild.model import Extension, Source
from gpubuild.report.explain import ToolkitFacts

_DEVICE_LANGUAGES = ("cuda", "hip")
_LIBRARIES = {"cudart": "amdhip64", "cuda": "amdhip64", "nvrtc": "hiprtc", "nccl": "rccl"}
_LIBRARIES |= {f"cu{name}": f"hip{name}" for name in ("blas", "fft", "rand", "solver", "sparse")}
_LIBRARIES |= {"cublasLt": "hipblaslt", "cudart_static": "amdhip64"}


class HipBackend(Backend):
    name = "hip"
    title = "HIP"
    kernel_file_kinds = ("fatbin",)
    arch_variables = VARIABLES
    tool_variables = HOME_VARIABLES

    def has_toolkit(self, machine: Machine) -> bool:
        return bool(candidates(machine))

    def has_device(self, machine: Machine) -> bool:
        return bool(installed_gpus())

    def find_toolkit(self, machine: Machine, torch: Torch | None) -> Rocm:
        wanted = torch.hip if torch else None
        return machine.once((self.name, wanted), lambda: find_rocm(machine, wanted))

    def default_targets(self, context: Context, torch: Torch | None) -> Targets:
        return HipTargetChooser(context, self.find_toolkit(context.machine, torch)).choose()

    def expand_response_files(
        self, flags: Sequence[str], cwd: Path
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The flags may have been written for clang or for nvcc, so both forms are read."""
        flags, clangs = super().expand_response_files(flags, cwd)
        if not any(flag.startswith(("--options-file", "-optf")) for flag in flags):
            return flags, clangs
        flags, nvccs = nvcc.expand_response_files(flags, cwd)
        return flags, (*clangs, *nvccs)

    def toolkit_facts(self, plan: Plan) -> ToolkitFacts:
        return ToolkitFacts(is_rocm=True)

    def plan(self, extension: Extension, context: Context) -> Plan:
        languages = [source.language for source in extension.sources]
        if extension.emit == "fatbin" and languages not in (["cuda"], ["hip"]):
            raise UsageError("a HIP fatbin is made from one device source", "build each alone")
        host = host_compiler(context, extension)
        torch = context.machine.torch_for(extension.binding)
        rocm = self.find_toolkit(context.machine, torch)
        context.decide("toolkit", str(rocm), rocm.reason)
        if torch and not torch.hip:
            context.note(f"torch {torch.version} is not a ROCm build", warning=True)
        if not rocm.root.is_relative_to("/usr"):
            context = context.with_installed({str(rocm.root / "include"): "rocm/include"})
        extension = _with_rocm(extension, rocm)
        # torch's own API is spelled CUDA even in .hip sources.
        is_cuda = extension.binding == "torch" or "cuda" in languages or "hip" not in languages
        hipifier = Hipifier(context, extension, rocm) if is_cuda else None
        units: list[Unit] = []
        lists: list[Targets] = []
        is_relocatable = False
        for source in extension.sources:
            if source.language not in _DEVICE_LANGUAGES:
                units.append(_host_unit(context, extension, source, host, hipifier))
                continue
            flags, own_targets = _device_flags(context, extension, source, rocm)
            lists.append(own_targets)
            is_relocatable |= from_nvcc.is_relocatable(flags)
            searched = hostflags.search_dirs(flags, rocm.clang)
            common = (context, extension, source, rocm.clang.program, flags, searched)
            units.append(OffloadUnit(*common, tool="hip", stager=hipifier))
        targets, linker = merged(lists), None
        if not extension.is_kernel_file:
            linker = _linker(
                context, extension, host, rocm, targets.codes if is_relocatable else ()
            )
        return Plan(
            extension=extension,
            context=context,
            backend=self.name,
            compiler=host,
            toolkit=rocm,
            targets=targets,
            units=units,
            combine=linker.combine if linker else only_object,
            link_inputs=linker.inputs() if linker else (),
        )


def _with_rocm(extension: Extension, rocm: Rocm) -> Extension:
    """Add ROCm's headers and runtime, and put AMD's libraries in place of NVIDIA's."""
    settings = extension.settings
    libraries = [*(_LIBRARIES.get(name, name) for name in settings.libraries), "amdhip64"]
    headers = {str(rocm.root / "include")} - {"/usr/include"}
    settings = replace(
        settings,
        macros=tuple(dict.fromkeys([*settings.macros, "__HIP_PLATFORM_AMD__=1"])),
        system_include_dirs=(*settings.system_include_dirs, *headers),
        libraries=tuple(dict.fromkeys(libraries)),
        # After torch's folder, whose copy of the runtime is the one that will be loaded.
        library_dirs=(*settings.library_dirs, str(rocm.library_dir)),
        lto=settings.lto and not settings.rdc,  # clang links then, and cannot read gcc's
    )
    return replace(extension, settings=settings)


def _device_flags(
    context: Context, extension: Extension, source: Source, rocm: Rocm
) -> tuple[tuple[str, ...], Targets]:
    """clang's flags for one device source, and the targets that they name."""
    settings, debug = extension.settings, context.options.debug
    appended = context.environment.command("HIPCC_COMPILE_FLAGS_APPEND")
    raw = from_nvcc.translate([*settings.device_flags, *source.flags, *appended])
    if raw.dropped:
        context.note(f"left out, as HIP has nothing like them: {', '.join(raw.dropped)}")
    if settings.max_registers:
        context.note("max-registers has no effect on HIP; use __launch_bounds__")
    chooser = HipTargetChooser(context, rocm, settings.archs, raw.archs)
    targets = chooser.for_source(source, extension.name, settings.min_arch)
    context.decide("targets", str(targets), targets.reason)
    features = hostflags.feature_flags(replace(settings, openmp=False), rocm.clang)
    # Left to clang, this id would be made from the private folder's random name.
    unit_id = fingerprint(extension.name, context.relative(source.path), settings.macros)
    release_flags = () if debug else extension.defaults.release_flags
    flags = [
        *rocm.flags,
        *(f"--offload-arch={name}" for name in targets.codes),
        f"-cuid={unit_id[:16]}",
        *dict.fromkeys(["-fPIC", "-O3", *release_flags]),  # hipcc always optimises
        *hostflags.definition_flags(settings),
        *from_nvcc.for_host(features),
        *(from_nvcc.FAST_MATH if settings.device_fast_math else ()),
        *([from_nvcc.RDC] if settings.rdc else []),
        *raw.flags,
        *(["-g", "-O0"] if debug else []),
        # nvcc includes its runtime's header unasked, and CUDA sources rely on that.
        *(["-include", "hip/hip_runtime.h"] if source.language == "cuda" else []),
        *(["--cuda-device-only"] if extension.emit == "fatbin" else []),
    ]
    if not any(flag.startswith("-std=") for flag in flags):
        flags.append(f"-std=c++{settings.std or 17}")
    raised = [hostflags.raise_standard(flag, settings.std or 0, context) for flag in flags]
    keyed = keyed_by_processor(rocm.clang, tidy(raised, context.relative))
    return (*keyed, "-x", "hip"), targets


def _host_unit(
    context: Context,
    extension: Extension,
    source: Source,
    host: HostCompiler,
    hipifier: Hipifier | None,
) -> Unit:
    """The project's own host sources call CUDA's runtime too, so they are converted as well."""
    is_own = Includes(context, ()).is_own(context.relative(source.path))
    if hipifier is None or source.language not in ("c", "c++") or not is_own:
        return host_unit(context, extension, source, host)
    flags = host.resolve_native(hostflags.host_flags(extension, source, host, context))
    flags, searched = (*flags, "-x", source.language), hostflags.search_dirs(flags, host)
    common = (context, extension, source, host.program, flags, searched)
    return OffloadUnit(*common, tool="compile", stager=hipifier)


def _linker(
    context: Context,
    extension: Extension,
    host: HostCompiler,
    rocm: Rocm,
    relocatable: Sequence[str],
) -> Linker:
    """`relocatable` holds the targets whose device code has yet to be linked."""
    flags = list(context.environment.command("HIPCC_LINK_FLAGS_APPEND"))
    if not relocatable or extension.emit == "obj":
        return Linker(context, extension, host, flags)
    flags += [*rocm.flags, from_nvcc.RDC, "--hip-link", "-no-hip-rt"]
    flags += [f"--offload-arch={name}" for name in relocatable]
    flags += from_nvcc.translate(extension.settings.device_link_flags).flags
    return Linker(context, extension, rocm.clang, flags, host)


BACKEND = HipBackend()
