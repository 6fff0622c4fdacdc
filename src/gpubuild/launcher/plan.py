"""Plans a request as an extension of one object, with exactly the caller's flags."""

from __future__ import annotations

import contextlib
import os
from dataclasses import replace
from pathlib import Path

from gpubuild.backends.context import Context
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.units import CommandUnit, HostUnit
from gpubuild.backends.plan import Plan, Unit, only_object
from gpubuild.backends.targets import Origin
from gpubuild.flags.host import include_dirs, needs_source
from gpubuild.launcher.packages import find_torch, folders_with
from gpubuild.launcher.request import Request
from gpubuild.launcher.toolchain import Toolchain
from gpubuild.machine.compiler import INCLUDE_VARIABLES, HostCompiler
from gpubuild.model import Extension, Settings, Source
from gpubuild.pipeline import Session


class _VerbatimContext(Context):
    """Leaves every path as it was given, since `__FILE__`, messages and the depfile show it.

    For the same reason no installed folder gets a label.
    """

    def relative(self, path: str) -> str:
        return path


def plan_request(session: Session, request: Request, toolchain: Toolchain, folder: Path) -> Plan:
    """The plan whose output is an object in `folder`."""
    environment, machine = session.environment, session.machine
    from_variables = (each for name in INCLUDE_VARIABLES for each in environment.folders(name))
    given = (*include_dirs(request.host_flags), *from_variables)
    searched = [*map(environment.absolute, given), *toolchain.host.include_dirs]
    torch = machine.torch = find_torch(searched)
    machine.python = replace(machine.python, include_dirs=folders_with("Python.h", searched))
    context = _VerbatimContext(
        environment.cwd,
        session.options,
        machine,
        session.announce,
        for_shipping=True,  # the GPUs of this machine have no say, not even in advice
        toolkit_headers=folders_with("cuda_runtime.h", searched),
    )
    if torch:
        context.decide("torch", torch.version, f"{torch.include} is on the include path")
    if torch and toolchain.host.family == "clang" and _has_lto(request):
        context.decide(
            "narrowing", "off", "clang's -flto hides the symbols that have to be checked"
        )
        context = replace(context, options=replace(context.options, no_narrow=True))
    name = os.path.basename(request.output)
    # These flags go to no compiler. They set a CUDA source's module id apart from any other's.
    identity = (environment.absolute(request.source), *request.host_flags)
    language = "cuda" if request.language == "cu" else request.language
    extension = Extension(
        name,
        folder / name,
        (Source(request.source, identity, compile_as=language),),
        binding="torch" if torch else "none",
        emit="obj",
        settings=Settings(include_dirs=tuple(searched)),
        front_door="launcher",
    )
    if request.is_nvcc:
        return _nvcc_plan(context, extension, request, toolchain)
    return Plan(
        extension=extension,
        context=context,
        backend="cpu",
        compiler=toolchain.host,
        units=[_host_unit(context, extension, request, toolchain.host)],
        combine=only_object,
    )


def _has_lto(request: Request) -> bool:
    flags = [flag for flag in request.host_flags if flag.startswith(("-flto", "-fno-lto"))]
    return bool(flags) and flags[-1] != "-fno-lto"


def _host_unit(
    context: Context, extension: Extension, request: Request, compiler: HostCompiler
) -> Unit:
    (source,), options = extension.sources, context.options
    flags = compiler.resolve_native(request.command.flags)
    direct = CommandUnit(
        context,
        extension,
        source,
        compiler.program,
        (*flags, "-x", request.language) if request.command.language else flags,
        hostflags.search_dirs(flags, compiler),
        depfile_flags=hostflags.paths_as_spelled(compiler),
    )
    # Preprocessing apart takes longer, and pays only if the text is narrowed or leaves the machine.
    is_shared = options.remote_cache or options.scheduler or options.executor == "dask"
    if (extension.binding == "torch" or is_shared) and not needs_source(flags):
        return HostUnit(context, extension.name, compiler, flags, direct)
    return direct


def _nvcc_plan(
    context: Context, extension: Extension, request: Request, toolchain: Toolchain
) -> Plan:
    from gpubuild.backends.cuda.setup import setup_as_given  # a host compile needs none of these
    from gpubuild.backends.cuda.targets import CudaTargets
    from gpubuild.backends.cuda.toolkit import Candidate, probe_toolkit
    from gpubuild.backends.cuda.units import cuda_unit
    from gpubuild.flags.nvcc import Option, named_targets, parse_options

    (source,), compiler = extension.sources, toolchain.host
    candidate = Candidate(toolchain.program, "the launcher was given it")
    toolkit = probe_toolkit(candidate, compiler.program.path, context.environment)
    context.decide("toolkit", str(toolkit), toolkit.reason)
    own_headers = [folder for folder in toolkit.include_dirs if folder != "/usr/include"]
    context = context.with_installed({}, own_headers)
    # The engine is the thread pool, and `compiler` is what -ccbin named.
    options = [o for o in parse_options(request.command.flags) if o.name not in ("-ccbin", "-t")]
    pairs: list[tuple[str, str]] = []
    with contextlib.suppress(ValueError):  # they serve only advice, and nvcc is their judge
        pairs, _ = named_targets(options)
    targets = CudaTargets(tuple(pairs), Origin.FLAGS, "from the command")
    if source.language != "cuda":
        options.append(Option("-x", request.language))
    setup = setup_as_given(context, extension, source, toolkit, compiler, options, targets)
    setup.plain_nvcc(source).check()
    return Plan(
        extension=extension,
        context=context,
        backend="cuda",
        compiler=compiler,
        toolkit=toolkit,
        targets=targets.for_plan(),
        units=[cuda_unit(setup, source)],
        combine=only_object,
    )
