"""Tells the files that a project's author edits from those of the toolchain and the binding."""

from __future__ import annotations

import os
from collections.abc import Iterable

from gpubuild.backends.plan import Plan

_SYSTEM = ("/usr/include", "/usr/lib", "/usr/lib64")


def own_files(plan: Plan, paths: Iterable[str]) -> list[str]:
    """Those of the absolute `paths`, of files or folders, that are not installed."""
    context = plan.context
    folders = (*_SYSTEM, *context.installed, *context.toolkit_headers, *plan.compiler.include_dirs)
    # A project may itself lie inside an installed folder, such as a conda environment.
    installed = tuple(f"{each}/" for each in folders if not context.root.is_relative_to(each))
    # Normalising is slow, and as it is spelled nearly every path is seen to be installed.
    likely = (path for path in paths if not path.startswith(installed))
    return [path for path in likely if not f"{os.path.normpath(path)}/".startswith(installed)]
