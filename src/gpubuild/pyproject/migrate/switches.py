"""Finds a script's switches by running it with each variable on and off, and tables them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.pyproject.migrate.difference import describe, split
from gpubuild.pyproject.migrate.flags import Keys
from gpubuild.pyproject.migrate.gaps import variables_read
from gpubuild.pyproject.migrate.machines import Outcome, Tables, on_any_machine, with_gpu
from gpubuild.pyproject.migrate.recording import Recording
from gpubuild.pyproject.migrate.script import Script, ScriptError, Variables
from gpubuild.pyproject.table.schema import WhenTable

_ON, _OFF = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
_QUOTED_WORD = re.compile(r"""["']([A-Za-z]+)["']""")
# These hold a value, whatever a script does with them.
_NO_SWITCH = re.compile(r"CC|CXX|MAX_JOBS|(\w+_)?(\w*FLAGS|ARCH_LIST|HOME|PATH|DIR|ROOT|PREFIX)")
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)


@dataclass(frozen=True)
class _Switch:
    """A variable, and what the script builds when that has the value which is not its default."""

    name: str
    value: str
    outcome: Outcome

    @property
    def is_on_by_default(self) -> bool:
        return self.value.lower() in _OFF

    def condition(self, when_changed: bool) -> Keys:
        """The keys of a `when` table that applies if the variable is changed, or if it is not."""
        key = "skip-switch" if when_changed == self.is_on_by_default else "switch"
        return {key: self.name} | ({"default": True} if self.is_on_by_default else {})


class SwitchFinder:
    """Makes the tables of a script. `gaps` then has what they do not express."""

    def __init__(self, script: Script, environment: Environment) -> None:
        self._script, self._environment = script, environment
        self.gaps: list[str] = []
        self.expressed: set[str] = set()
        self.recordings: list[Recording] = []  # those that the tables are made of

    def _use(self, outcome: Outcome) -> Tables:
        """Take on its gaps, and return copies of its tables, which are still to be compared."""
        self.gaps += outcome.gaps
        self.recordings.append(outcome.recording)
        return {name: dict(table) for name, table in outcome.tables.items()}

    def _candidates(self, recording: Recording) -> list[str]:
        return [
            name
            for name in variables_read(recording, self._environment)
            if _NAME.fullmatch(name)
            and not _NO_SWITCH.fullmatch(name)
            and self._environment.get(name).lower() in ("", *_ON, *_OFF)
        ]

    def _tables_if(self, variables: Variables) -> Tables | None:
        try:
            return with_gpu(self._script, variables).tables
        except ScriptError:
            return None

    def _try(self, name: str, fixed: Variables, recording: Recording) -> _Switch | None:
        """What `name` changes, if it is a switch. A script may know only `TRUE`, or only `on`."""
        quoted = _QUOTED_WORD.findall(Path(recording.reads[name]).read_text(errors="replace"))
        words = dict.fromkeys(["1", "0", *quoted])
        values = [word for state in (_ON, _OFF) for word in words if word.lower() in state]
        usual = self._tables_if(fixed)
        failures = []
        for value in values:
            try:
                tables = with_gpu(self._script, {**fixed, name: value}).tables
            except ScriptError as error:
                failures.append(f"{name}={value}: {error.cause.splitlines()[-1].strip()}")
                continue
            if tables == usual:
                continue
            # A number that reaches a flag has more than two states.
            is_number = self._tables_if({**fixed, name: "7"}) not in (usual, tables, None)
            if is_number and value == "1" and self._tables_if({**fixed, name: "0"}) != usual:
                return None
            return _Switch(name, value, on_any_machine(self._script, {**fixed, name: value}))
        self.gaps += [f"setup.py could not be recorded with {each}" for each in failures[:1]]
        return None

    def _find(self, fixed: Variables, outcome: Outcome) -> list[_Switch]:
        """The switches, with those first that turn the fewest extensions on or off."""
        names = [name for name in self._candidates(outcome.recording) if not fixed.get(name)]
        found = filter(None, (self._try(name, fixed, outcome.recording) for name in names))
        return sorted(found, key=lambda each: len(each.outcome.tables.keys() ^ outcome.tables))

    def _switch_extension(self, table: Keys, key: str, switch: _Switch) -> None:
        if key in table:
            self.gaps.append(f"{switch.name} also switches the extensions that {table[key]} does")
        else:
            table[key] = switch.name
            self.expressed.add(switch.name)

    def _add_extensions(self, tables: Tables, usual: Tables, switch: _Switch) -> None:
        """Add the extensions that the switch turns on."""
        for name, table in switch.outcome.tables.items():
            if name in usual:
                continue
            if name not in tables:
                self._use(switch.outcome)
                tables[name] = table | {"mode": "opt-in"}
            if switch.is_on_by_default:
                self.gaps.append(f"{name} is opt-in; setup.py builds it if {switch.name} is off")
            else:
                self._switch_extension(tables[name], "switch", switch)

    def _with_when(self, table: Keys, usual: Keys, changed: Keys, switch: _Switch) -> Keys:
        """`table`, with `when` tables for the switch's change from `usual` to `changed`."""
        name = table["name"]
        _, removed, added = split(_settings(usual), _settings(changed))
        removable, table_without, taken_already = split(table, removed)
        if not (removed or added):
            return table
        if taken_already or not all(map(_fits_when, (removed, added))):
            change = [
                f"{verb} {describe(keys)}"
                for verb, keys in (("adds", added), ("drops", removed))
                if keys
            ]
            self.gaps.append(f"{name}: {switch.name}={switch.value} {', and '.join(change)}")
            return table
        self._use(switch.outcome)
        self.expressed.add(switch.name)
        blocks = [
            switch.condition(when_changed) | keys
            for when_changed, keys in ((True, added), (False, removable))
            if keys
        ]
        return table_without | {"when": [*table.get("when", ()), *blocks]}

    def _apply(self, tables: Tables, names: list[str], usual: Tables, switch: _Switch) -> None:
        """Put what the switch does to the extensions in `names` into their tables."""
        for name in names:
            if name in switch.outcome.tables:
                changed = switch.outcome.tables[name]
                tables[name] = self._with_when(tables[name], usual[name], changed, switch)
            else:
                key = "switch" if switch.is_on_by_default else "skip-switch"
                self._switch_extension(tables[name], key, switch)

    def tables(self) -> list[Keys]:
        given = on_any_machine(self._script, {})
        # The table's defaults are the script's, whichever switches this user has set.
        fixed: dict[str, str | None] = {
            name: None for name in self._candidates(given.recording) if self._environment.get(name)
        }
        if self._tables_if(fixed) is None:
            fixed = {name: self._environment.get(name) for name in fixed}
        default = on_any_machine(self._script, fixed)
        tables = self._use(default)
        switches = self._find(fixed, default)
        for switch in switches:
            self._add_extensions(tables, default.tables, switch)
            self._apply(tables, list(default.tables), default.tables, switch)

        # Only with the opt-in extensions on does it show what the other switches do to those.
        opt_in = [name for name in tables if name not in default.tables]
        needed = {tables[name].get("switch") for name in opt_in}
        all_on = fixed | {each.name: each.value for each in switches if each.name in needed}
        if opt_in and self._tables_if(all_on) is not None:
            full = on_any_machine(self._script, all_on)
            alike = [name for name in opt_in if name in full.tables]
            for switch in self._find(all_on, full):
                self._add_extensions(tables, full.tables | tables, switch)
                self._apply(tables, alike, full.tables, switch)

        for name in [name for name in given.tables if name not in tables]:
            tables[name] = self._use(given)[name]
            self.gaps.append(f"{name} is always built, though setup.py needs several variables")
        if given.recording.writes:
            self._script.run({}, given.capability)  # so that no trial's text is left in them
        return list(tables.values())


def _settings(table: Keys) -> Keys:
    return {key: value for key, value in table.items() if key != "mode"}


def _fits_when(keys: Keys) -> bool:
    renames = any("name" in section for section in keys.values() if isinstance(section, dict))
    return not renames and all(key in WhenTable.__struct_encode_fields__ for key in keys)
