"""Builds into the source tree, and tells editors how."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from gpubuild.backends.base import Plan
from gpubuild.engine.place import place
from gpubuild.errors import BuildError, GpubuildError
from gpubuild.events import Listener, Note, ignore
from gpubuild.model import Options
from gpubuild.pyproject.job import Job
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import Switches

_DATABASE = "build/compile_commands.json"  # clangd looks here by itself


def write_compile_commands(plans: Sequence[Plan], root: Path, path: Path) -> None:
    entries = [
        {"directory": str(root), "file": str(root / unit.source.path), "arguments": unit.command}
        for plan in plans
        for unit in plan.units
    ]
    place(f"{json.dumps(entries, indent=2)}\n".encode(), path, executable=False)


def build_in_place(
    tree: Tree,
    options: Options,
    switches: Switches,
    listener: Listener,
    database: Path | None = None,
) -> list[Path]:
    job, path = Job(tree, options, switches, listener), database or tree.root / _DATABASE
    try:
        outcome = job.run()
    except BuildError:
        # The editor is needed most when the code does not compile.
        with contextlib.suppress(GpubuildError):
            write_compile_commands(job.plan(ignore), tree.root, path)
        raise
    try:
        if plans := job.plan(ignore) if tree.table.kernels else outcome.plans:
            write_compile_commands(plans, tree.root, path)
    except GpubuildError as error:
        if database:
            raise
        listener(Note(error.cause, warning=True))
    return outcome.files
