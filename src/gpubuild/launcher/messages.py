"""What a launcher prints. A build system shows each line, so a compile that succeeds is silent."""

from __future__ import annotations

import shlex

from gpubuild.events import Decision, Event, Listener, Note, SourceFinished, StepFinished
from gpubuild.launcher.stderr import say
from gpubuild.model import Options


def printer(options: Options) -> Listener:
    """The listener that prints notes, and what GPUBUILD_EXPLAIN and GPUBUILD_VERBOSE ask for."""

    def show(event: Event) -> None:
        match event:
            case Note(text, warning):
                say(f"gpubuild: {'warning' if warning else 'note'}: {text}")
            case Decision(topic, value, reason) if options.explain:
                say(f"gpubuild: {topic}: {value} ({reason})")
            case SourceFinished(path, _, narrowed, reason) if options.explain:
                say(f"gpubuild: {path} ({'narrowed' if narrowed else 'as written'}: {reason})")
            case StepFinished() if event.status in ("ran", "failed"):
                if options.explain:
                    step = " ".join(filter(None, (event.tool, event.source, event.arch)))
                    say(f"gpubuild: {step} ran for {event.seconds:.1f} s: {event.why}")
                if options.verbose:
                    say("\n".join(map(shlex.join, event.commands)))

    return show
