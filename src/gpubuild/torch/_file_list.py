"""The sources as setuptools wants them in its list of a project's files: relative, and inside."""

from __future__ import annotations

import os
from pathlib import Path


def within(root: Path, path: str) -> str | None:
    """The path as seen from `root`, or None if it leads out. Links may lead to the project."""
    absolute = Path(os.path.normpath(root / path))
    if absolute.is_relative_to(root):
        return str(absolute.relative_to(root))
    for folder in absolute.parents:
        if folder.resolve() == root.resolve():
            return str(absolute.relative_to(folder))
    return None


def forget_absolute_paths(file_list: Path) -> None:
    """Clean an egg-info's SOURCES.txt, which setuptools reads back before it writes it anew.

    An attempt without gpubuild leaves in it the very paths that made that attempt fail.
    """
    lines = file_list.read_bytes().splitlines(keepends=True) if file_list.is_file() else []
    relative = [line for line in lines if not os.path.isabs(line)]
    if relative != lines:
        file_list.write_bytes(b"".join(relative))
