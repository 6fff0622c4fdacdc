"""Asks the compiler of a request what it is, and which host compiler it starts."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from gpubuild.engine.cache.store import Store
from gpubuild.environment import Environment
from gpubuild.launcher.request import NotUnderstood, Request
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import HostCompiler, probe_host

_NVCC_TOOLS = ("nvcc", "nvcc.profile", "cudafe++", "cicc", "ptxas", "fatbinary")


class Toolchain(NamedTuple):
    program: str  # the full path of the command's first word
    host: HostCompiler
    files: list[str]  # its tools, and the paths where another of the same name would be found
    questions: list[list[str]]  # commands whose output changes with any other part of it


def _places(names: Sequence[str], folders: Sequence[str], environment: Environment) -> list[str]:
    return [os.path.join(environment.cwd, folder, name) for folder in folders for name in names]


def find_toolchain(request: Request, environment: Environment, store: Store) -> Toolchain:
    name = request.command.program
    found = environment.which(name)
    if found is None:
        raise NotUnderstood("it is not installed")
    program = host_path = os.path.join(environment.cwd, found)
    files, questions = [program], []
    if request.is_nvcc:
        host_path, parts, dry_run = _ask_nvcc(program, request, environment)
        files += parts
        questions.append(dry_run)
    host = probe_host([host_path], environment, store)
    files += filter(None, host.files)
    files += _places([*map(os.path.basename, host.files), name], environment.exec_path, environment)
    native = [flag for flag in request.host_flags if flag.endswith("=native")]
    questions.append([host.program.path, *native, "-E", "-dM", "-v", "-x", "c++", os.devnull])
    return Toolchain(program, host, files, questions)


def _ask_nvcc(
    nvcc: str, request: Request, environment: Environment
) -> tuple[str, list[str], list[str]]:
    """nvcc's host compiler, the paths of its parts, and the dry run that has told of both.

    The flags alone do not name the host compiler, since a profile or a wrapper may choose it.
    """
    from gpubuild.backends.cuda.dryrun import parse_listing  # a host compile needs none of these
    from gpubuild.flags.nvcc import parse_options, spell
    from gpubuild.flags.shell import split_words

    named = [option for option in parse_options(request.command.flags) if option.name == "-ccbin"]
    dry_run = [nvcc, "--dryrun", *spell(named[-1:]), "-c", "-x", "cu", os.devnull]
    no_flags = dict.fromkeys(("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"))
    answer = ask(dry_run, environment.with_variables(no_flags))
    listing = parse_listing(answer.stderr)
    variables = listing.variables
    try:
        host_name = next(words[0] for words in map(split_words, listing.commands) if "-E" in words)
    except (StopIteration, ValueError):
        raise NotUnderstood("its dry run shows no host compiler") from None
    path = (variables.get("PATH") or environment.get("PATH")).split(os.pathsep)
    host = environment.which(host_name, *path)
    if answer.returncode or host is None:
        raise NotUnderstood("its host compiler does not work")
    own = [variables.get(name, "") for name in ("_HERE_", "CICC_PATH")]
    parts = _places([*_NVCC_TOOLS, host_name], [*filter(None, own), *path], environment)
    parts.append(os.path.join(variables.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc"))
    return os.path.join(environment.cwd, host), parts, dry_run
