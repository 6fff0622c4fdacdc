"""`gpubuild build --watch`: a build in place after every edit."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NoReturn

from gpubuild.errors import GpubuildError
from gpubuild.model import Options
from gpubuild.pipeline import open_session
from gpubuild.pyproject.inplace import plan_in_place
from gpubuild.pyproject.table.source_tree import read_tree
from gpubuild.pyproject.table.switches import Switches
from gpubuild.pyproject.watching import Watcher
from gpubuild.report.console import reporting, say


def build_on_every_edit(
    root: Path, options: Options, switches: Switches, database: Path | None
) -> NoReturn:
    """Only an interruption ends this. Each build reads the table anew."""
    watcher = Watcher(root)
    while True:
        watcher.start_build()
        try:
            with (
                reporting(options) as listener,
                open_session(switches.environment, options, listener) as session,
            ):
                job = plan_in_place(session, read_tree(root), switches, database)
                watcher.add_plans(job.plans)
                job.run()
                watcher.add_built(job.built)
        except GpubuildError as error:
            say(f"gpubuild: error: {error}")
        say("gpubuild: waiting for an edit; Ctrl-C ends")
        say(f"\ngpubuild: {os.path.relpath(watcher.wait(), root)} changed")
