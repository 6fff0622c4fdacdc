"""The `gpubuild` command. Each subcommand is the `command` of the module with its name."""

from __future__ import annotations

import gc
import importlib
import pkgutil
import signal
import sys
from typing import Any

import click

from gpubuild import __version__
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.report.console import say


class _Commands(click.Group):
    """Imports only the command that runs, and is the one place where errors become text."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = (module.name for module in pkgutil.iter_modules(__path__))
        return [name.replace("_", "-") for name in modules if not name.startswith("_")]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except GpubuildError as error:
            say(f"gpubuild: error: {error}")
            ctx.exit(error.exit_status)
        except KeyboardInterrupt:
            say("gpubuild: interrupted")
            ctx.exit(128 + signal.SIGINT)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpubuild")
@click.pass_context
def _gpubuild(context: click.Context) -> None:
    """Build the GPU extensions of Python packages."""
    context.obj = Environment.current()  # each command takes it with `click.pass_obj`


def _drop_unheard_messages() -> None:
    """Python exits with status 120 if it cannot flush standard error, as after `2>&1 | head`."""
    try:
        if sys.stderr:
            sys.stderr.flush()
    except OSError:
        sys.stderr = None


def main() -> None:
    # A plain SIGTERM would leave the compilers running.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if sys.platform != "win32":
        # If our parent ignores this signal, so would we, and every child would seem to succeed.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    gc.set_threshold(50_000)  # a large plan is many small objects, and none is garbage
    try:
        _gpubuild(prog_name="gpubuild")
    finally:
        _drop_unheard_messages()
