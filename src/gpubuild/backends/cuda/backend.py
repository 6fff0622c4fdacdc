"""Plans an extension with CUDA sources."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from gpubuild.backends.base import Backend
from gpubuild.backends.context import Context
from gpubuild.backends.cuda import device_file, lto
from gpubuild.backends.cuda.device_link import device_link_step
from gpubuild.backends.cuda.dryrun import FLAG_VARIABLES
from gpubuild.backends.cuda.flags import is_relocatable
from gpubuild.backends.cuda.nvcc import path_for_nvcc
from gpubuild.backends.cuda.setup import Setup, make_setup
from gpubuild.backends.cuda.targets import VARIABLES, CudaTargetChooser
from gpubuild.backends.cuda.toolkit import (
    TOOLKIT_VARIABLES,
    CudaToolkit,
    candidates,
    choose_toolkit,
    install_hint,
)
from gpubuild.backends.cuda.units import cuda_unit
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.units import OBJECT, host_compiler, host_unit
from gpubuild.backends.plan import Compiled, Plan, only_object
from gpubuild.backends.targets import Origin, Targets, merged, users_list
from gpubuild.engine import Blob, Engine
from gpubuild.flags import nvcc
from gpubuild.flags.nvcc import TARGET_OPTIONS, parse_options
from gpubuild.machine.compiler import HostCompiler
from gpubuild.machine.machine import Machine
from gpubuild.machine.nvidia_wheels import wheel_folders
from gpubuild.machine.torch import Torch
from gpubuild.model import Extension, Source
from gpubuild.model.project import CUDA_FILE_KINDS
from gpubuild.report.explain import ToolkitFacts

_RUNTIME = {"shared": ("cudart",), "static": ("cudart_static", "rt", "pthread", "dl"), "none": ()}


class CudaBackend(Backend):
    name = "cuda"
    title = "CUDA"
    kernel_file_kinds = CUDA_FILE_KINDS
    arch_variables = VARIABLES
    tool_variables = (*TOOLKIT_VARIABLES, *FLAG_VARIABLES, "CUDAHOSTCXX", "CUDA_VISIBLE_DEVICES")
    host_compiler_links = True

    def has_toolkit(self, machine: Machine) -> bool:
        return bool(candidates(machine))

    def has_device(self, machine: Machine) -> bool:
        return bool(machine.nvidia_gpus)

    def find_toolkit(
        self, machine: Machine, torch: Torch | None, compiler: HostCompiler | None = None
    ) -> CudaToolkit:
        """nvcc answers no question without a host compiler. By default it is the one in CXX."""
        host = path_for_nvcc(compiler or machine.host())
        return machine.once((self.name, torch), lambda: choose_toolkit(machine, torch, host))

    def default_targets(self, context: Context, torch: Torch | None) -> Targets:
        toolkit = self.find_toolkit(context.machine, torch)
        return CudaTargetChooser(context, toolkit).choose().for_plan()

    def check_targets(self, extension: Extension, context: Context) -> None:
        given, machine = users_list(context, VARIABLES), context.machine
        if given is None:
            return
        per_source = (flag for source in extension.sources for flag in source.flags)
        options = parse_options([*extension.settings.device_flags, *per_source])
        if given.origin is Origin.VARIABLE and any(o.name in TARGET_OPTIONS for o in options):
            return  # the project's own targets beat the variable
        given.parse()  # a typo can be reported even where there is no toolkit
        compiler = machine.host(extension.defaults.cxx)
        toolkit = self.find_toolkit(machine, machine.torch_for(extension.binding), compiler)
        CudaTargetChooser(context, toolkit).required(given)

    def expand_response_files(
        self, flags: Sequence[str], cwd: Path
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        return nvcc.expand_response_files(flags, cwd)

    def toolkit_facts(self, plan: Plan) -> ToolkitFacts:
        assert isinstance(plan.toolkit, CudaToolkit)
        return ToolkitFacts(plan.toolkit.release, install_hint(plan.toolkit.release))

    def plan(self, extension: Extension, context: Context) -> Plan:
        if extension.is_kernel_file:
            device_file.check_sources(extension)
        compiler = host_compiler(context, extension)
        torch = context.machine.torch_for(extension.binding)
        toolkit = self.find_toolkit(context.machine, torch, compiler)
        context.decide("toolkit", str(toolkit), toolkit.reason)
        if torch and torch.cuda and torch.cuda != toolkit.release:
            context.note(f"torch was built with CUDA {torch.cuda}; {toolkit.release} fits it")
        extension, context = _with_toolkit(extension, context, toolkit)
        if extension.is_kernel_file:
            return self._plan_kernel_file(extension, context, toolkit, compiler)
        return self._plan_linked(extension, context, toolkit, compiler)

    def _plan_kernel_file(
        self, extension: Extension, context: Context, toolkit: CudaToolkit, compiler: HostCompiler
    ) -> Plan:
        (source,) = extension.sources
        setup = make_setup(context, extension, source, toolkit, compiler)
        return Plan(
            extension=extension,
            context=context,
            backend=self.name,
            compiler=compiler,
            toolkit=toolkit,
            targets=setup.targets.for_plan(),
            units=[device_file.kernel_unit(setup, source)],
            combine=only_object,
            max_registers=device_file.register_cap(setup.options),
        )

    def _plan_linked(
        self, extension: Extension, context: Context, toolkit: CudaToolkit, compiler: HostCompiler
    ) -> Plan:
        setups: dict[Source, Setup] = {}
        units = []
        for source in extension.sources:
            if source.language != "cuda":
                units.append(host_unit(context, extension, source, compiler))
                continue
            # Sources that differ only in their path share a setup, unless a note has to name one.
            alike = source if source.archs or source.min_arch else replace(source, path="")
            if alike not in setups:
                setups[alike] = make_setup(context, extension, source, toolkit, compiler)
            units.append(cuda_unit(setups[alike], source))
        targets = merged([setup.targets.for_plan() for setup in setups.values()])
        relocatable = [setup for setup in setups.values() if is_relocatable(setup.options)]
        device_link = None
        if extension.emit != "obj" and (relocatable or extension.settings.device_link_flags):
            host = relocatable[0].compiler if relocatable else compiler
            with_lto = any(lto.is_wanted(setup.options) for setup in relocatable)
            device_link = device_link_step(context, extension, toolkit, host, targets, with_lto)
        link_flags = ["-lcudadevrt"] if device_link else []
        linker = Linker(context, extension, compiler, link_flags)

        async def combine(engine: Engine, compiled: Sequence[Compiled]) -> Blob:
            objects = [blob for unit in compiled for blob in unit.objects]
            if device_link:
                objects.append((await engine.run(device_link(objects)))[OBJECT])
            if deferred := [unit.deferred for unit in compiled if unit.deferred]:
                from gpubuild.backends.cuda.on_demand.linking import DeferredLinker

                with_runtime = DeferredLinker(context, extension, compiler, toolkit)
                return await with_runtime.link(engine, objects, deferred, link_flags)
            return await linker.link(engine, objects)

        return Plan(
            extension=extension,
            context=context,
            backend=self.name,
            compiler=compiler,
            toolkit=toolkit,
            targets=targets,
            units=units,
            combine=combine,
            link_inputs=linker.inputs(),
        )


def _with_toolkit(
    extension: Extension, context: Context, toolkit: CudaToolkit
) -> tuple[Extension, Context]:
    """Add the toolkit, and the wheels that hold the libraries which it lacks."""
    settings = extension.settings
    wheels = dict(wheel_folders(context.machine.python, toolkit.version[0]))
    headers = [folder for folder in toolkit.include_dirs if folder != "/usr/include"]
    lacking = [] if toolkit.find_header("cusparse.h") else [f"{w}/include" for w in wheels]
    # A wheel's copy comes first: it is the one that will be there at run time.
    folders = [*(f"{folder}/lib" for folder in wheels), *toolkit.library_dirs]
    if extension.install_dir is None:
        folders.sort(key=lambda folder: folder not in toolkit.library_dirs)
    runtime = _RUNTIME[settings.cudart] if extension.defaults.adds_cudart else ()
    ordinary, system = headers[:1], headers[1:]
    if load := extension.torch_load:
        ordinary, system = [], [*headers, *load.cuda_include_dirs]
        folders = [*load.cuda_library_dirs, *folders]
    settings = replace(
        settings,
        include_dirs=tuple(dict.fromkeys([*settings.include_dirs, *ordinary])),
        system_include_dirs=(
            *settings.system_include_dirs,
            *system,
            *filter(os.path.isdir, lacking),
        ),
        libraries=(*settings.libraries, *runtime),
        library_dirs=tuple(
            dict.fromkeys([*settings.library_dirs, *filter(os.path.isdir, folders)])
        ),
    )
    labels = dict.fromkeys(wheels.values(), "site-packages")
    if not toolkit.root.is_relative_to("/usr"):
        labels[str(toolkit.root)] = "cuda"
    return replace(extension, settings=settings), context.with_installed(labels, headers)


BACKEND = CudaBackend()
