"""A source compiled by nvcc itself. It uses a shell, so text that would run there is refused."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from functools import cached_property

from gpubuild.backends.context import Context
from gpubuild.backends.cuda import variables
from gpubuild.backends.cuda.toolkit import CudaToolkit
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.units import CommandUnit
from gpubuild.backends.plan import Compiled, Unit
from gpubuild.engine import Engine, Program
from gpubuild.errors import ToolchainError
from gpubuild.flags.host import without_depfile_flags
from gpubuild.flags.nvcc import Option, refuse_hazard, shell_hazard, spell, values
from gpubuild.machine.compiler import HostCompiler
from gpubuild.machine.identity import identify
from gpubuild.model import Extension, Source

_PARTS = ("nvcc", "cudafe++", "ptxas", "fatbinary", "nvlink", "../nvvm/bin/cicc", "nvcc.profile")
# Their flags are among the options already, and nvcc must not add them again.
NO_FLAG_VARIABLES = {"NVCC_PREPEND_FLAGS": "", "NVCC_APPEND_FLAGS": ""}


def nvcc_program(context: Context, toolkit: CudaToolkit, compiler: HostCompiler) -> Program:
    """nvcc, with an identity that covers every program that it starts."""
    parts = [toolkit.nvcc, *(str(toolkit.root / "bin" / part) for part in _PARTS)]
    identity = identify(context.machine.store, *parts) + compiler.program.identity
    return Program(toolkit.nvcc, identity, compiler.program.env)


def path_for_nvcc(compiler: HostCompiler) -> str:
    """The value of -ccbin, which has no room for the words that a wrapper needs."""
    if compiler.program.arguments:
        words = " ".join(compiler.program.argv)
        raise ToolchainError(
            f"nvcc cannot start a host compiler of several words: {words}",
            "put those words in a script, and name that in their place",
        )
    return compiler.program.path


def as_path_options(*paths: object) -> list[Option]:
    """Paths that nvcc puts into its shell commands, in the form that `shell_hazard` checks."""
    return [Option("-I", str(path)) for path in paths]


class NvccUnit(Unit):
    """A source compiled by one nvcc command."""

    def __init__(
        self,
        context: Context,
        extension: Extension,
        source: Source,
        toolkit: CudaToolkit,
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
        own = [Option("-Xcompiler", flag) for flag in without_depfile_flags(compiler.flags)]
        self._options = [Option("-ccbin", path_for_nvcc(compiler)), *own, *options]
        language = ["-x", "cu"] if source.compile_as == "cuda" else []
        self._flags = [*spell(self._options), *language]
        self.command = (toolkit.nvcc, *self._flags, action, context.relative(source.path))

    def check(self) -> None:
        """Raise if nvcc's shell would run part of a flag or a path."""
        source = self._context.root / self.source.path
        paths = as_path_options(
            source, os.path.realpath(source), self._toolkit.root, tempfile.gettempdir()
        )
        refuse_hazard(shell_hazard([*self._options, *paths]))

    @cached_property
    def _unit(self) -> CommandUnit:
        self.check()
        given = [*values(self._options, "-I"), *values(self._options, "-isystem")]
        host_flags = values(self._options, "-Xcompiler")
        environment = self._context.environment
        from_variables = variables.words_of(environment, variables.FOR_PREPROCESSOR)
        all_host_flags = [*host_flags, *from_variables]
        searched = [*given, *hostflags.search_dirs(all_host_flags, self._compiler)]
        as_spelled = hostflags.paths_as_spelled(self._compiler)
        # Line information names the folder, so the folder has to be in the key.
        tied_to_folder = Option("-G") in self._options or Option("-lineinfo") in self._options
        env = {"GPUBUILD_FOLDER": str(self._context.root)} if tied_to_folder else {}
        return CommandUnit(
            self._context,
            self._extension,
            self.source,
            nvcc_program(self._context, self._toolkit, self._compiler),
            self._flags,
            searched,
            tool="nvcc",
            action=self._action,
            cacheable=self._cacheable and "native" not in " ".join(host_flags),
            untracked=variables.untracked_variable(environment),
            env=NO_FLAG_VARIABLES | variables.tool_variables(environment) | env,
            depfile_flags=spell(Option("-Xcompiler", flag) for flag in as_spelled),
        )

    async def compile(self, engine: Engine) -> Compiled:
        return await self._unit.compile(engine)
