"""What one build is asked for: its options, and which extensions are switched on or off."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.model import Options
from gpubuild.model.options import is_switch, option_fields
from gpubuild.model.read_options import parse_switch, read_options, variable_name
from gpubuild.pyproject.table.extensions import module_names, with_additions
from gpubuild.pyproject.table.schema import ExtensionTable, Table, WhenTable
from gpubuild.pyproject.table.validate import closest

ConfigSettings = Mapping[str, str | Sequence[str]]
_FOR_SETUPTOOLS = ("--build-option", "--global-option", "editable-mode", "editable_mode", "quiet")


@dataclass(frozen=True)
class Skipped:
    """Why an extension is not built, and what would have it built."""

    reason: str
    fix: str


@dataclass(frozen=True)
class Switches:
    """Which extensions the user switched on or off. The two lists beat the variables."""

    environment: Environment
    enable: Sequence[str] = ()
    disable: Sequence[str] = ()

    def _state(self, variable: str | None) -> bool | None:
        """Whether a project's own variable is on or off. None if it is not set."""
        text = self.environment.get(variable).strip() if variable else ""
        return parse_switch(text, variable) if variable and text else None

    def listed(self, option: str, table: Table) -> list[set[str]]:
        """The names typed, and those in the option's variable."""
        known = ["all", *(name for entry in table.extensions for name in module_names(entry))]
        lists = (",".join(getattr(self, option)), self.environment.get(variable_name(option)))
        listed = [set(re.findall(r"[^\s,;]+", text)) for text in lists]
        # The variable reaches every project that an installer builds, so it may name others'.
        if unknown := listed[0] - set(known):
            fix = f"choose from {', '.join(known)}"
            raise UsageError(f"{option}: there is no extension called {min(unknown)}", fix)
        return listed

    def modes(self, table: Table) -> list[tuple[ExtensionTable, str | Skipped]]:
        """Each extension with what its variables add, as "required", "optional" or skipped."""
        levels = list(zip(self.listed("enable", table), self.listed("disable", table), strict=True))
        return [
            (with_additions(entry, filter(self._applies, entry.when)), self._mode(entry, levels))
            for entry in table.extensions
        ]

    def _applies(self, when: WhenTable) -> bool:
        state = self._state(when.switch or when.skip_switch)
        is_on = when.default if state is None else state
        return is_on if when.switch else not is_on

    def _mode(
        self, entry: ExtensionTable, levels: list[tuple[set[str], set[str]]]
    ) -> str | Skipped:
        switch_on = f"{entry.switch}=1" if entry.switch else f"GPUBUILD_ENABLE={entry.name}"
        for enabled, disabled in levels:
            for names in (set(module_names(entry)), {"all"}):
                if names & disabled:
                    return Skipped(
                        "it was disabled", "leave it out of --disable and GPUBUILD_DISABLE"
                    )
                if names & enabled:
                    return "required"
        if self._state(entry.skip_switch):
            return Skipped(f"{entry.skip_switch} was on", f"unset {entry.skip_switch}")
        state = self._state(entry.switch)
        if state is False:
            return Skipped(f"{entry.switch} was off", f"set {switch_on}")
        if state is None and entry.mode == "opt-in":
            return Skipped("it is opt-in", f"set {switch_on}")
        return "required" if state else entry.mode


@dataclass(frozen=True)
class HookSettings:
    """An installer's `-C` settings, sorted by whom they are for."""

    options: Options
    switches: Switches
    for_setuptools: dict[str, str | Sequence[str]]
    ignored: list[str]


def read_config_settings(
    settings: ConfigSettings | None, table: Table, environment: Environment
) -> HookSettings:
    """Sort out the settings. One that names a project's own switch stands for that variable."""
    fields = {each.name.replace("_", "-"): each for each in option_fields()}
    switched: list[Any] = [each for entry in table.extensions for each in (entry, *entry.when)]
    named = {name for each in switched for name in (each.switch, each.skip_switch)}
    given: dict[str, object] = {}
    lists: dict[str, Sequence[str]] = {"enable": (), "disable": ()}
    variables, passed_on, ignored = {}, {}, []
    for typed, value in (settings or {}).items():
        values = [value] if isinstance(value, str) else list(value) or [""]
        key = typed.removeprefix("gpubuild.").lstrip("-").replace("_", "-")
        if typed in _FOR_SETUPTOOLS:
            passed_on[typed] = value
        elif typed in named:
            variables[typed] = values[-1] or "1"
        elif key in lists:
            lists[key] = values
        elif key in fields:
            # `python -m build -Cdebug` passes an empty value.
            text = ";".join(values) if key == "arch" else values[-1]
            given[fields[key].name] = text or ("1" if is_switch(fields[key]) else None)
        elif guess := closest(key, [*fields, *lists]):
            raise UsageError(f"-C {typed}: unknown setting", f"did you mean -C {guess}?")
        else:
            ignored.append(typed)  # uv hands every setting to every project
    switches = Switches(environment.with_variables(variables), lists["enable"], lists["disable"])
    return HookSettings(read_options(environment, given), switches, passed_on, ignored)
