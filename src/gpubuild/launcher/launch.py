"""One run of the launcher, from its arguments to its exit status."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from dataclasses import replace

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.events import Decision, Listener, Note, SourceFinished, StepFinished
from gpubuild.launcher.cmake_links import why_links_are_unseen
from gpubuild.launcher.messages import printer
from gpubuild.launcher.replay import Replayed, has_options, replay
from gpubuild.launcher.request import NotUnderstood, Request, read_request
from gpubuild.launcher.stderr import say
from gpubuild.model import Options
from gpubuild.model.read_options import read_options
from gpubuild.report.recording import recorded


def launch(argv: Sequence[str]) -> int | None:
    """Compile and give the exit status, or None if the command is to go to the compiler."""
    # A plain SIGTERM would leave the compilers running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    environment = Environment.current()
    options = read_options(environment)
    with recorded(environment, printer(options), is_launcher=True) as listener:
        return _launch(argv, environment, options, listener)


def _launch(
    argv: Sequence[str], environment: Environment, options: Options, listener: Listener
) -> int | None:
    # With no options, `main` has tried this already.
    may_replay = has_options(environment) and not (options.no_cache or options.verify)
    with_cuda = not (options.on_demand or options.resource_usage)
    if may_replay and (replayed := replay(argv, environment, options.no_narrow, with_cuda)):
        _tell_of(replayed, listener)
        return 0
    try:
        request = _understood(argv, environment)
        on_demand = options.on_demand and _can_defer(request, environment, listener)
        from gpubuild.launcher.build import build  # only a compile needs the pipeline

        # The first two would add or change flags, and one source is not worth a report.
        options = replace(options, no_mend=True, debug=False, on_demand=on_demand, report=None)
        return build(request, environment, options, listener)
    except NotUnderstood as reason:
        listener(Decision("launcher", f"straight to {argv[0]}", str(reason)))
        return None


def _understood(argv: Sequence[str], environment: Environment) -> Request:
    try:
        return read_request(argv, environment)
    except UsageError as error:
        raise NotUnderstood(error.cause) from None  # the compiler has its own words for it


def _can_defer(request: Request, environment: Environment, listener: Listener) -> bool:
    if request.language != "cu":
        return False
    if why := why_links_are_unseen(environment.cwd):
        what = f"every kernel of {request.source} is compiled in the ordinary way"
        listener(Note(f"{what}: kernels on demand need the link, and {why}"))
    return not why


def _tell_of(replayed: Replayed, listener: Listener) -> None:
    source, name, _, narrowed, reason, messages = replayed
    listener(StepFinished(0, "compile", source, None, "cached"))
    listener(SourceFinished(source, name, narrowed, reason, messages))
    say(messages)
