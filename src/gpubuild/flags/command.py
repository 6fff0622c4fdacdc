"""What a whole command line asks of a compiler, whichever compiler it is."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Action = Literal[
    "query",  # print a version or some other fact, and build nothing
    "dependencies",  # -M or -MM
    "preprocess",
    "check",  # -fsyntax-only
    "assembly",  # -S
    "device-code",  # PTX, a cubin or the like; the flag that says which stays among the flags
    "compile",
    "device-link",
    "archive",
    "link",
    "run",
]


@dataclass(frozen=True)
class Depfile:
    """A request for the list of the headers that a source reads."""

    system_headers: bool  # -MD or -M, as opposed to -MMD or -MM
    path: str | None = None  # None leaves the name to the compiler
    targets: tuple[str, ...] = ()  # as the file spells them, so those of -MQ are quoted for make
    phony_targets: bool = False  # -MP


@dataclass(frozen=True)
class Command:
    """A command line with its response files expanded. Paths are spelled as they were given.

    The order between `inputs` and `flags` is lost. It matters to a link, so run a link from its
    original words.
    """

    program: str
    action: Action
    inputs: tuple[str, ...]
    output: str | None
    language: str | None  # what -x says of the first input
    depfile: Depfile | None
    flags: tuple[str, ...]  # the words that no other field stands for, in their order
    response_files: tuple[str, ...]  # absolute paths
