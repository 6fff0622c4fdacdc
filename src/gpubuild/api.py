"""`gpubuild.build`: what the `build` command does, for hooks and scripts."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.model.options import option_fields
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import open_session
from gpubuild.pyproject.inplace import build_in_place
from gpubuild.pyproject.table.source_tree import read_tree
from gpubuild.pyproject.table.switches import Switches
from gpubuild.report.console import reporting


def _names(given: Sequence[str]) -> Sequence[str]:
    return [given] if isinstance(given, str) else given


def build(
    directory: str | os.PathLike[str] = ".",
    *,
    wheel: str | os.PathLike[str] | None = None,
    enable: Sequence[str] = (),
    disable: Sequence[str] = (),
    **options: object,
) -> list[Path]:
    """Build a project's `[tool.gpubuild]` table in place, or as a wheel in the folder `wheel`.

    `options` are the build options, such as `arch="9.0"`, `debug=True` and `jobs=4`. Progress
    goes to standard error. Gives the files that were made, and raises `GpubuildError`.
    """
    if unknown := options.keys() - {each.name for each in option_fields()}:
        raise TypeError(f"build() got an unexpected keyword argument {min(unknown)!r}")
    environment = Environment.current()
    tree, chosen = read_tree(Path(directory)), read_options(environment, options)
    switches = Switches(environment, _names(enable), _names(disable))
    with reporting(chosen) as listener, open_session(environment, chosen, listener) as session:
        if wheel is None:
            return build_in_place(session, tree, switches)
        from gpubuild.pyproject.shipping.wheel import build_wheel

        return [build_wheel(session, tree, switches, Path(wheel), for_shipping=True)]
