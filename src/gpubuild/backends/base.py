"""The questions that the rest of gpubuild asks of a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from gpubuild.backends.context import Context
from gpubuild.backends.plan import Plan, Toolkit
from gpubuild.backends.targets import Origin, Targets
from gpubuild.errors import UsageError
from gpubuild.flags import host
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch
from gpubuild.model import Extension
from gpubuild.report.explain import ToolkitFacts


class Backend(ABC):
    """One kind of device. A back end holds no state: what it finds is kept by the `Machine`."""

    name: str  # as --backend takes it
    title: str  # as messages spell it
    kernel_file_kinds: tuple[str, ...] = ()  # what it can emit besides libraries and objects
    arch_variables: tuple[str, ...] = ()  # the variables that name its targets, the strongest first
    tool_variables: tuple[str, ...] = ()  # the usual ones that choose its tools and their flags
    # If another program links, the host compiler cannot say which libraries would be found.
    host_compiler_links: bool = False

    @abstractmethod
    def plan(self, extension: Extension, context: Context) -> Plan:
        """Check all that can be checked without compiling, and settle the flags."""

    def has_toolkit(self, machine: Machine) -> bool:
        """Whether a toolkit seems to be installed. No compiler is started to find out."""
        return False

    def has_device(self, machine: Machine) -> bool:
        return False

    def find_toolkit(self, machine: Machine, torch: Torch | None) -> Toolkit | None:
        """The toolkit that fits `torch`, or None if this back end needs none. Raises otherwise."""
        return None

    def default_targets(self, context: Context, torch: Torch | None) -> Targets:
        """What an extension that names no targets of its own would be built for."""
        return Targets((), Origin.DEFAULT, f"the {self.name} back end needs no list")

    def check_targets(self, extension: Extension, context: Context) -> None:  # noqa: B027
        """Raise for a bad list of targets. Planning stops at its first fault, and may miss this."""

    def expand_response_files(
        self, flags: Sequence[str], cwd: Path
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Read the response files among raw device flags, as this back end's compiler would."""
        return host.expand_response_files(flags, cwd)

    def toolkit_facts(self, plan: Plan) -> ToolkitFacts:
        """What the advice for a failed step of this plan has to know of its toolkit."""
        return ToolkitFacts()

    def check_emit(self, extension: Extension) -> None:
        possible = ("shared", "obj", *self.kernel_file_kinds)
        if extension.emit not in (*possible, "executable"):
            raise UsageError(
                f"the {self.title} back end cannot emit {extension.emit}",
                f"choose from {', '.join(possible)}",
            )
