"""The contract between the pipeline and a back end."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from gpubuild.engine import Blob, Engine, Result, Step
from gpubuild.events import Decision, Event, Listener, Note
from gpubuild.machine.machine import Machine
from gpubuild.model import Extension, Options, Project, Source


@dataclass(eq=False)
class Context:
    """What planning needs besides the extension."""

    project: Project
    options: Options
    machine: Machine
    listener: Listener
    # Installed trees, each with a label that stands for it in cached text wherever it lives.
    installed: dict[str, str] = field(default_factory=dict)
    toolkit_headers: list[str] = field(default_factory=list)
    decisions: list[Decision] = field(default_factory=list)
    _told: set[Event] = field(default_factory=set)

    @property
    def root(self) -> Path:
        return self.project.root

    def decide(self, topic: str, value: str, reason: str) -> None:
        self._tell_once(Decision(topic, value, reason))

    def note(self, text: str, warning: bool = False) -> None:
        self._tell_once(Note(text, warning))

    def _tell_once(self, event: Event) -> None:
        if event not in self._told:
            self._told.add(event)
            if isinstance(event, Decision):
                self.decisions.append(event)
            self.listener(event)

    def relative(self, path: str) -> str:
        """A path in the project as seen from its root, so that a copy elsewhere hits the cache."""
        folder, root = f"{path}/", os.path.join(self.root, "")
        if folder.startswith(root) and not any(folder.startswith(f"{f}/") for f in self.installed):
            path = path[len(root) :].lstrip("/") or "."
        return os.path.join(".", path) if path.startswith(("-", "@")) else path


@dataclass(frozen=True)
class Narrowing:
    """One way to shorten preprocessed text."""

    layout: Blob  # what was found in torch's include folder
    system_dirs: tuple[str, ...]  # the headers of Python and of the toolkit
    empties_bodies: bool
    # torch's include folder, if the preprocessor may be spared the operators that nothing names.
    shortlists: str | None = None


@dataclass(frozen=True)
class Text:
    """A source after preprocessing: one view for the host, and one for each device target."""

    views: Mapping[str, Result]
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class Compiled:
    objects: tuple[Blob, ...]
    log: str = ""
    device_code: Mapping[str, Blob] = field(default_factory=dict)  # by target, as `sm_90`
    readers: tuple[Step, ...] = ()  # the steps that read the source and its headers


class Unit(ABC):
    """One source of one extension."""

    source: Source
    command: tuple[str, ...]  # the one ordinary compiler command that does the same

    @abstractmethod
    async def compile(self, engine: Engine) -> Compiled:
        """Compile it as written."""


class TextUnit(Unit):
    """A unit that is compiled from its preprocessed text, which can therefore be narrowed."""

    @abstractmethod
    async def preprocess(self, engine: Engine, narrowing: Narrowing | None) -> Text: ...

    @abstractmethod
    async def compile_text(self, engine: Engine, text: Text) -> Compiled: ...

    @abstractmethod
    async def host_assembly(self, engine: Engine, text: Text) -> Blob:
        """The host code at -O0, where inlining hides no call."""

    async def device_code(self, engine: Engine, text: Text) -> Mapping[str, Blob]:
        """The device code alone, by target."""
        return {}

    async def compile(self, engine: Engine) -> Compiled:
        return await self.compile_text(engine, await self.preprocess(engine, None))

    async def compile_after_failure(self, engine: Engine) -> Compiled:
        """Compile it as written, in the way whose diagnostics are the compiler's own."""
        return await self.compile(engine)


@dataclass(frozen=True)
class Plan:
    """How one extension is built. `combine` makes the output file from the compiled units."""

    extension: Extension  # with the settings of its binding and back end added
    units: Sequence[Unit]
    combine: Callable[[Engine, Sequence[Compiled]], Awaitable[Blob]]
    targets: tuple[str, ...] = ()


class Backend(Protocol):
    def plan(self, extension: Extension) -> Plan:
        """Check all that can be checked without compiling, and fix the flags."""
