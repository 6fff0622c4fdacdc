"""Which GPUs to build for. Every back end looks in the same places, in the same order."""

from __future__ import annotations

import enum
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from gpubuild.backends.context import Context
from gpubuild.model import Source
from gpubuild.model.archs import Archs, ordered, parse_archs

T = TypeVar("T")  # a back end's own form of a list of targets


class Origin(enum.Enum):
    """The places that can name targets, the strongest first."""

    SOURCE = enum.auto()  # the `archs` of one source
    OPTION = enum.auto()
    FLAGS = enum.auto()  # the project's raw flags, such as -gencode
    VARIABLE = enum.auto()
    PROJECT = enum.auto()  # the `archs` of the extension
    DEVICES = enum.auto()
    DEFAULT = enum.auto()


@dataclass(frozen=True)
class Targets:
    """The GPU code that a plan makes, and who asked for it."""

    codes: tuple[str, ...]  # such as sm_90, compute_90, gfx942 or spir64
    origin: Origin
    reason: str  # the origin in words, for display only

    def __str__(self) -> str:
        return " ".join(self.codes)

    def as_archs(self) -> Archs:
        """The NVIDIA and AMD targets, as a list that named them would be parsed."""

        def numbers(prefix: str) -> tuple[str, ...]:
            return ordered(c.removeprefix(prefix) for c in self.codes if c.startswith(prefix))

        amd = tuple(code for code in self.codes if code.startswith("gfx"))
        return Archs(numbers("sm_"), numbers("compute_"), amd=amd)


NO_TARGETS = Targets((), Origin.DEFAULT, "there is no device code")


def merged(lists: Sequence[Targets]) -> Targets:
    """The targets of all the sources of an extension, with the origin that is not one source's."""
    if not lists:
        return NO_TARGETS
    codes = dict.fromkeys(code for each in lists for code in each.codes)
    general = next((each for each in lists if each.origin is not Origin.SOURCE), lists[0])
    return Targets(tuple(codes), general.origin, general.reason)


@dataclass(frozen=True)
class ArchList:
    """A list of architectures as somebody typed it."""

    text: str
    origin: Origin
    reason: str
    as_cmake: bool = False

    def parse(self) -> Archs:
        return parse_archs(self.text, self.reason, as_cmake=self.as_cmake)


def users_list(context: Context, variables: Sequence[str]) -> ArchList | None:
    """The list in the `arch` option, or else in the first of these variables that has one."""
    if context.options.arch:
        return ArchList(context.options.arch, Origin.OPTION, context.options.arch_origin)
    for name in variables:
        if text := context.environment.get(name).strip(" \t\"'"):
            return ArchList(text, Origin.VARIABLE, name, as_cmake=name == "CUDAARCHS")
    return None


class TargetChooser(ABC, Generic[T]):
    """The order of precedence. A back end's subclass says what each kind of list means to it."""

    variables: Sequence[str]

    def __init__(self, context: Context, project_archs: str | None = None) -> None:
        self.context = context
        self.project_archs = project_archs

    def choose(self) -> T:
        """The targets of a source that has no list and no minimum of its own."""
        given = users_list(self.context, self.variables)
        if given and given.origin is Origin.OPTION:
            return self.required(given)
        if in_flags := self.from_flags():
            return in_flags
        if given:
            return self.required(given)
        if self.project_archs:
            own = ArchList(self.project_archs, Origin.PROJECT, "the project's archs")
            if usable := self.usable(own):
                return usable
        if self.context.for_shipping:
            return self.portable("the portable list, as this is for shipping")
        return self.detected() or self.portable("the portable list, as no GPU is visible")

    def for_source(self, source: Source, owner: str, owners_minimum: str | None) -> T:
        """The targets of one source of the extension called `owner`."""
        if source.archs:
            own = ArchList(source.archs, Origin.SOURCE, f"the archs of {source.path}")
            if usable := self.usable(own):
                return usable
        if source.min_arch:
            return self.at_least(self.choose(), source.min_arch, source.path)
        if owners_minimum:
            return self.at_least(self.choose(), owners_minimum, owner)
        return self.choose()

    @abstractmethod
    def required(self, archs: ArchList) -> T:
        """The targets of a user's list. It is an error if one of them cannot be built."""

    @abstractmethod
    def usable(self, archs: ArchList) -> T | None:
        """Those of a project's list that can be built. It may be for another toolkit or vendor."""

    @abstractmethod
    def portable(self, reason: str) -> T:
        """Targets that serve the GPUs in common use."""

    def from_flags(self) -> T | None:
        """The targets that the project's raw flags name."""
        return None

    def detected(self) -> T | None:
        """The targets for the visible GPUs, if there are any."""
        return None

    def at_least(self, targets: T, minimum: str, what: str) -> T:
        """Leave out the targets that are too old for `what`, a source or an extension."""
        return targets
