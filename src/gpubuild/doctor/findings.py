"""What `doctor` and `inspect` have to say."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gpubuild.errors import GpubuildError

VERSION = 1  # of the JSON of both commands


@dataclass(frozen=True)
class Problem:
    """Something that will make a build or a load fail, and how to mend it."""

    cause: str
    fix: str | None = None


@dataclass(frozen=True)
class ToolkitEntry:
    """One row of doctor's list of toolkits."""

    backend: str
    name: str
    path: str
    chosen: bool
    reason: str


@dataclass
class Trial:
    """How far a tiny real build got."""

    backend: str
    compiled: bool = False
    loaded: bool = False
    ran: bool | None = None  # whether a kernel ran on a GPU; None where there is none


@dataclass
class Findings:
    """All that `doctor` found. Its fields are the keys of `doctor --json`."""

    gpubuild: str
    system: dict[str, Any]
    environment: dict[str, str]
    python: dict[str, str] | None = None
    torch: dict[str, str | None] | None = None
    backend: dict[str, str] | None = None
    toolkits: list[ToolkitEntry] = field(default_factory=list)
    compilers: list[dict[str, Any]] = field(default_factory=list)
    driver: dict[str, str] | None = None
    devices: list[dict[str, str]] = field(default_factory=list)
    targets: list[str] = field(default_factory=list)
    cache: dict[str, Any] | None = None
    trial: Trial | None = None
    notes: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)

    @contextlib.contextmanager
    def gathered(self) -> Iterator[None]:
        """Record an error as a problem, and go on with the next check."""
        try:
            yield
        except GpubuildError as error:
            if (problem := Problem(error.cause, error.fix)) not in self.problems:
                self.problems.append(problem)


def release(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))
