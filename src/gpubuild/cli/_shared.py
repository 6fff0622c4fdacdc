"""What several commands have in common."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import click

from gpubuild.model import Options
from gpubuild.model.read_options import variable_name

_SHORT = {"jobs": ["-j"], "verbose": ["-v"]}


def build_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add every build option. The command gets them as `given`, None where not typed."""
    fields = dataclasses.fields(Options)

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        function(given={each.name: arguments.pop(each.name) for each in fields}, **arguments)

    decorated: Callable[..., None] = command
    for each in reversed(fields):
        decorated = click.option(
            *_SHORT.get(each.name, []),
            f"--{each.name.replace('_', '-')}",
            is_flag=each.default is False,
            default=None,
            metavar=each.metadata.get("metavar"),
            help=f"{each.metadata['help']} [{variable_name(each.name)}]",
        )(decorated)
    return decorated


class WithTrailing(click.Command):
    """Passes the words after `--` as `trailing`, apart from the command's own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["trailing"] = tuple(args[split + 1 :])
        return rest
