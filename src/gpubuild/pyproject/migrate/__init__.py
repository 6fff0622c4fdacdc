"""From a setup.py to the table that builds the same extensions."""

from __future__ import annotations

from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.pyproject.migrate.extension import extension_table
from gpubuild.pyproject.migrate.gaps import script_gaps
from gpubuild.pyproject.migrate.recording import record_setup
from gpubuild.pyproject.migrate.render import render


def migrate(folder: Path, environment: Environment) -> str:
    """The table as TOML, followed by comments that list what it does not express."""
    recording = record_setup(folder.resolve(), environment)
    gaps: list[str] = []
    tables = [extension_table(each, recording, gaps.append) for each in recording.extensions]
    return render(tables, list(dict.fromkeys([*gaps, *script_gaps(recording, environment)])))
