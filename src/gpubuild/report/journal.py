"""Keeps a build's events, and writes them out as its log and its report."""

from __future__ import annotations

import contextlib
import json
import os
import shlex
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from gpubuild.engine.cache.store import FORMAT, write_atomically
from gpubuild.engine.place import place
from gpubuild.events import Decision, Event, Listener, Note, Planned, SourceFinished, StepFinished
from gpubuild.report.timeline import critical_path, memory_over_time

REPORT_VERSION = 1
# The most that is kept of the messages of steps that succeeded. A failed step's are always kept.
_MAX_MESSAGE_CHARACTERS = 8 << 20
# Every build writes a log, so one with nothing to do must not copy long messages from the cache.
_MAX_CACHED_MESSAGE_CHARACTERS = 2000


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[{len(text) - limit} more characters are left out]\n"


class Journal:
    """A listener that keeps each event and passes it on."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._start = time.monotonic()
        self._events: list[Event] = []
        self._sources: dict[tuple[int, str, str], SourceFinished] = {}
        self._said: set[Event] = set()
        self._builds = self._first_id = self._next_id = 0
        self._attempt_started = 0.0
        self._room_for_messages = _MAX_MESSAGE_CHARACTERS

    def __call__(self, event: Event) -> None:
        self._keep(time.monotonic(), event)
        self._listener(event)

    def add_build(self, began: float, events: Iterable[tuple[float, Event]]) -> None:
        """Keep the events of another process, each with its `time.monotonic`."""
        self._builds += 1
        self._keep(began, Planned(0))
        for moment, event in events:
            if isinstance(event, Decision | Note):
                if event in self._said:  # every launcher names the same toolkit
                    continue
                self._said.add(event)
            self._keep(moment, event)

    def _keep(self, moment: float, event: Event) -> None:
        if isinstance(event, Planned):
            self._first_id, self._attempt_started = self._next_id, moment - self._start
        kept = self._within_room(event)
        self._events.append(self._placed(kept) if isinstance(kept, StepFinished) else kept)
        if isinstance(kept, SourceFinished):
            # A source that was built again as written counts as its last outcome.
            self._sources[self._builds, kept.extension, kept.path] = kept

    def _within_room(self, event: Event) -> Event:
        if isinstance(event, StepFinished) and event.output and event.status != "failed":
            return replace(event, output=self._take_room(event.output))
        if isinstance(event, SourceFinished) and event.warnings:
            return replace(event, warnings=self._take_room(event.warnings))
        return event

    def _take_room(self, text: str) -> str:
        kept = _shortened(text, self._room_for_messages)
        self._room_for_messages = max(self._room_for_messages - len(kept), 0)
        return kept

    def _placed(self, step: StepFinished) -> StepFinished:
        """Continue the ids and the clock of earlier attempts, as each one counts from zero."""
        self._next_id = max(self._next_id, self._first_id + step.id + 1)
        return replace(
            step,
            id=self._first_id + step.id,
            needs=tuple(self._first_id + each for each in step.needs),
            started=self._attempt_started + step.started,
        )

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._start

    def _log_lines(self) -> Iterator[str]:
        for event in self._events:
            if isinstance(event, Decision):
                yield f"{event.topic}: {event.value} ({event.reason})"
            elif isinstance(event, Note):
                yield f"note: {event.text}"
            elif isinstance(event, StepFinished) and event.status != "cancelled":
                yield f"== {event.status}: {event.tool} {event.source} {event.arch or ''}"
                yield from map(shlex.join, event.commands)
                output = event.output
                yield _shortened(output, _MAX_CACHED_MESSAGE_CHARACTERS) if event.cached else output

    def write_log(self, cache: Path | None) -> str | None:
        """Installers hide a build's output, so every build leaves a log. Gives its path."""
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}-{time.monotonic_ns() % 10**6}.log"
        data = "\n".join(self._log_lines()).encode(errors="backslashreplace") + b"\n"
        paths = [str(cache / FORMAT / "logs" / name)] if cache else []
        for path in [*paths, os.path.join(tempfile.gettempdir(), f"gpubuild-{name}")]:
            with contextlib.suppress(OSError):
                write_atomically(path, data)
                return path
        return None

    def report(self, error: str | None) -> dict[str, Any]:
        events = self._events
        steps = [e for e in events if isinstance(e, StepFinished)]
        return {
            "version": REPORT_VERSION,
            "seconds": self.seconds,
            "error": error,
            "decisions": [asdict(e) for e in events if isinstance(e, Decision)],
            "notes": [e.text for e in events if isinstance(e, Note)],
            "steps": [vars(step) | {"cached": step.cached} for step in steps],
            "critical_path": critical_path(steps),
            "peak_memory_mb": max((used for _, used in memory_over_time(steps)), default=0),
            "sources": [asdict(e) for e in self._sources.values()],
        }

    def write_report(self, path: Path, error: str | None) -> None:
        """A page if the name ends in .html, and JSON otherwise."""
        report = self.report(error)
        if path.suffix.lower() in (".html", ".htm"):
            from gpubuild.report.page import render

            text = render(report, [e for e in self._events if isinstance(e, StepFinished)])
        else:
            text = json.dumps(report, indent=1)
        place(text.encode(errors="backslashreplace"), path, executable=False)
