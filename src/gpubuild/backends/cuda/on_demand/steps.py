"""The steps that run this package's text tools."""

from __future__ import annotations

from collections.abc import Mapping

from gpubuild.backends.cuda.on_demand import archive, bodies
from gpubuild.backends.host.preprocess import TEXT, megabytes
from gpubuild.engine import Blob, Step
from gpubuild.engine.pytool import python_tool

ARCHIVE_FILE = "kernels.archive"


def bodies_step(text: Blob, purpose: str, owner: str, source: str, view: str) -> Step:
    """The step that leaves bodies out of TEXT. `purpose` is as `bodies.main` takes it."""
    return Step(
        "empty",
        ((*python_tool(bodies.__name__), TEXT, purpose),),
        (TEXT,),
        {TEXT: text},
        local_only=True,
        memory_mb=int(50 + 10 * megabytes(text)),
        priority=5 * megabytes(text),
        owner=owner,
        source=source,
        arch=view,
    )


def archive_step(action: str, files: Mapping[str, Blob], owner: str, source: str) -> Step:
    """The step that makes ARCHIVE_FILE. `action` is as `archive.main` takes it."""
    return Step(
        action,
        ((*python_tool(archive.__name__), action, ARCHIVE_FILE, *files),),
        (ARCHIVE_FILE,),
        files,
        local_only=True,
        memory_mb=int(50 + 2 * sum(map(megabytes, files.values()))),
        owner=owner,
        source=source,
    )
