"""Shows a build's events on standard error: live on a terminal, plain lines elsewhere."""

from __future__ import annotations

import contextlib
import io
import os
import shlex
import sys
from collections.abc import Callable, Iterator

from gpubuild import events
from gpubuild.environment import Environment
from gpubuild.model import Options
from gpubuild.report.recording import recorded
from gpubuild.report.relay import relay


def say(text: str) -> None:
    """Write a line to standard error. A build does not fail because nobody can hear it."""
    # A program may have closed the stream, or replaced it by None or by a logger with no `flush`.
    with contextlib.suppress(AttributeError, OSError, ValueError):
        sys.stderr.write(f"{text}\n")
        sys.stderr.flush()
    relay("line", text)


def _on_terminal() -> bool:
    """A logger that stands in for standard error gets plain lines, whatever it passes them to."""
    stream = sys.stderr
    is_terminal = isinstance(stream, io.TextIOBase) and not stream.closed and stream.isatty()
    return is_terminal and Environment.current().get("TERM") != "dumb"


def describe(step: events.StepStarted | events.StepFinished) -> str:
    return " ".join(filter(None, (step.tool, step.source, step.arch)))


class _Reporter:
    """Turns events into lines. A source that came wholly from the cache gets none."""

    def __init__(self, options: Options, write: Callable[[str], None]) -> None:
        self._options = options
        self._write = write
        self._total = self._ran = self._cached = 0
        self._done: set[tuple[str, str]] = set()
        self._fresh: set[str | None] = set()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Decision(topic, value, reason):
                self._write(f"gpubuild: {topic}: {value} ({reason})")
            case events.Note(text, warning):
                self._write(f"gpubuild: {'warning' if warning else 'note'}: {text}")
            case events.Planned(sources):
                self._total, self._done = sources, set()
            case events.StepFinished():
                self._step_finished(event)
            case events.SourceFinished():
                self._source_finished(event)
            case events.Finished(outputs, seconds):
                names = ", ".join(map(os.path.basename, outputs)) or "nothing"
                counts = f"{self._ran} steps ran, {self._cached} were cached"
                self._write(f"gpubuild: built {names} in {seconds:.1f} s ({counts})")

    def _step_finished(self, step: events.StepFinished) -> None:
        self._cached += step.cached
        if step.status not in ("ran", "failed"):
            return
        self._ran += 1
        self._fresh.add(step.source)
        if self._options.explain:
            self._write(f"  {describe(step)} ran for {step.seconds:.1f} s: {step.why}")
        if self._options.verbose:
            self._write("\n".join(map(shlex.join, step.commands)))
        if step.tool.endswith("link") and step.status == "ran" and step.output:
            self._write(step.output.rstrip())

    def _source_finished(self, source: events.SourceFinished) -> None:
        self._done.add((source.extension, source.path))
        if source.path not in self._fresh and not self._options.explain:
            return
        line = f"[{len(self._done)}/{self._total}] {source.path}"
        if self._options.explain:
            line += f" ({'narrowed' if source.narrowed else 'as written'}: {source.reason})"
        self._write(f"{line}\n{source.warnings}".rstrip())


@contextlib.contextmanager
def reporting(options: Options) -> Iterator[events.Listener]:
    """The listener of a front door, which `run` and `install` also hear."""
    relay("seen", "")
    with _showing(options) as show, recorded(Environment.current(), show) as listener:
        yield listener


@contextlib.contextmanager
def _showing(options: Options) -> Iterator[events.Listener]:
    if not _on_terminal():
        yield _Reporter(options, say)
        return
    from gpubuild.report.live import LiveProgress

    with contextlib.closing(LiveProgress(say)) as progress:
        reporter = _Reporter(options, progress.write)

        def listener(event: events.Event) -> None:
            reporter(event)
            if isinstance(event, events.StepStarted):
                progress.start(event.id, describe(event))
            elif isinstance(event, events.StepFinished):
                progress.finish(event.id)

        yield listener
