"""Builds into the source tree, and tells editors how."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from gpubuild.backends.plan import Plan
from gpubuild.engine.place import place
from gpubuild.errors import BuildError
from gpubuild.events import Note
from gpubuild.pipeline import Session
from gpubuild.pipeline.overwrites import check_database
from gpubuild.pyproject.job import Job
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import Switches

_DATABASE = "build/compile_commands.json"  # clangd looks here by itself


def write_compile_commands(plans: Sequence[Plan], root: Path, path: Path) -> None:
    check_database(plans, path)
    entries = [
        {"directory": str(root), "file": str(root / unit.source.path), "arguments": unit.command}
        for plan in plans
        for unit in plan.units
    ]
    place(f"{json.dumps(entries, indent=2)}\n".encode(), path, executable=False)


def build_in_place(
    session: Session, tree: Tree, switches: Switches, database: Path | None = None
) -> list[Path]:
    """Build the table, and give the files made. `database` is where compile_commands.json goes."""
    job = Job(session, tree, switches)
    # This comes first, as the editor is needed most when the code does not compile.
    try:
        if job.plans:
            write_compile_commands(job.plans, tree.root, database or tree.root / _DATABASE)
    except BuildError as error:
        if database:
            raise
        session.announce(Note(error.cause, warning=True))
    return job.run()
