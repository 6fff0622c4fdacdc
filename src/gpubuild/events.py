"""What a build tells its listener. The library never prints."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Decision:
    """A choice made for the user, such as the toolkit or the targets."""

    topic: str
    value: str
    reason: str


@dataclass(frozen=True)
class Note:
    """Something that the user should know, and that does not stop the build."""

    text: str
    warning: bool = False


@dataclass(frozen=True)
class Planned:
    """An attempt at the build begins. A file that changes meanwhile causes another."""

    sources: int


@dataclass(frozen=True)
class StepStarted:
    """A step missed the cache and has begun to run."""

    id: int
    tool: str
    source: str | None
    arch: str | None


@dataclass(frozen=True)
class StepFinished:
    """A step has ended, or was found in the cache. The report keeps every field."""

    id: int
    tool: str
    source: str | None
    arch: str | None
    status: str  # cached, ran, failed or cancelled
    started: float = 0.0  # seconds into the build
    seconds: float = 0.0
    memory_mb: int = 0
    why: str = ""
    commands: tuple[tuple[str, ...], ...] = ()
    output: str = ""
    needs: tuple[int, ...] = ()  # the steps that made its inputs
    where: str = ""  # a worker's address, or "shared cache"; empty for this machine

    @property
    def cached(self) -> bool:
        return self.status == "cached"


@dataclass(frozen=True)
class SourceFinished:
    """A source is compiled. It finishes again if its extension is built again as written."""

    path: str
    extension: str
    narrowed: bool
    reason: str
    warnings: str = ""


@dataclass(frozen=True)
class Finished:
    """Every output is in its place."""

    outputs: tuple[str, ...]
    seconds: float


Event = Decision | Note | Planned | StepStarted | StepFinished | SourceFinished | Finished
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener of a silent build."""
