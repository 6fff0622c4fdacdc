"""The listing that `nvcc --dryrun` prints, read without a shell."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.machine.command import ask

SOURCE = "unit.cu"
FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN")


class NvccRefused(Exception):
    """nvcc rejected its arguments. The message is its own."""


@dataclass(frozen=True)
class Listing:
    """The variables that nvcc would set, and the shell commands that it would run."""

    variables: dict[str, str]
    commands: list[str]


def parse_listing(text: str) -> Listing:
    listing = Listing({}, [])
    for line in text.split("\n"):
        if assignment := re.fullmatch(r"#\$ (\w+)=(.*)", line):
            listing.variables[assignment[1]] = assignment[2]
        elif line.startswith("#$ "):
            listing.commands.append(line[3:])
    return listing


def dry_run(
    nvcc: str, host_compiler: str, flags: Sequence[str], environment: Environment
) -> Listing:
    """What nvcc would run to compile an empty SOURCE. `flags` must hold no text of a user's."""
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as folder:
        Path(folder, SOURCE).touch()
        # Even a dry run starts the host compiler, through a shell.
        if not re.fullmatch(r"[\w./+@-]+", host_compiler):
            link = Path(folder, "clang++" if "clang" in Path(host_compiler).name else "g++")
            link.symlink_to(host_compiler)
            host_compiler = f"./{link.name}"
        argv = [nvcc, "--dryrun", "-ccbin", host_compiler, *flags, SOURCE]
        changes = {**dict.fromkeys(FLAG_VARIABLES), "TMPDIR": os.curdir}
        answer = ask(argv, environment.with_variables(changes), folder)
    text = answer.stderr + answer.stdout
    if answer.returncode:
        said = [line for line in text.splitlines() if not line.startswith("#$")]
        raise NvccRefused("\n".join(said).strip())
    return parse_listing(text)
