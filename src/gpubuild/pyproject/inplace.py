"""Builds into the source tree, and tells editors how."""

from __future__ import annotations

from pathlib import Path

from gpubuild.errors import BuildError
from gpubuild.events import Note
from gpubuild.pipeline import Session
from gpubuild.pipeline.compile_commands import write_compile_commands
from gpubuild.pyproject.job import Job
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import Switches

_DATABASE = "build/compile_commands.json"  # clangd looks here by itself


def build_in_place(
    session: Session, tree: Tree, switches: Switches, database: Path | None = None
) -> list[Path]:
    """Build the table, and give the files made. `database` is where compile_commands.json goes."""
    return plan_in_place(session, tree, switches, database).run()


def plan_in_place(session: Session, tree: Tree, switches: Switches, database: Path | None) -> Job:
    job = Job(session, tree, switches)
    # This comes first, as the editor is needed most when the code does not compile.
    try:
        if job.plans:
            write_compile_commands(job.plans, tree.root, database or tree.root / _DATABASE)
    except BuildError as error:
        if database:
            raise
        session.announce(Note(error.cause, warning=True))
    return job
