"""Asks the compiler of a request what it is, and which host compiler it starts."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from gpubuild.engine.cache.store import Store
from gpubuild.environment import Environment
from gpubuild.launcher.request import NotUnderstood, Request
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import HostCompiler, probe_host
from gpubuild.machine.identity import identify

_TEMPORARY_NAME = re.compile(r'[^\s"=]*tmpxft_\w+')  # /tmp/tmpxft_00001a2b_00000000
_NVCC_TOOLS = ("nvcc", "cudafe++", "cicc", "ptxas", "fatbinary")


class Toolchain(NamedTuple):
    program: str  # the full path of the command's first word
    host: HostCompiler
    nvcc_identity: tuple[str, ...] = ()  # changes with nvcc's tools, profile and variables


def find_toolchain(request: Request, environment: Environment, store: Store) -> Toolchain:
    found = environment.which(request.command.program)
    if found is None:
        raise NotUnderstood("it is not installed")
    program = os.path.join(environment.cwd, found)
    if request.is_nvcc:
        return _nvcc_toolchain(program, request, environment, store)
    return Toolchain(program, probe_host([program], environment, store))


def _nvcc_toolchain(
    nvcc: str, request: Request, environment: Environment, store: Store
) -> Toolchain:
    """Only a dry run can tell the host compiler: a profile or a wrapper may choose it."""
    from gpubuild.backends.cuda.dryrun import parse_listing
    from gpubuild.flags.nvcc import parse_options, spell
    from gpubuild.flags.shell import split_words

    named = [option for option in parse_options(request.command.flags) if option.name == "-ccbin"]
    argv = [nvcc, "--dryrun", *spell(named[-1:]), "-c", "-x", "cu", os.devnull]
    no_flags = dict.fromkeys(("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"))
    answer = ask(argv, environment.with_variables(no_flags))
    listing = parse_listing(answer.stderr)
    variables = listing.variables
    try:
        host_name = next(words[0] for words in map(split_words, listing.commands) if "-E" in words)
    except (StopIteration, ValueError):
        raise NotUnderstood("its dry run shows no host compiler") from None
    path = variables.get("PATH") or environment.get("PATH")
    host = environment.which(host_name, path)
    if answer.returncode or host is None:
        raise NotUnderstood("its host compiler does not work")
    folders = (variables.get("_HERE_", ""), variables.get("CICC_PATH", ""), path)
    parts = [environment.which(tool, *filter(None, folders)) or "" for tool in _NVCC_TOOLS]
    parts.append(os.path.join(variables.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc"))
    commands = [_TEMPORARY_NAME.sub("", command) for command in listing.commands]
    identity = (identify(store, nvcc, *parts), *commands)
    return Toolchain(nvcc, probe_host([host], environment, store), identity)
