"""What several commands have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from typing import Any

import click

from gpubuild.model.options import is_switch, option_fields
from gpubuild.model.read_options import variable_name
from gpubuild.model.settings import DECLARATIONS, Kind, Settings

_SHORT = {"jobs": ["-j"], "verbose": ["-v"]}
_FORMS: dict[Kind, dict[str, Any]] = {
    Kind.WORDS: {"multiple": True},
    Kind.FOLDERS: {"multiple": True},
    Kind.SWITCH: {"is_flag": True},
    Kind.STANDARD: {"type": click.IntRange(11, 29)},
    Kind.REGISTERS: {"type": click.IntRange(1)},
}


Command = Callable[..., None]


def some_build_options(names: Collection[str]) -> Callable[[Command], Command]:
    """Add these build options. The command gets them as `given`, None where not typed."""
    fields = [each for each in option_fields() if each.name in names]

    def decorate(function: Command) -> Command:
        @functools.wraps(function)
        def command(**arguments: Any) -> None:
            function(given={each.name: arguments.pop(each.name) for each in fields}, **arguments)

        decorated: Command = command
        for each in reversed(fields):
            decorated = click.option(
                *_SHORT.get(each.name, []),
                f"--{each.name.replace('_', '-')}",
                is_flag=is_switch(each),
                default=None,
                metavar=each.metadata.get("metavar"),
                help=f"{each.metadata['help']} [{variable_name(each.name)}]",
            )(decorated)
        return decorated

    return decorate


build_options = some_build_options([each.name for each in option_fields()])


def switch_options(function: Command) -> Command:
    """Add --enable and --disable, which choose among a table's extensions."""
    for flag, verb in (("--disable", "Skip"), ("--enable", "Require")):
        help = f"{verb} an extension, or `all`."
        function = click.option(flag, multiple=True, metavar="NAME", help=help)(function)
    return function


def setting_options(function: Callable[..., None]) -> Callable[..., None]:
    """Add a flag for each setting that declares one. The command gets them as `settings`."""
    flagged = {name: setting for name, setting in DECLARATIONS.items() if setting.flag}

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        function(settings=Settings(**{name: arguments.pop(name) for name in flagged}), **arguments)

    decorated: Callable[..., None] = command
    for name, setting in reversed(flagged.items()):
        form = _FORMS.get(setting.kind, {})
        if setting.choices:
            form = {"type": click.Choice(setting.choices), "default": setting.default}
        help = setting.help.replace("`", "")
        option = click.option(setting.flag or "", name, metavar=setting.metavar, help=help, **form)
        decorated = option(decorated)
    return decorated


class WithTrailing(click.Command):
    """Passes the words after `--` as `trailing`, apart from the command's own arguments."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:split])
        ctx.params["trailing"] = tuple(args[split + 1 :])
        return rest
