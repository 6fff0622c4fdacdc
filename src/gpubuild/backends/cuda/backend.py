"""Plans an extension with CUDA sources."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from gpubuild.backends.base import Compiled, Context, Plan, Unit
from gpubuild.backends.cuda import device_file as kernels
from gpubuild.backends.cuda import lto
from gpubuild.backends.cuda.dryrun import NvccRefused, dry_run
from gpubuild.backends.cuda.flags import is_relocatable, nvcc_options
from gpubuild.backends.cuda.host_compiler import choose_host
from gpubuild.backends.cuda.nvcc import NvccUnit, device_link_step
from gpubuild.backends.cuda.recipe import Recipe, UnknownLayout, read_recipe, with_holes
from gpubuild.backends.cuda.split import SplitUnit, module_id
from gpubuild.backends.cuda.targets import (
    ARCH_OPTIONS,
    Targets,
    at_least,
    choose_targets,
    listed,
    targets_in_flags,
)
from gpubuild.backends.cuda.toolkit import Toolkit, choose_toolkit
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.units import OBJECT, host_compiler, host_unit
from gpubuild.engine import Blob, Engine
from gpubuild.engine.step import fingerprint
from gpubuild.errors import UsageError
from gpubuild.flags.host import (
    needs_source,
    untracked_flag,
)
from gpubuild.flags.nvcc import Option, refuse_hazard, shell_hazard, values
from gpubuild.machine.compiler import HostCompiler
from gpubuild.model import Extension, Source

# These make nvcc read or write files of its own choosing.
_UNTRACKED = re.compile(r"--?(keep|save-temps|optf|time$|fdevice-time-trace|opt-info)")
_RUNTIME = {"shared": ("cudart",), "static": ("cudart_static", "rt", "pthread", "dl"), "none": ()}


@dataclass(frozen=True)
class _Setup:
    """What the sources of an extension that have the same flags share."""

    options: list[Option]
    targets: Targets
    compiler: HostCompiler
    recipe: Recipe | None
    texts: list[str]
    cacheable: bool


class CudaBackend:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._toolkits: dict[bool, Toolkit] = {}
        self._recipes: dict[tuple[str, ...], Recipe | None] = {}

    def toolkit(self, extension: Extension, compiler: HostCompiler) -> Toolkit:
        context, with_torch = self._context, extension.binding == "torch"
        if with_torch not in self._toolkits:
            torch = context.machine.torch if with_torch else None
            toolkit = choose_toolkit(context.machine.python, torch, compiler.program.path)
            context.decide("toolkit", str(toolkit), toolkit.reason)
            if torch and torch.cuda and torch.cuda != toolkit.release:
                context.note(f"torch was built with CUDA {torch.cuda}; {toolkit.release} fits it")
            if not toolkit.root.is_relative_to("/usr"):
                context.installed[str(toolkit.root)] = "cuda"
            context.toolkit_headers += [d for d in toolkit.include_dirs if d != "/usr/include"]
            self._toolkits[with_torch] = toolkit
        return self._toolkits[with_torch]

    def _with_toolkit(self, extension: Extension, toolkit: Toolkit) -> Extension:
        """Add the toolkit, and the wheels that hold the libraries which it lacks."""
        settings = extension.settings
        layout = f"cu{toolkit.version[0]}" if toolkit.version[0] >= 13 else "c[!u]*|cu[!0-9]*|n*"
        wheels = [
            folder
            for entry in self._context.machine.python.search_path
            for pattern in layout.split("|")
            for folder in sorted(glob.glob(f"{glob.escape(entry)}/nvidia/{pattern}"))
        ]
        own = [folder for folder in toolkit.include_dirs if folder != "/usr/include"]
        lacking = [] if toolkit.find_header("cusparse.h") else [f"{w}/include" for w in wheels]
        for folder in wheels:
            self._context.installed.setdefault(folder.rpartition("/nvidia/")[0], "site-packages")
        libraries = [*settings.libraries, *(() if extension.script else _RUNTIME[settings.cudart])]
        # A wheel's copy comes first: it is the one that will be there at run time.
        folders = [*(f"{folder}/lib" for folder in wheels), *toolkit.library_dirs]
        if extension.install_dir is None:
            folders.sort(key=lambda folder: folder not in toolkit.library_dirs)
        ordinary, system = own[:1], own[1:]
        if load := extension.torch_load:
            ordinary, system = [], [*own, *load.cuda_include_dirs]
            folders[:0] = load.cuda_library_dirs
        settings = replace(
            settings,
            include_dirs=tuple(dict.fromkeys([*settings.include_dirs, *ordinary])),
            system_include_dirs=(
                *settings.system_include_dirs,
                *system,
                *filter(os.path.isdir, lacking),
            ),
            libraries=tuple(libraries),
            library_dirs=tuple(
                dict.fromkeys([*settings.library_dirs, *filter(os.path.isdir, folders)])
            ),
        )
        return replace(extension, settings=settings)

    def _targets(
        self, extension: Extension, source: Source, options: list[Option], toolkit: Toolkit
    ) -> tuple[Targets, list[Option]]:
        """The targets, and the options with those targets in place of their own."""
        context, settings = self._context, extension.settings
        in_flags = targets_in_flags(options, toolkit)
        targets = choose_targets(
            toolkit,
            context.note,
            command_line=context.options.arch,
            in_flags=in_flags,
            project=settings.archs,
            for_shipping=context.project.for_shipping,
        )
        if source.archs:
            targets = listed(source.archs, f"the archs of {source.path}", toolkit, context.note)
        elif minimum := source.min_arch or settings.min_arch:
            what = source.path if source.min_arch else extension.name
            targets = at_least(targets, minimum, what, context.note)
        if extension.emit in kernels.KINDS:
            targets = kernels.targets_for(extension.emit, targets)
        context.decide("targets", str(targets), targets.source)
        rest = [option for option in options if option.name not in ARCH_OPTIONS]
        if extension.emit == "ptx":
            return targets, [*rest, *kernels.assembling(targets)]
        if targets == in_flags and not set(values(options, "-arch")) & {"native", "common"}:
            chosen = options
        else:
            chosen = [*rest, *targets.options()]
        if extension.emit in kernels.KINDS or not lto.is_wanted(options):
            return targets, chosen
        # A project that lists lto_ codes among others has said what it wants of each target.
        if chosen is options and not (lto.has_switch(options) and values(options, "-gencode")):
            return targets, options
        return targets, lto.for_targets(rest, targets)

    def _recipe(self, toolkit: Toolkit, compiler: HostCompiler, words: list[str]) -> Recipe | None:
        key = (toolkit.nvcc, compiler.program.path, *words)
        if key not in self._recipes:
            action = [] if {"-c", "-dc", "--device-c"} & set(words) else ["-c"]
            try:
                listing = dry_run(toolkit.nvcc, compiler.program.path, [*words, *action])
                self._recipes[key] = read_recipe(listing, self._context.machine.store)
            except NvccRefused as refusal:
                raise UsageError(str(refusal), "correct the nvcc flags") from None
            except UnknownLayout as unknown:
                self._context.note(f"running plain nvcc, which is slower: {unknown}")
                self._recipes[key] = None
        return self._recipes[key]

    def _setup(
        self, extension: Extension, source: Source, toolkit: Toolkit, default: HostCompiler
    ) -> _Setup:
        flags = (*extension.settings.device_flags, *source.flags)
        options = nvcc_options(self._context, extension, flags, default)
        compiler = choose_host(self._context, toolkit, options, default)
        options = [option for option in options if option.name != "-ccbin"]
        targets, options = self._targets(extension, source, options, toolkit)
        host_flags = values(options, "-Xcompiler")
        untracked = untracked_flag(host_flags) or next(
            (option.name for option in options if _UNTRACKED.match(option.name)), None
        )
        words, texts = with_holes(options)
        refuse_hazard(shell_hazard(o for o in options if o.value is None or o.value not in texts))
        recipe = None
        if untracked:
            self._context.note(f"running plain nvcc, uncached, because of {untracked}")
        elif not needs_source(host_flags) and "-include" not in host_flags:
            recipe = self._recipe(toolkit, compiler, words)
        return _Setup(options, targets, compiler, recipe, texts, not untracked)

    def _module_id(self, extension: Extension, source: Source, setup: _Setup) -> str:
        path = self._context.relative(source.path)
        # Objects built one by one have no extension to tell them apart, only their macros.
        macros = values(setup.options, "-D") if extension.emit == "obj" else []
        return module_id(path, fingerprint(extension.name, path, macros, source.flags))

    def _plan_kernels(self, extension: Extension, toolkit: Toolkit, default: HostCompiler) -> Plan:
        context, kind, source = self._context, extension.emit, extension.sources[0]
        setup = self._setup(extension, source, toolkit, default)
        contents = kernels.Contents(f"CUDA {toolkit.release}", kernels.register_cap(setup.options))
        nvcc = partial(NvccUnit, context, extension, source, toolkit, setup.compiler)
        plain = nvcc(setup.options, setup.cacheable, "-fatbin" if kind == "fatbin" else "-cubin")
        unit: Unit
        if setup.recipe:
            identity = self._module_id(extension, source, setup)
            parts = (setup.compiler, setup.recipe, setup.texts, identity, False, plain)
            unit = kernels.SplitKernels(
                kernels.DeviceHalf(context, extension.name, *parts, kind, contents)
            )
        else:
            plain.check()
            rest = [option for option in setup.options if option.name not in ARCH_OPTIONS]
            virtual = {f"compute_{arch}" for arch, _ in setup.targets.pairs}
            as_ptx = {
                arch: nvcc([*rest, Option("-arch", arch)], setup.cacheable, "-ptx")
                for arch in sorted(virtual)
            }
            unit = kernels.PlainKernels(as_ptx, plain, kind, contents)
        targets = setup.targets.codes
        return kernels.KernelPlan(
            extension, [unit], kernels.only_output, targets, contents=contents
        )

    def _unit(self, extension: Extension, source: Source, toolkit: Toolkit, setup: _Setup) -> Unit:
        context = self._context
        plain = NvccUnit(
            context, extension, source, toolkit, setup.compiler, setup.options, setup.cacheable
        )
        if setup.recipe is None:
            plain.check()
            return plain
        identity = self._module_id(extension, source, setup)
        apart = extension.emit != "obj" and not is_relocatable(setup.options)
        return SplitUnit(
            context,
            extension.name,
            setup.compiler,
            setup.recipe,
            setup.texts,
            identity,
            apart,
            plain,
        )

    def plan(self, extension: Extension) -> Plan:
        context = self._context
        if extension.emit in kernels.KINDS:
            kernels.check_sources(extension)
        elif extension.emit not in ("shared", "obj", "executable"):
            raise UsageError(f"the CUDA back end cannot emit {extension.emit}")
        compiler = host_compiler(context, extension)
        toolkit = self.toolkit(extension, compiler)
        extension = self._with_toolkit(extension, toolkit)
        if extension.emit in kernels.KINDS:
            return self._plan_kernels(extension, toolkit, compiler)
        setups: dict[Source, _Setup] = {}
        units = []
        for source in extension.sources:
            if source.language != "cuda":
                units.append(host_unit(context, extension, source, compiler))
                continue
            alike = source if source.archs or source.min_arch else replace(source, path="")
            if alike not in setups:
                setups[alike] = self._setup(extension, source, toolkit, compiler)
            units.append(self._unit(extension, source, toolkit, setups[alike]))
        pairs = dict.fromkeys(pair for setup in setups.values() for pair in setup.targets.pairs)
        targets = Targets(tuple(pairs), "")
        relocatable = [setup for setup in setups.values() if is_relocatable(setup.options)]
        device_link = None
        if extension.emit != "obj" and (relocatable or extension.settings.device_link_flags):
            host = relocatable[0].compiler if relocatable else compiler
            with_lto = any(lto.is_wanted(setup.options) for setup in relocatable)
            device_link = device_link_step(context, extension, toolkit, host, targets, with_lto)
        linker = Linker(context, extension, compiler, ["-lcudadevrt"] if device_link else [])

        async def combine(engine: Engine, compiled: Sequence[Compiled]) -> Blob:
            objects = [blob for unit in compiled for blob in unit.objects]
            if device_link:
                objects.append((await engine.run(device_link(objects)))[OBJECT])
            return await linker.link(engine, objects)

        return Plan(extension, units, combine, targets.codes)
