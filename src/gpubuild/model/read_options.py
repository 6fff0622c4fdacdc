"""Build options from flags, `-C` settings and `GPUBUILD_*` variables, in that order."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.model import Options
from gpubuild.model.options import is_switch, option_fields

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
    return int(text)


def read_options(environment: Environment, given: Mapping[str, object] | None = None) -> Options:
    """The options in `given`, and for the rest those in the variables.

    `given` maps field names to values or their text. None and empty text count as unset.
    """
    values: dict[str, Any] = {}
    for option in option_fields():
        name, variable = option.name, variable_name(option.name)
        typed, in_variable = (given or {}).get(name), environment.get(variable)
        if typed is not None and str(typed).strip():
            text, origin = str(typed), f"--{name.replace('_', '-')}"
        elif in_variable.strip():
            text, origin = in_variable, variable
        else:
            continue
        if is_switch(option):
            values[name] = parse_switch(text, origin)
        else:
            values[name] = _parse_jobs(text, origin) if name == "jobs" else text
        if name == "arch" and origin == variable:
            # `run` and `install` hand the flag to their child in this variable.
            values["arch_origin"] = f"--arch or {variable}"
    if "jobs" not in values and environment.get("MAX_JOBS").strip():
        values["max_jobs"] = _parse_jobs(environment.get("MAX_JOBS"), "MAX_JOBS")
    return Options(**values)


def as_variables(environment: Environment, given: Mapping[str, object]) -> dict[str, str]:
    """The variables that carry the options in `given` to a child process."""
    variables = {variable_name(k): str(v) for k, v in given.items() if v is not None}
    if given.get("report"):
        # Installers run the build in another folder.
        variables[variable_name("report")] = environment.absolute(str(given["report"]))
    if (remote := str(given.get("remote_cache") or "")) and "://" not in remote:
        variables[variable_name("remote_cache")] = environment.absolute(remote)
    return variables
