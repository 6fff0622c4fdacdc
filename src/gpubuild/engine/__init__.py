"""Runs steps: a content cache, a scheduler and executors. Knows no compiler."""

from typing import TYPE_CHECKING

from gpubuild.engine.step import DEPFILE, SCRATCH, THREADS, Blob, Program, Result, Step

if TYPE_CHECKING:
    from gpubuild.engine.runner import Engine, StepFailed, gather

__all__ = [
    "DEPFILE",
    "SCRATCH",
    "THREADS",
    "Blob",
    "Engine",
    "Program",
    "Result",
    "Step",
    "StepFailed",
    "gather",
]


def __getattr__(name: str) -> object:
    """The runner needs asyncio, which a process that only reads the cache has no time to import."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from gpubuild.engine import runner

    return getattr(runner, name)
