"""Runs in a child process, and prints gpubuild's command line and Python names as JSON."""

import inspect
import json
import os
import pkgutil
import runpy
from pathlib import Path
from unittest import mock

import click

_PLAIN = (str, int, float, bool, list, tuple, type(None))


def _parameter(parameter):
    default = parameter.default
    # Releases of click spell "not given" differently: None, False, an empty tuple or a sentinel.
    given = isinstance(default, _PLAIN) and default not in (None, False, ())
    return {
        "values": 0 if getattr(parameter, "is_flag", False) else parameter.nargs,
        "repeats": parameter.multiple,
        "required": parameter.required,
        "default": default if given else None,
        "choices": list(getattr(parameter.type, "choices", ())) or None,
        "min": getattr(parameter.type, "min", None),
        "max": getattr(parameter.type, "max", None),
    }


def _commands(command, name, parent=None):
    context = click.Context(command, parent, **command.context_settings)
    parameters = command.get_params(context)
    flags = {
        spelling: _parameter(each)
        for each in parameters
        if isinstance(each, click.Option)
        for spelling in sorted([*each.opts, *each.secondary_opts])
    }
    arguments = [_parameter(each) for each in parameters if isinstance(each, click.Argument)]
    yield name, {"arguments": arguments, "flags": flags}
    for word in command.list_commands(context) if isinstance(command, click.Group) else ():
        yield from _commands(command.get_command(context, word), f"{name} {word}", context)


def commands():
    # Catching the command as it starts needs no knowledge of which module defines it.
    with mock.patch.object(click.Command, "main", autospec=True) as main:
        runpy.run_module("gpubuild", run_name="__main__")
    return dict(_commands(main.call_args.args[0], "gpubuild"))


def _signature(function):
    parameters = {}
    for position, each in enumerate(inspect.signature(function).parameters.values()):
        facts = {"kind": each.kind.name}
        if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD):
            facts["position"] = position
        if each.default is not each.empty:
            plain = isinstance(each.default, _PLAIN)
            facts["default"] = repr(each.default) if plain else "an object"
        # A caller cannot see what *args and **keywords are called.
        stars = {each.VAR_POSITIONAL: "*", each.VAR_KEYWORD: "**"}
        parameters[stars.get(each.kind, each.name)] = facts
    return parameters


def python_name(name):
    try:
        value = pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None
    if not callable(value):
        return {"type": type(value).__name__, "value": value}
    facts = {"parameters": _signature(value)}
    if inspect.isclass(value):
        facts["bases"] = list(dict.fromkeys(base.__name__ for base in value.__mro__[1:]))
    if inspect.isclass(value) and issubclass(value, Exception):
        error = value("the cause", "the fix")
        facts["attributes"] = {**vars(error), "exit_status": error.exit_status, "str": str(error)}
    return facts


if __name__ == "__main__":
    names = json.loads(Path(os.environ["QUESTION"]).read_text())
    found = {"commands": commands(), "python": {name: python_name(name) for name in names}}
    print(json.dumps(found, default=str))
