"""Sources that the host compiler takes: C, C++ and assembly."""

from __future__ import annotations

from collections.abc import Sequence

from gpubuild.backends.context import Context
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.assembly_flags import assembly_flags
from gpubuild.backends.host.preprocess import (
    DEPFILE_FLAGS,
    TEXT,
    embeds_files,
    megabytes,
    preprocess_step,
)
from gpubuild.backends.plan import Compiled, Text, TextFilter, TextUnit, Unit
from gpubuild.engine import SCRATCH, Blob, Engine, Program, Step, StepFailed
from gpubuild.errors import UsageError
from gpubuild.flags.host import (
    after_preprocessing,
    has_debug_info,
    needs_source,
    untracked_flag,
)
from gpubuild.machine.compiler import INCLUDE_VARIABLES, HostCompiler
from gpubuild.model import Extension, Source
from gpubuild.report.blame import is_plain_error, with_source_line

OBJECT = "unit.o"
_QUICK_SECONDS = 2
_PREPROCESSED = {"c++": "c++-cpp-output", "c": "cpp-output"}
LANGUAGES = (*_PREPROCESSED, "assembler-with-cpp")


def _binding_seconds(text: bytes) -> float:
    """Each function that pybind11 or torch binds instantiates templates, and the first the most."""
    bindings = text.count(b".def(")
    return 5 + 0.6 * bindings if bindings else 0


def compile_step(
    compiler: HostCompiler,
    flags: Sequence[str],
    text: Blob,
    *,
    owner: str,
    source: str,
    language: str = "c++",
    as_assembly: bool = False,
) -> Step:
    """Compile preprocessed text to OBJECT, or to unoptimised assembly under that name."""
    action = assembly_flags(compiler) if as_assembly else ["-c"]
    kept = after_preprocessing(tuple(flags))
    return Step(
        "compile",
        ((compiler.program, *kept, *action, "-x", _PREPROCESSED[language], TEXT, "-o", OBJECT),),
        (OBJECT,),
        {TEXT: text},
        env=hostflags.keyed_variables(compiler.environment),
        memory_mb=int(150 + 140 * megabytes(text)),
        priority=megabytes(text),
        estimate=(TEXT, _binding_seconds),
        owner=owner,
        source=source,
    )


class CommandUnit(Unit):
    """A source compiled by one ordinary command, and cached by the headers that it lists."""

    def __init__(
        self,
        context: Context,
        extension: Extension,
        source: Source,
        program: Program,
        flags: Sequence[str],
        search_dirs: Sequence[str],
        *,
        tool: str = "compile",
        action: str = "-c",
        cacheable: bool = True,
        untracked: str = "",
        env: dict[str, str] | None = None,
        depfile_flags: Sequence[str] = (),
    ) -> None:
        """`untracked` names an input that keeps the step from the cache.

        `depfile_flags` go with the request for a depfile, and are no part of `command`.
        """
        path = context.relative(source.path)
        listing = (*DEPFILE_FLAGS, *depfile_flags)
        if cacheable and (flag := untracked_flag(flags)):
            untracked = f"the flag {flag}"
        environment = context.environment.with_variables(dict(program.env))
        self.source = source
        self.command = (*program.argv, *flags, action, path)
        self._step = Step(
            tool,
            ((program, *flags, *listing, action, path, "-o", f"{SCRATCH}/{OBJECT}"),),
            (OBJECT,),
            env=hostflags.keyed_variables(environment, *INCLUDE_VARIABLES) | (env or {}),
            cwd=context.root,
            reads=(path,),
            search_dirs=tuple(search_dirs),
            # Debug information names the folder.
            facts={"the folder": str(context.root)} if has_debug_info(flags) else {},
            cacheable=cacheable and not untracked,
            untracked=untracked,
            memory_mb=3000 if extension.binding == "torch" else 600,
            priority=60 if extension.binding == "torch" else 5,
            owner=extension.name,
            source=path,
        )

    async def compile(self, engine: Engine) -> Compiled:
        result = await engine.run(self._step)
        return Compiled((result[OBJECT],), result.log, readers=(self._step,))


class HostUnit(TextUnit):
    """A source that is preprocessed first, so a change that leaves its text alone costs little."""

    def __init__(
        self,
        context: Context,
        owner: str,
        compiler: HostCompiler,
        flags: Sequence[str],
        direct: CommandUnit,
    ) -> None:
        self.source = direct.source
        self.command = direct.command
        self._context = context
        self._owner = owner
        self._compiler = compiler
        self._flags = flags
        self._direct = direct
        self._path = context.relative(self.source.path)
        self._language = self.source.language or "c++"

    async def preprocess(self, engine: Engine, text_filter: TextFilter | None) -> Text:
        step = preprocess_step(
            self._context,
            self._compiler,
            [*self._flags, "-x", self._language],
            self._path,
            owner=self._owner,
            text_filter=text_filter,
            real_paths=has_debug_info(self._flags),
        )
        return Text({"host": await engine.run(step)}, (step,))

    def _step(self, text: Text, as_assembly: bool) -> Step:
        return compile_step(
            self._compiler,
            self._flags,
            text.views["host"][TEXT],
            owner=self._owner,
            source=self._path,
            language=self._language,
            as_assembly=as_assembly,
        )

    async def compile_text(self, engine: Engine, text: Text) -> Compiled:
        if embeds_files(engine, text.views["host"]):
            return await self._direct.compile(engine)
        result = await engine.run(self._step(text, as_assembly=False))
        return Compiled((result[OBJECT],), text.views["host"].log + result.log, readers=text.steps)

    async def host_assembly(self, engine: Engine, text: Text) -> Blob:
        return (await engine.run(self._step(text, as_assembly=True)))[OBJECT]

    async def compile(self, engine: Engine) -> Compiled:
        try:
            return await super().compile(engine)
        except StepFailed as failure:
            outcome = failure.outcome
            if outcome.starved:
                raise
            # A second compile shows the macros behind an error, which is not worth a long wait.
            if outcome.seconds > _QUICK_SECONDS and is_plain_error(outcome.log):
                raise with_source_line(failure, self._context.root) from None
        return await self.compile_after_failure(engine)

    async def compile_after_failure(self, engine: Engine) -> Compiled:
        # Preprocessed text has lost the macros and comments that excuse some warnings.
        return await self._direct.compile(engine)


def host_compiler(context: Context, extension: Extension) -> HostCompiler:
    compiler = context.machine.host(extension.defaults.cxx)
    reason = "from CXX" if context.environment.get("CXX") else "the default"
    context.decide("compiler", str(compiler), reason)
    return compiler


def host_unit(
    context: Context, extension: Extension, source: Source, compiler: HostCompiler
) -> Unit:
    """The unit for a host source. It is preprocessed apart unless a flag rules that out."""
    language = source.language
    if language not in LANGUAGES:
        raise UsageError(
            f"{source.path} is {language} source, which this back end cannot compile",
            f"choose its back end with --backend {source.backend},"
            f" or GPUBUILD_BACKEND={source.backend}",
        )
    flags = compiler.resolve_native(hostflags.host_flags(extension, source, compiler, context))
    searched = hostflags.search_dirs(flags, compiler)
    spelled = flags if "-x" in flags else (*flags, "-x", language)
    common = (context, extension, source, compiler.program, spelled, searched)
    direct = CommandUnit(*common, depfile_flags=hostflags.paths_as_spelled(compiler))
    if language in _PREPROCESSED and not (untracked_flag(flags) or needs_source(flags)):
        return HostUnit(context, extension.name, compiler, flags, direct)
    return direct
