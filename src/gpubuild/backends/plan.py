"""A plan says how one extension is built: a unit for each source, and a way to combine them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from gpubuild.backends.context import Context
from gpubuild.backends.targets import NO_TARGETS, Targets
from gpubuild.engine import Blob, Engine, Result, Step
from gpubuild.machine.compiler import HostCompiler
from gpubuild.model import Extension, Source

# Given a preprocessing step and its compiler, gives one that also rewrites the text.
TextFilter = Callable[[Step, HostCompiler], Step]


@dataclass(frozen=True)
class Text:
    """A source after preprocessing: one view for the host, and one for each device target."""

    views: Mapping[str, Result]
    steps: tuple[Step, ...]
    is_filtered: bool = field(default=False, kw_only=True)  # by a `TextFilter`


@dataclass(frozen=True)
class Deferred:
    """The device code of a source whose kernels are compiled at their first use."""

    key: str  # names the source in the archive and in the cache
    symbol: str  # what its launch stubs register in place of a fatbin
    path: str
    targets: tuple[str, ...]
    kernel_count: int
    archive: Blob


class CannotDefer(Exception):
    """The link found that an extension's kernels must be compiled now. The message says why."""


@dataclass(frozen=True)
class Compiled:
    """What came of one source."""

    objects: tuple[Blob, ...]
    log: str = ""
    device_code: Mapping[str, Blob] = field(default_factory=dict)  # by target, as `sm_90`
    readers: tuple[Step, ...] = ()  # the steps that read the source and its headers
    deferred: Deferred | None = None
    ptxas_steps: tuple[Step, ...] = ()  # those that made its machine code, for --resource-usage


class Unit(ABC):
    """A translation unit: one source of one extension, with its flags settled."""

    source: Source
    command: tuple[str, ...]  # the one ordinary compiler command that does the same

    @property
    def can_be_deferred(self) -> bool:
        """Whether the `on_demand` option would leave its kernels for their first use."""
        return False

    @abstractmethod
    async def compile(self, engine: Engine) -> Compiled:
        """Compile the source as written."""


class TextUnit(Unit):
    """A unit that is compiled from its preprocessed text, which can therefore be narrowed."""

    @abstractmethod
    async def preprocess(self, engine: Engine, text_filter: TextFilter | None) -> Text: ...

    @abstractmethod
    async def compile_text(self, engine: Engine, text: Text) -> Compiled: ...

    @abstractmethod
    async def host_assembly(self, engine: Engine, text: Text) -> Blob:
        """The host code at -O0, where inlining hides no call."""

    async def is_worth_narrowing(self, engine: Engine) -> bool:
        return True

    async def device_code(self, engine: Engine, text: Text) -> Mapping[str, Blob]:
        """The device code alone, by target."""
        return {}

    async def compile(self, engine: Engine) -> Compiled:
        return await self.compile_text(engine, await self.preprocess(engine, None))

    async def compile_after_failure(self, engine: Engine) -> Compiled:
        """Compile the source as written, in the way whose diagnostics are the compiler's own."""
        return await self.compile(engine)


class Toolkit(Protocol):
    """What every back end can say of its toolkit. As text it gives its title and its place."""

    @property
    def title(self) -> str:
        """Its name and release, such as "CUDA 13.0". This goes into the stamp."""

    @property
    def path(self) -> str:
        """The program or folder by which it was found."""

    @property
    def reason(self) -> str:
        """Why it was chosen, for display."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that was decided about one extension. Making a plan compiles nothing."""

    extension: Extension  # with the settings of its binding and back end added
    requested: Extension | None = None  # as the back end got it, so that it can be planned again
    context: Context  # with the labels of the installed folders that it uses
    backend: str
    compiler: HostCompiler
    toolkit: Toolkit | None = None
    targets: Targets = NO_TARGETS
    units: Sequence[Unit]
    combine: Callable[[Engine, Sequence[Compiled]], Awaitable[Blob]]  # makes the output file
    link_inputs: tuple[str, ...] = ()  # the libraries, objects and scripts that the link reads
    response_files: tuple[str, ...] = ()  # their flags are in the units' commands already
    max_registers: int | None = None  # the cap that is written into a kernel file's PTX


async def only_object(engine: Engine, compiled: Sequence[Compiled]) -> Blob:
    """The `combine` of a plan whose one unit makes the output itself."""
    return compiled[0].objects[0]
