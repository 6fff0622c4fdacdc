"""The errors that gpubuild raises. Each says the cause, and the fix where one is known."""

from __future__ import annotations


class GpubuildError(Exception):
    """Base of every expected failure."""

    exit_status = 1

    def __init__(self, cause: str, fix: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.fix = fix
        self.log: str | None = None

    def __str__(self) -> str:
        lines = [self.cause]
        if self.fix:
            lines.append(f"fix: {self.fix}")
        if self.log:
            lines.append(f"full log: {self.log}")
        return "\n".join(lines)


class UsageError(GpubuildError):
    """A bad argument, variable or configuration."""

    exit_status = 2


class ToolchainError(GpubuildError):
    """A compiler, toolkit or package that the build needs is missing or does not fit."""


class BuildError(GpubuildError):
    """A compiler or linker failed."""

    messages = ""  # all that it printed, of which `cause` has the first error
