"""One run of the launcher, from its arguments to its exit status."""

from __future__ import annotations

import signal
from collections.abc import Sequence
from dataclasses import replace

from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError, UsageError
from gpubuild.events import Decision, Listener, Note
from gpubuild.launcher.messages import printer, say
from gpubuild.launcher.outputs import deliver
from gpubuild.launcher.replay import replay
from gpubuild.launcher.request import NotUnderstood, Request, read_request
from gpubuild.model import Options
from gpubuild.model.read_options import read_options


def launch(argv: Sequence[str]) -> int | None:
    """Compile and give the exit status, or None if the command is to go to the compiler."""
    # A plain SIGTERM would leave the compilers running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # If our parent ignores this signal, so would we, and every child would seem to succeed.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    environment = Environment.current()
    try:
        options = read_options(environment)
        return _launch(argv, environment, options, _listener(environment, options))
    except GpubuildError as error:
        say(f"gpubuild: error: {error}")
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT


def _listener(environment: Environment, options: Options) -> Listener:
    """What hears every event of this run, whether it is replayed or built in a session."""
    return printer(options)


def _launch(
    argv: Sequence[str], environment: Environment, options: Options, listener: Listener
) -> int | None:
    try:
        try:
            request = read_request(argv, environment)
        except UsageError as error:
            raise NotUnderstood(error.cause) from None
        return _compile(request, environment, options, listener)
    except NotUnderstood as reason:
        listener(Decision("launcher", f"straight to {argv[0]}", str(reason)))
        return None


def _compile(
    request: Request, environment: Environment, options: Options, listener: Listener
) -> int:
    if options.on_demand and request.language == "cu":
        why = "a launcher does not see the link, which kernels on demand need"
        listener(Note(f"all the kernels of {request.source} are compiled now: {why}"))
    # The first three would add or change flags, and one source is not worth a report.
    options = replace(options, no_mend=True, debug=False, on_demand=False, report=None)
    toolchain, product = replay(request, environment, options, listener)
    if product is None:
        from gpubuild.launcher.build import build  # a replay has no time for the pipeline's imports

        return build(request, toolchain, environment, options, listener)
    deliver(request, product, environment)
    return 0
