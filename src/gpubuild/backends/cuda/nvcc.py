"""The two jobs left to nvcc itself. It uses a shell, so each is checked for text that would run."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property

from gpubuild.backends.base import Compiled, Context, Unit
from gpubuild.backends.cuda import lto
from gpubuild.backends.cuda.dryrun import FLAG_VARIABLES
from gpubuild.backends.cuda.flags import nvcc_options
from gpubuild.backends.cuda.targets import ARCH_OPTIONS, Targets
from gpubuild.backends.cuda.toolkit import Toolkit
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.link import find_library
from gpubuild.backends.host.units import OBJECT, CommandUnit
from gpubuild.engine import Blob, Engine, Program, Step
from gpubuild.flags.nvcc import Option, refuse_hazard, shell_hazard, spell, values
from gpubuild.machine.compiler import HostCompiler
from gpubuild.machine.identity import identify
from gpubuild.model import Extension, Settings, Source
from gpubuild.model.archs import capability

_PARTS = ("nvcc", "cudafe++", "ptxas", "fatbinary", "nvlink", "../nvvm/bin/cicc", "nvcc.profile")
# They are already folded into the options.
_NO_FLAG_VARIABLES = dict.fromkeys(FLAG_VARIABLES[:2], "")


def _program(context: Context, toolkit: Toolkit, compiler: HostCompiler) -> Program:
    parts = [toolkit.nvcc, *(str(toolkit.root / "bin" / part) for part in _PARTS)]
    return Program(
        toolkit.nvcc, identify(context.machine.store, *parts) + compiler.program.identity
    )


def _paths(*paths: object) -> list[Option]:
    return [Option("-I", str(path)) for path in paths]


class NvccUnit(Unit):
    """A source compiled by one nvcc command."""

    def __init__(
        self,
        context: Context,
        extension: Extension,
        source: Source,
        toolkit: Toolkit,
        compiler: HostCompiler,
        options: Sequence[Option],
        cacheable: bool,
        action: str = "-c",
    ) -> None:
        self.source = source
        self._context = context
        self._extension = extension
        self._toolkit = toolkit
        self._compiler = compiler
        self._cacheable = cacheable
        self._action = action
        own = [Option("-Xcompiler", flag) for flag in compiler.flags]
        self._options = [Option("-ccbin", compiler.program.path), *own, *options]
        self._flags = [*spell(self._options), *(["-x", "cu"] if source.compile_as else [])]
        self.command = (toolkit.nvcc, *self._flags, action, context.relative(source.path))

    def check(self) -> None:
        source = self._context.root / self.source.path
        paths = _paths(source, os.path.realpath(source), self._toolkit.root, tempfile.gettempdir())
        refuse_hazard(shell_hazard([*self._options, *paths]))

    @cached_property
    def _unit(self) -> CommandUnit:
        self.check()
        given = [*values(self._options, "-I"), *values(self._options, "-isystem")]
        host_flags = values(self._options, "-Xcompiler")
        searched = [*given, *hostflags.search_dirs(host_flags, self._compiler)]
        tied_to_folder = {"-G", "-lineinfo", "--generate-line-info", "--device-debug"} & {
            *self._flags
        }
        env = {"GPUBUILD_FOLDER": str(self._context.root)} if tied_to_folder else {}
        return CommandUnit(
            self._context,
            self._extension,
            self.source,
            _program(self._context, self._toolkit, self._compiler),
            self._flags,
            searched,
            tool="nvcc",
            action=self._action,
            cacheable=self._cacheable and "native" not in " ".join(host_flags),
            env=_NO_FLAG_VARIABLES | env,
        )

    async def compile(self, engine: Engine) -> Compiled:
        return await self._unit.compile(engine)


def device_link_step(
    context: Context,
    extension: Extension,
    toolkit: Toolkit,
    compiler: HostCompiler,
    targets: Targets,
    with_lto: bool = False,
) -> Callable[[Sequence[Blob]], Step]:
    """Given the objects, the step that links their relocatable device code."""
    settings, root = extension.settings, context.root
    bare = Extension(extension.name, extension.output, (), settings=Settings())
    options = nvcc_options(context, bare, settings.device_link_flags, compiler)
    dropped = (*ARCH_OPTIONS, "-ccbin", "-L", "-dlink", "--device-link")
    folders = [str(root / each) for each in (*values(options, "-L"), *settings.library_dirs)]
    named = [
        *values(options, "-l"),
        *(o.name[2:] for o in options if o.name[:2] == "-l" and not o.value),
    ]
    options = [option for option in options if option.name not in dropped]
    # Device code in a static library, such as cuFFT's callbacks, is linked here too.
    found = [find_library(n, folders, root) or root / n for n in (*settings.libraries, *named)]
    files = [*found, *(root / path for path in settings.objects)]
    archives = [str(p) for p in dict.fromkeys(files) if p.suffix in (".a", ".o") and p.is_file()]
    real = {code.partition("_")[2] for code in targets.codes if not code.startswith("compute")}
    linked = sorted(real or targets.of_kind("compute"), key=capability)
    options += Targets(tuple((arch, f"sm_{arch}") for arch in linked), "").options()
    if with_lto and not lto.has_switch(options):
        options.append(Option("-dlto"))
    options += [Option("-ccbin", compiler.program.path), *(Option("-L", each) for each in folders)]
    libnvvm = lto.misplaced_libnvvm(toolkit) if lto.has_switch(options) else None
    preparation, lending = lto.lend_libnvvm(toolkit, libnvvm) if libnvvm else ([], [])
    options += lending
    env = _NO_FLAG_VARIABLES | ({"PATH": toolkit.tool_path} if libnvvm else {})
    libraries = [*archives, *filter(None, [libnvvm])]
    refuse_hazard(shell_hazard([*options, *_paths(toolkit.root, *archives)]))
    program = _program(context, toolkit, compiler)

    def step(objects: Sequence[Blob]) -> Step:
        inputs = {f"{index}.o": blob for index, blob in enumerate(objects)}
        # --keep gives the temporary files fixed names, and the object records one.
        words = ["-dlink", "--keep", *spell(options), *inputs, *archives, "-o", OBJECT]
        return Step(
            "device link",
            (*preparation, (program, *words)),
            (OBJECT,),
            inputs,
            env=env,
            facts={path: identify(context.machine.store, path) for path in libraries},
            local_only=True,
            memory_mb=1000,
            owner=extension.name,
            source=extension.output.name,
        )

    return step
