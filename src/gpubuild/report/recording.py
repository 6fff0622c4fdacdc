"""Carries the events of every launcher and build to the `run` or `install` that started them.

Each process leaves one file in the command's temporary folder. The same release writes and reads
it within one command, so it has no version.
"""

from __future__ import annotations

import contextlib
import json
import os
import time
from collections.abc import Iterator
from typing import Any, NamedTuple, get_args

from gpubuild.environment import COMMAND_VARIABLE, Environment
from gpubuild.events import Event, Listener, SourceFinished
from gpubuild.report.relay import COMPILED, relay

_KINDS = {kind.__name__: kind for kind in get_args(Event)}
_SUFFIX = ".json"


class Recording(NamedTuple):
    """What one launcher or build has said. Times are those of `time.monotonic`."""

    began: float
    is_launcher: bool
    events: list[tuple[float, Event]]


@contextlib.contextmanager
def recorded(
    environment: Environment, listener: Listener, is_launcher: bool = False
) -> Iterator[Listener]:
    """A listener that passes each event on, and under `run` or `install` also records it."""
    folder = environment.for_child().get(COMMAND_VARIABLE)  # it changes no output
    if not folder:
        yield listener
        return
    recording = Recording(time.monotonic(), is_launcher, [])

    def record(event: Event) -> None:
        recording.events.append((time.monotonic(), event))
        listener(event)

    try:
        yield record
    finally:
        # The folder is gone if the command has left this process running.
        with contextlib.suppress(OSError):
            _save(recording, folder)
        if is_launcher:
            for path in {e.path for _, e in recording.events if isinstance(e, SourceFinished)}:
                relay(COMPILED, path)


def _save(recording: Recording, folder: str) -> None:
    events = [(when, type(event).__name__, vars(event)) for when, event in recording.events]
    path = os.path.join(folder, os.urandom(8).hex())
    with open(path, "w", encoding="ascii") as file:
        file.write(json.dumps([recording.began, recording.is_launcher, events]))
    os.rename(path, path + _SUFFIX)  # so that a killed process leaves no half of one


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _load(path: str) -> Recording:
    with open(path, encoding="ascii") as file:
        began, is_launcher, saved = json.load(file)
    events = [
        (when, _KINDS[kind](**{name: _with_tuples(value) for name, value in fields.items()}))
        for when, kind, fields in saved
    ]
    return Recording(began, is_launcher, events)


def read_recordings(folder: str) -> list[Recording]:
    """All that are in `folder`, the earliest first."""
    recordings = []
    for name in os.listdir(folder):
        # A project may build with a gpubuild of its own, whose events differ.
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if name.endswith(_SUFFIX):
                recordings.append(_load(os.path.join(folder, name)))
    return sorted(recordings, key=lambda each: each.began)
