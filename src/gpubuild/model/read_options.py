"""Build options from flags, `-C` settings and `GPUBUILD_*` variables, in that order."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from typing import Any

from gpubuild.errors import UsageError
from gpubuild.model import Options

_TRUE = ("1", "true", "yes", "on")
_FALSE = ("0", "false", "no", "off")


def variable_name(option: str) -> str:
    return f"GPUBUILD_{option.upper()}"


def parse_switch(text: str, origin: str) -> bool:
    word = text.strip().lower()
    if word not in _TRUE + _FALSE:
        raise UsageError(f"{origin}: {text!r} is neither on nor off", "use 1 or 0")
    return word in _TRUE


def _parse_jobs(text: str, origin: str) -> int:
    if not text.strip().isdecimal() or int(text) < 1:
        raise UsageError(f"{origin}: {text!r} is not a number of jobs", "use 1 or more")
    if origin != "MAX_JOBS":
        return int(text)
    from gpubuild.engine.resources import usable_cores

    # Scripts set it to spare memory on large machines. More steps than cores only slow each other.
    return min(int(text), usable_cores())


def read_options(given: Mapping[str, object] | None = None) -> Options:
    """`given` maps field names to values or their text. None and empty text count as unset."""
    values: dict[str, Any] = {}
    for option in dataclasses.fields(Options):
        name = option.name
        variables = [variable_name(name), *(["MAX_JOBS"] if name == "jobs" else [])]
        candidates = [(f"--{name.replace('_', '-')}", (given or {}).get(name))]
        candidates += [(variable, os.environ.get(variable)) for variable in variables]
        for origin, value in candidates:
            if value is None or not (text := str(value)).strip():
                continue
            if option.default is False:
                values[name] = parse_switch(text, origin)
            else:
                values[name] = _parse_jobs(text, origin) if name == "jobs" else text
            break
    return Options(**values)


def as_variables(given: Mapping[str, object]) -> dict[str, str]:
    """The variables that carry the options in `given` to a child process."""
    variables = {variable_name(k): str(v) for k, v in given.items() if v is not None}
    if given.get("report"):
        # Installers run the build in another folder.
        variables[variable_name("report")] = os.path.abspath(str(given["report"]))
    if (remote := str(given.get("remote_cache") or "")) and "://" not in remote:
        variables[variable_name("remote_cache")] = os.path.abspath(remote)
    return variables
