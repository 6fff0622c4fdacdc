"""Tells `gpubuild install` what the installer builds from source, and lets it postpone a build.

Only the installer knows whether a name leads to a wheel or to an sdist. It shows that by starting a
build backend, so the backend's process reports to the command, through a folder in the overlay.
"""

from __future__ import annotations

import email
import json
import os
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.utils import canonicalize_name

_BUILDERS_OF_EXTENSIONS = ("torch", "gpubuild.buildapi")


class SourceBuilds:
    """The record of the builds under one overlay. Both the command and the backends open it."""

    def __init__(self, overlay: str | Path) -> None:
        self._to_postpone = Path(overlay, "to-postpone.json")
        self._postponed = Path(overlay, "postponed.txt")
        self._started = Path(overlay, "started.txt")

    def postpone(self, names: Iterable[str]) -> None:
        """From now on, fail the builds of these projects and of any that imports torch."""
        self._to_postpone.write_text(json.dumps(list(names)))
        self._postponed.unlink(missing_ok=True)

    @property
    def postponed(self) -> set[str]:
        return _read_names(self._postponed)

    @property
    def started(self) -> set[str]:
        return _read_names(self._started)

    def enter_backend(self) -> None:
        """Call this at the start of a backend's process. It exits if the build is postponed."""
        name = _name_of_sdist()
        if self._to_postpone.exists():
            if name in json.loads(self._to_postpone.read_text()):
                _give_up(self._postponed, name)
            sys.meta_path.insert(0, _GiveUpAtTorch(self._postponed, name))
        else:
            _add_name(self._started, name)


class _GiveUpAtTorch:
    """An import finder that ends a build which would depend on the torch that is installed."""

    def __init__(self, record: Path, project: str) -> None:
        self._record, self._project = record, project

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in _BUILDERS_OF_EXTENSIONS:
            _give_up(self._record, self._project)


def _give_up(record: Path, name: str) -> None:
    _add_name(record, name)
    os._exit(1)  # a script may catch any exception, and go on to build without its kernels


def _name_of_sdist() -> str:
    """The project in the working folder. Only an sdist is sure to state its name in a file."""
    try:
        return canonicalize_name(email.message_from_bytes(Path("PKG-INFO").read_bytes())["Name"])
    except (OSError, TypeError, AttributeError):
        return "?"


def _add_name(record: Path, name: str) -> None:
    with record.open("a", encoding="utf-8") as file:
        file.write(f"{name}\n")


def _read_names(record: Path) -> set[str]:
    return set(record.read_text("utf-8").split()) if record.exists() else set()
