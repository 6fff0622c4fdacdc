"""Temporary folders that outlast a forked child."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Like `TemporaryDirectory`, which a child that is forked meanwhile deletes when it exits."""
    folder, owner = tempfile.mkdtemp(prefix="gpubuild-"), os.getpid()
    try:
        yield Path(folder)
    finally:
        if os.getpid() == owner:
            shutil.rmtree(folder, ignore_errors=True)
