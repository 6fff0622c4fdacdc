"""The variables that steer a build, in a form that is safe to paste into a bug report."""

from __future__ import annotations

import re
from typing import Any

from gpubuild.backends.registry import steering_variables
from gpubuild.environment import Environment

_ADDRESSES = ("GPUBUILD_REMOTE_CACHE", "GPUBUILD_SCHEDULER")
_DEFINITION = r"(?:-D|--define-macro)[ =]?\w+="
# Quotes may enclose the whole flag, or only its value. Group 1 is what stays visible.
_QUOTED_MACRO = re.compile(
    rf"""
    ( (['"]) {_DEFINITION} )    # '-DTOKEN=
    (?: \\. | (?!\2). )*        # a b, up to the closing quote
    """,
    re.VERBOSE,
)
_MACRO = re.compile(
    rf"""
    ( (?<![^\s,=]) {_DEFINITION} )            # -DTOKEN=, alone or as in -Xcompiler=-DTOKEN=
    (?: "[^"]*" | '[^']*' | \\. | \S )+       # "a b"c, up to a blank outside quotes
    """,
    re.VERBOSE,
)


def build_variables(environment: Environment) -> dict[str, str]:
    """The variables that steer a build and are set. Any other variable may hold a secret."""
    # PATH is long, and the lists of toolkits and compilers show what it led to.
    names = sorted({*steering_variables(environment), "LD_LIBRARY_PATH"} - {"PATH"})
    values = {name: value for name in names if (value := environment.lookup(name)) is not None}
    # Any part of an address may be a password or a signed token, so only its scheme is shown.
    for name in filter(values.get, _ADDRESSES):
        scheme = re.match(r"\w+://", values[name])
        values[name] = f"{scheme[0] if scheme else ''}***"
    return values


def without_secrets(value: Any) -> Any:
    """JSON data with the values of macros hidden, wherever a flag or an error shows them."""
    if isinstance(value, dict):
        return {key: without_secrets(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_secrets(each) for each in value]
    if isinstance(value, str):
        return _MACRO.sub(r"\1***", _QUOTED_MACRO.sub(r"\1***", value))
    return value
