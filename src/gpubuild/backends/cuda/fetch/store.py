"""Adds parts to the folder of fetched compilers and removes them, each in one rename."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from gpubuild.backends.cuda.fetch.sources import Announce, Downloader
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.machine.command import ask
from gpubuild.machine.fetched import (
    FOLDER_VARIABLE,
    Fetched,
    Part,
    read_record,
    toolkit_dir,
    write_record,
)

_LOCK = ".gpubuild-lock"
_SCRATCH = ".gpubuild-partial-"


def acquire(lock: IO[str], announce: Announce) -> bool:
    """Wait for the lock. False on a file system that has none, where the rename has to do."""
    import fcntl  # Windows has none, and imports this module

    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        announce(f"waiting for another gpubuild, which holds {lock.name}")
        fcntl.flock(lock, fcntl.LOCK_EX)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def _exclusive_scratch(root: Path, announce: Announce) -> Iterator[Path]:
    """Lock `root`, and give an empty folder in it, from where a rename is atomic."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        with open(root / _LOCK, "a") as lock:
            if acquire(lock, announce):
                # A kill left these. The name is new each time, as a download may outlive one.
                for left in root.glob(f"{_SCRATCH}*"):
                    shutil.rmtree(left, ignore_errors=True)
            with tempfile.TemporaryDirectory("", _SCRATCH, root, ignore_cleanup_errors=True) as new:
                yield Path(new)
    except OSError as error:
        raise ToolchainError(
            f"the folder of fetched compilers, {root}, cannot be changed: {error}",
            f"check its space and permissions, or set {FOLDER_VARIABLE} to another folder",
        ) from error


def _whole(folder: Path) -> Fetched | None:
    found = read_record(folder)
    return found if found and found.program.is_file() else None


def install(part: Part, downloader: Downloader) -> Fetched:
    """Fetch `part`, unless it is there already."""
    environment, announce = downloader.environment, downloader.announce
    folder = toolkit_dir(environment) / part.name
    if present := _whole(folder):
        return present
    with _exclusive_scratch(folder.parent, announce) as scratch:
        if present := _whole(folder):  # the process that we waited for has fetched it
            return present
        if os.path.lexists(folder) and not read_record(folder):
            raise ToolchainError(
                f"{folder} is in the way, and has no record that this gpubuild can read",
                f"move it away, or set {FOLDER_VARIABLE} to another folder",
            )
        staged = scratch / part.name
        program, source = downloader.download(part, staged, folder)
        answer = ask([str(program), "--version"], environment)
        if answer.returncode:
            raise ToolchainError(f"the fetched {part} does not run here: {answer.stderr.strip()}")
        write_record(staged, program, source)
        if present := _whole(folder):  # there was no lock, and another was faster
            return present
        if read_record(folder):
            folder.rename(scratch / "damaged")
        staged.rename(folder)
    announce(f"{part} is installed in {folder} ({megabytes(folder)} MB)")
    return Fetched(part, folder, folder / program.relative_to(staged), source)


def remove(part: Part, environment: Environment, announce: Announce) -> None:
    folder = toolkit_dir(environment) / part.name
    if not read_record(folder):
        raise UsageError(f"{part} is not among the fetched compilers in {folder.parent}")
    with _exclusive_scratch(folder.parent, announce) as scratch:
        folder.rename(scratch / part.name)


def megabytes(folder: Path) -> int:
    return round(sum(path.lstat().st_size for path in folder.rglob("*")) / 1e6)
