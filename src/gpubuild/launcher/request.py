"""Decides whether a command is a compile that gpubuild can do with the same result."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Sequence
from typing import NamedTuple

from gpubuild.environment import Environment
from gpubuild.flags import host
from gpubuild.flags.command import Command
from gpubuild.flags.host_table import Trait
from gpubuild.launcher.compilers import is_compiler

_LANGUAGES = {".c": "c", ".cu": "cu"} | dict.fromkeys((".C", ".c++", ".cc", ".cpp", ".cxx"), "c++")
# The sources with which build systems try a compiler out. Each is compiled once, and many fail.
_COMPILER_CHECK = re.compile(
    r"""
      /CMakeFiles/ (CMakeScratch|CMakeTmp) /    # build/CMakeFiles/CMakeScratch/TryCompile-x/src.c
    | /meson-private/
    | /conftest\.\w+$                           # autoconf
    """,
    re.VERBOSE,
)
# Host flags that a cached step would not honour, besides those that the table calls untracked.
_BEYOND_THE_OBJECT = re.compile(
    r"""
      (-v|--verbose|-H|-Q|-time|-ftime-report.*|-fmem-report.*)$    # describe this very run
    | -M | -Wp,(.*,)?-M | -Wa,(.*,)?(-a|--MD)                       # write another listing
    | -fdeps- | -fdiagnostics-(format=.*file|add-output|set-output)
    | -gen-cdb-fragment-path | -fproc-stat-report | -fthin-link-bitcode
    | -f(record-gcc-switches|record-command-line)                   # put the command in the object
    | -emit- | --precompile | --analyze | -fmodule                  # make something else
    | --(offload|cuda|hip)- | -fsycl | -fopenmp-targets | -foffload # parse the source twice
    | --driver-mode | -ObjC | -fpreprocessed                        # change the language
    | -fxray-.*= | -fsanitize-coverage-.*list | -fembed-offload     # read another file
    | -fbasic-block-sections=list | -frandomize-layout-seed-file
    """,
    re.VERBOSE,
)
_NVCC_BEYOND_THE_OBJECT = {"-v", "-v2", "-odir", "-MF", "-MT", "-MP", "-fdevice-syntax-only"}
_DEPFILE_VARIABLES = ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES")
_NVCC_FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
VARIABLES = (*_DEPFILE_VARIABLES, *_NVCC_FLAG_VARIABLES)  # all that a request depends on


class NotUnderstood(Exception):
    """The command has to go straight to the compiler. The message says why."""


class Request(NamedTuple):
    """A compile of one source into one object. Paths are spelled as they were given."""

    argv: Sequence[str]
    read_ns: int  # the time from before any file was looked at
    command: Command
    is_nvcc: bool
    source: str
    output: str
    language: str  # c, c++ or cu, as -x takes it
    host_flags: tuple[str, ...]  # those that are meant for gcc or clang, even through nvcc

    @property
    def asks_the_gpu(self) -> bool:
        """Whether it has -arch=native, whose meaning can change with no change to any file."""
        words = self.command.flags if self.is_nvcc else ()
        return any(re.fullmatch(r"((-arch|--gpu-architecture)[= ])?native", w) for w in words)


def read_request(argv: Sequence[str], environment: Environment) -> Request:
    """Raises `NotUnderstood`, or a `UsageError` for a command that its compiler would refuse."""
    read_ns = time.time_ns()
    name = os.path.basename(argv[0])
    if name == "nvcc":
        command, host_flags = _nvcc_command(argv, environment)
    elif is_compiler(name):
        command = host.parse_command(argv, environment.cwd)
        host_flags = command.flags
    else:
        raise NotUnderstood("it is not nvcc, gcc or clang")
    if command.action != "compile" or len(command.inputs) != 1:
        raise NotUnderstood("it is not a compile of one source")
    (source,) = command.inputs
    stem, suffix = os.path.splitext(os.path.basename(source))
    language = command.language or _LANGUAGES.get(suffix, "")
    if language == "c" and "++" in name and not command.language:
        language = "c++"
    if language not in _LANGUAGES.values() or (language == "cu" and name != "nvcc"):
        raise NotUnderstood("its source is not C, C++, or CUDA for nvcc")
    output = command.output or f"{stem}.o"
    request = Request(argv, read_ns, command, name == "nvcc", source, output, language, host_flags)
    _check_files(request, environment)
    _check_host_flags(host_flags, environment)
    return request


def _nvcc_command(argv: Sequence[str], environment: Environment) -> tuple[Command, tuple[str, ...]]:
    """The command with the flags of nvcc's variables in it, and its flags for the host compiler."""
    from gpubuild.flags import nvcc  # a host compile can do without nvcc's table
    from gpubuild.flags.nvcc_table import BY_SPELLING

    before, after = map(environment.get, _NVCC_FLAG_VARIABLES)
    if re.search(r"[\"'\\]", before + after):
        raise NotUnderstood("NVCC_PREPEND_FLAGS or NVCC_APPEND_FLAGS has quotes")
    words = [argv[0], *before.split(), *argv[1:], *after.split()]
    command = nvcc.parse_command(words, environment.cwd)
    options = nvcc.parse_options(command.flags)
    beyond = (name for name, _ in options if name in _NVCC_BEYOND_THE_OBJECT)
    if flag := nvcc.untracked_option(options) or next(beyond, None):
        raise NotUnderstood(f"it has the flag {flag}")
    if text := nvcc.shell_hazard(options):
        raise NotUnderstood(f"nvcc's shell would interpret {text}")
    host_flags: list[str] = []
    for name, value in options:
        if name in nvcc.PATH_OPTIONS:
            host_flags += [name, value or ""]
        elif name == "-Xcompiler" or name not in BY_SPELLING:
            host_flags.append(value or name)
    return command, tuple(host_flags)


def _check_files(request: Request, environment: Environment) -> None:
    source = environment.cwd / request.source
    if request.source == "-" or not os.path.isfile(source) or not os.access(source, os.R_OK):
        raise NotUnderstood("its source is not a readable file")
    if _COMPILER_CHECK.search(str(source)):
        raise NotUnderstood("it is a build system's check of the compiler")
    for name in filter(None, (request.output, depfile_path(request))):
        path = environment.cwd / name
        is_special = os.path.lexists(path) and (os.path.islink(path) or not os.path.isfile(path))
        is_writable = os.access(os.path.join(path.parent, ""), os.W_OK)
        if name == "-" or name.endswith("/") or is_special or not is_writable:
            raise NotUnderstood(f"{name} is not a plain file in a writable folder")
        if os.path.exists(path) and path.samefile(source):
            raise NotUnderstood("it would overwrite its source")


def _check_host_flags(flags: Sequence[str], environment: Environment) -> None:
    given = host.arguments(flags)
    words = (each.value if each.has(Trait.FORWARDS) else each.words[0] for each in given)
    if flag := host.untracked_flag(flags) or next(filter(_BEYOND_THE_OBJECT.match, words), None):
        raise NotUnderstood(f"it has the flag {flag}")
    if variable := next(filter(environment.get, _DEPFILE_VARIABLES), None):
        raise NotUnderstood(f"{variable} is set")
    if found := next(filter(os.path.exists, precompiled_headers(flags, environment)), None):
        raise NotUnderstood(f"it uses the precompiled header {found}")


def precompiled_headers(flags: Sequence[str], environment: Environment) -> list[str]:
    """The paths where the compiler would look for a precompiled form of each -include."""
    return [
        os.path.join(environment.cwd, folder, argument.value + ending)
        for argument in host.arguments(flags)
        if argument.has(Trait.FORCED_INCLUDE)
        for folder in ("", *host.include_dirs(tuple(flags)))
        for ending in (".gch", ".pch")
    ]


def depfile_path(request: Request) -> str | None:
    depfile = request.command.depfile
    return (depfile.path or f"{os.path.splitext(request.output)[0]}.d") if depfile else None
