"""A step is a value: commands, inputs and outputs. Equal steps give equal results."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

# Stands for the step's private folder in a command. No argument of a user's can hold a NUL.
SCRATCH = "\0scratch\0"
# Stands for the number of cores that a step was given, in its `threaded` commands.
THREADS = "\0threads\0"
DEPFILE = "inputs.d"

_to_json = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def digest_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def fingerprint(*values: object) -> str:
    return digest_of(_to_json(values).encode())


@dataclass(frozen=True)
class Blob:
    """A file in the store."""

    digest: str
    size: int


@dataclass(frozen=True)
class Program:
    """A tool. Keys hold its identity and not its path, so a moved copy still hits."""

    path: str
    identity: str
    env: tuple[tuple[str, str], ...] = ()  # only what helps it find its own parts
    arguments: tuple[str, ...] = ()  # those that must come first, as in `zig c++`

    @property
    def argv(self) -> tuple[str, ...]:
        return (self.path, *self.arguments)


# How a linker says what it read: in DEPFILE as make's rules or in Apple's format, or in its log.
LinkListing = Literal["depfile", "apple", "verbose"]


@dataclass(frozen=True)
class LibrarySearch:
    """How the cache learns which files a link depends on."""

    listing: LinkListing
    folders: tuple[str, ...]  # every folder where the linker looks for libraries


@dataclass(frozen=True)
class Step:
    """`commands` run in turn, in a private folder that holds `inputs` and receives `outputs`."""

    tool: str
    commands: tuple[tuple[str | Program, ...], ...]
    outputs: tuple[str, ...]
    inputs: Mapping[str, Blob] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    # Run here instead, and reach the private folder through SCRATCH.
    cwd: Path | None = None
    # Other files that it reads, keyed by content.
    reads: tuple[str, ...] = ()
    # Set when it writes DEPFILE: every folder where it looks for headers.
    search_dirs: tuple[str, ...] | None = None
    # Set when it is a link that lists the files that it reads.
    libraries: LibrarySearch | None = None
    # Whatever else decides the result.
    facts: Mapping[str, str] = field(default_factory=dict)
    cacheable: bool = True
    untracked: str = ""  # what keeps it from the cache, if the user should be told
    local_only: bool = False  # it needs something of this machine that no other field names
    memory_mb: int = 200
    priority: float = 0.0  # rough seconds from its start to the end of its chain
    owner: str = ""
    source: str | None = None
    arch: str | None = None
    # The name of an input, and a guess from its content at seconds to add to the priority.
    estimate: tuple[str, Callable[[bytes], float]] | None = None
    # An output that the step's next run finds in its folder. It may save time, and nothing else.
    carried: str | None = None
    # Commands with the same outputs, which run in place of the others on several cores.
    threaded: tuple[tuple[str | Program, ...], ...] = ()

    @property
    def self_contained(self) -> bool:
        """Whether its programs and inputs are all it needs."""
        return not (self.cwd or self.reads or self.search_dirs is not None or self.local_only)

    @property
    def programs(self) -> list[Program]:
        return [word for argv in self.commands for word in argv if isinstance(word, Program)]

    @property
    def executables(self) -> list[str]:
        argvs = (*self.commands, *self.threaded)
        return [argv[0].path for argv in argvs if isinstance(argv[0], Program)]

    def on_cores(self, count: int) -> Step:
        """The step that runs the `threaded` commands."""
        commands = tuple(
            tuple(w.replace(THREADS, str(count)) if isinstance(w, str) else w for w in argv)
            for argv in self.threaded
        )
        return replace(self, commands=commands)

    def argvs(self, scratch: str) -> tuple[tuple[str, ...], ...]:
        def spelled(word: str | Program) -> tuple[str, ...]:
            return (word.replace(SCRATCH, scratch),) if isinstance(word, str) else word.argv

        return tuple(
            tuple([each for word in argv for each in spelled(word)]) for argv in self.commands
        )


@dataclass(frozen=True)
class Result:
    """The outputs of a step by name, and what its commands printed."""

    outputs: Mapping[str, Blob]
    log: str = ""
    cached: bool = False

    def __getitem__(self, name: str) -> Blob:
        return self.outputs[name]
