"""Plans an extension for ROCm. Its clang is called directly: hipcc hands its words to a shell."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from gpubuild.backends.base import Compiled, Context, Plan, Unit
from gpubuild.backends.hip import from_nvcc as hipflags
from gpubuild.backends.hip.hipify import Hipifier
from gpubuild.backends.hip.targets import Targets, at_least, choose_targets, listed
from gpubuild.backends.hip.toolkit import Rocm, find_rocm
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.includes import Includes
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.offload import OffloadUnit, check_emit, keyed_by_processor
from gpubuild.backends.host.units import host_compiler, host_unit
from gpubuild.engine import Blob, Engine
from gpubuild.engine.step import fingerprint
from gpubuild.errors import UsageError
from gpubuild.flags.host import (
    tidy,
)
from gpubuild.machine.compiler import HostCompiler, command_from
from gpubuild.model import Extension, Source

_DEVICE_LANGUAGES = ("cuda", "hip")
_LIBRARIES = {"cudart": "amdhip64", "cuda": "amdhip64", "nvrtc": "hiprtc", "nccl": "rccl"}
_LIBRARIES |= {f"cu{name}": f"hip{name}" for name in ("blas", "fft", "rand", "solver", "sparse")}
_LIBRARIES |= {"cublasLt": "hipblaslt", "cudart_static": "amdhip64"}


class HipBackend:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._found: dict[bool, Rocm] = {}

    def _rocm(self, with_torch: bool) -> Rocm:
        context, machine = self._context, self._context.machine
        if with_torch not in self._found:
            torch = machine.torch if with_torch else None
            rocm = find_rocm(machine.python, machine.store, torch.hip if torch else None)
            context.decide("toolkit", str(rocm), rocm.reason)
            if torch and not torch.hip:
                context.note(f"torch {torch.version} is not a ROCm build", warning=True)
            if not rocm.root.is_relative_to("/usr"):
                context.installed[str(rocm.root / "include")] = "rocm/include"
            self._found[with_torch] = rocm
        return self._found[with_torch]

    def _with_rocm(self, extension: Extension, rocm: Rocm) -> Extension:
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

    def _targets(
        self, extension: Extension, source: Source, in_flags: Sequence[str], rocm: Rocm
    ) -> Targets:
        context, settings = self._context, extension.settings
        targets = listed(source.archs, f"the archs of {source.path}", rocm, context.note)
        if targets is None:
            targets = choose_targets(
                rocm,
                context.note,
                command_line=context.options.arch,
                in_flags=in_flags,
                project=settings.archs,
                for_shipping=context.project.for_shipping,
            )
            if minimum := source.min_arch or settings.min_arch:
                what = source.path if source.min_arch else extension.name
                targets = at_least(targets, minimum, what, context.note)
        context.decide("targets", " ".join(targets.names), targets.source)
        return targets

    def _device_flags(
        self, extension: Extension, source: Source, rocm: Rocm
    ) -> tuple[tuple[str, ...], Targets]:
        context, settings = self._context, extension.settings
        appended = command_from("HIPCC_COMPILE_FLAGS_APPEND")
        raw = hipflags.translate([*settings.device_flags, *source.flags, *appended])
        if raw.dropped:
            context.note(f"left out, as HIP has nothing like them: {', '.join(raw.dropped)}")
        if settings.max_registers:
            context.note("max-registers has no effect on HIP; use __launch_bounds__")
        targets = self._targets(extension, source, raw.archs, rocm)
        features = hostflags.feature_flags(replace(settings, openmp=False), rocm.clang)
        # Left to clang, this id would be made from the private folder's random name.
        unit_id = fingerprint(extension.name, context.relative(source.path), settings.macros)
        flags = [
            *rocm.flags,
            *(f"--offload-arch={name}" for name in targets.names),
            f"-cuid={unit_id[:16]}",
            *("-fPIC", "-O3"),
            *([] if extension.script or context.options.debug else ["-DNDEBUG"]),
            *hostflags.definition_flags(settings),
            *hipflags.for_host(features),
            *(hipflags.FAST_MATH if settings.device_fast_math else ()),
            *([hipflags.RDC] if settings.rdc else []),
            *raw.flags,
            *(["-g", "-O0"] if context.options.debug else []),
            # nvcc includes its runtime's header unasked, and CUDA sources rely on that.
            *(["-include", "hip/hip_runtime.h"] if source.language == "cuda" else []),
            *(["--cuda-device-only"] if extension.emit == "fatbin" else []),
        ]
        if not any(flag.startswith("-std=") for flag in flags):
            flags.append(f"-std=c++{settings.std or 17}")
        raised = [hostflags.raise_standard(flag, settings.std or 0, context) for flag in flags]
        return (
            *keyed_by_processor(rocm.clang, tidy(raised, context.relative)),
            "-x",
            "hip",
        ), targets

    def _host_unit(
        self, extension: Extension, source: Source, host: HostCompiler, hipifier: Hipifier | None
    ) -> Unit:
        context = self._context
        is_own = Includes(context, ()).is_own(context.relative(source.path))
        if hipifier is None or source.language not in ("c", "c++") or not is_own:
            return host_unit(context, extension, source, host)
        flags = host.resolve_native(hostflags.host_flags(extension, source, host, context))
        flags, searched = (*flags, "-x", source.language), hostflags.search_dirs(flags, host)
        common = (context, extension, source, host.program, flags, searched)
        return OffloadUnit(*common, tool="compile", stager=hipifier)

    def plan(self, extension: Extension) -> Plan:
        check_emit(extension, "HIP", "fatbin")
        context, with_torch = self._context, extension.binding == "torch"
        languages = [source.language for source in extension.sources]
        if extension.emit == "fatbin" and languages not in (["cuda"], ["hip"]):
            raise UsageError("a HIP fatbin is made from one device source", "build each alone")
        host, rocm = host_compiler(context, extension), self._rocm(with_torch)
        extension = self._with_rocm(extension, rocm)
        # torch's own API is spelled CUDA even in .hip sources.
        is_cuda = with_torch or "cuda" in languages or "hip" not in languages
        hipifier = Hipifier(context, extension, rocm) if is_cuda else None
        units: list[Unit] = []
        names: dict[str, None] = {}
        relocatable = False
        for source in extension.sources:
            if source.language not in _DEVICE_LANGUAGES:
                units.append(self._host_unit(extension, source, host, hipifier))
                continue
            flags, targets = self._device_flags(extension, source, rocm)
            names |= dict.fromkeys(targets.names)
            relocatable |= hipflags.is_relocatable(flags)
            searched = hostflags.search_dirs(flags, rocm.clang)
            common = (context, extension, source, rocm.clang.program, flags, searched)
            units.append(OffloadUnit(*common, tool="hip", stager=hipifier))
        if extension.emit == "fatbin":
            return Plan(extension, units, _the_bundle, tuple(names))
        linker = self._linker(extension, host, rocm, list(names) if relocatable else [])
        return Plan(extension, units, linker.combine, tuple(names))

    def _linker(
        self, extension: Extension, host: HostCompiler, rocm: Rocm, relocatable: Sequence[str]
    ) -> Linker:
        """`relocatable` holds the targets whose device code has yet to be linked."""
        flags = list(command_from("HIPCC_LINK_FLAGS_APPEND"))
        if not relocatable or extension.emit == "obj":
            return Linker(self._context, extension, host, flags)
        flags += [*rocm.flags, hipflags.RDC, "--hip-link", "-no-hip-rt"]
        flags += [f"--offload-arch={name}" for name in relocatable]
        flags += hipflags.translate(extension.settings.device_link_flags).flags
        return Linker(self._context, extension, rocm.clang, flags, host)


async def _the_bundle(engine: Engine, compiled: Sequence[Compiled]) -> Blob:
    return compiled[0].objects[0]
