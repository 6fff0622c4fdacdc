"""Checks the values in [tool.gpubuild] against the types in `schema.py`.

msgspec could do the check, but it stops at the first mistake. This module walks msgspec's
description of the types instead, so that it can report every mistake, in TOML's terms and with a
suggestion. `read.py` has msgspec convert the values once they have passed.
"""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
from msgspec import inspect as types


class _Kind(NamedTuple):
    description: str  # for messages
    python_types: tuple[type, ...]  # what the TOML parser gives for it


_KINDS: dict[type, _Kind] = {
    types.BoolType: _Kind("true or false", (bool,)),
    types.IntType: _Kind("a whole number", (int,)),
    types.FloatType: _Kind("a number", (int, float)),
    types.StrType: _Kind("a string", (str,)),
    types.VarTupleType: _Kind("a list", (list,)),
    types.StructType: _Kind("a table", (dict,)),
}
# The key that was probably meant by a name from setup.py, or by another that is spelled unlike it.
_SYNONYMS = {
    "arch": "archs",
    "define-macros": "macros",
    "defines": "macros",
    "ext-modules": "extensions",
    "extra-compile-args": "flags",
    "extra-link-args": "link-flags",
    "extra-objects": "libraries",
    "optional": "mode",
    "py-limited-api": "abi3",
    "rocm": "hip",
    "runtime-library-dirs": "runtime-dirs",
    "undef-macros": "undefine",
}


@dataclass(frozen=True)
class Mistake:
    """One mistake in the table."""

    place: str  # the path to the value, which ends like `extensions[0].sources`
    text: str


def closest(word: str, known: Iterable[str]) -> str | None:
    """Return the name in `known` that `word` was probably meant to be, if there is one."""
    normalized = word.lower().replace("_", "-")
    names = list(known)
    if _SYNONYMS.get(normalized) in names:
        return _SYNONYMS[normalized]
    similar = difflib.get_close_matches(normalized, names, n=1, cutoff=0.7)
    return similar[0] if similar else None


def alternatives(expected: types.Type) -> list[types.Type]:
    """Flatten a type into the list of those that a value may have.

    None is left out, since TOML has no null. A type's annotations are kept only if they include
    examples, which messages then show.
    """
    if isinstance(expected, types.Metadata):
        examples = (expected.extra_json_schema or {}).get("examples")
        return [expected] if examples else alternatives(expected.type)
    if isinstance(expected, types.UnionType):
        return [each for member in expected.types for each in alternatives(member)]
    return [] if isinstance(expected, types.NoneType) else [expected]


def _as_toml(value: object) -> str:
    """Show a value briefly in a message."""
    if isinstance(value, dict | list):
        return "a table" if isinstance(value, dict) else "a list"
    text = msgspec.json.encode(value).decode()
    return text if len(text) < 60 else f"{text[:56]}..."


def _describe(expected: types.Type) -> str:
    if isinstance(expected, types.Metadata):
        examples = (expected.extra_json_schema or {})["examples"]
        return f"a string such as {' or '.join(map(_as_toml, examples))}, in quotes"
    if isinstance(expected, types.LiteralType):
        return f"one of {', '.join(map(_as_toml, expected.values))}"
    if isinstance(expected, types.IntType):
        return f"a whole number from {expected.ge} to {expected.le}"
    return _KINDS[type(expected)].description


def _fits(value: Any, expected: types.Type) -> bool:
    """Whether `value` has the type and is within its limits. Items and keys are not looked at."""
    if isinstance(expected, types.Metadata):
        return _fits(value, expected.type)
    if isinstance(expected, types.LiteralType):
        # The types are compared too, because True == 1 in Python.
        return any(type(value) is type(each) and value == each for each in expected.values)
    if type(value) not in _KINDS[type(expected)].python_types:
        return False
    if isinstance(expected, types.IntType):
        return bool(expected.ge <= value <= expected.le)
    if isinstance(expected, types.StrType):
        if expected.max_length and len(value) > expected.max_length:
            return False
        # Unless the schema has a pattern, a string only has to be non-empty and free of NULs.
        return bool(re.fullmatch(expected.pattern or r"[^\0]+", value, re.ASCII))
    return True


class Checker:
    """Walks a value and its type together, and collects every mistake in `problems`."""

    def __init__(self) -> None:
        self.problems: list[Mistake] = []

    def check(self, value: Any, expected: types.Type, place: str) -> Any:
        """Check `value`, and return it with a list around each lone item where a list is due."""
        allowed = alternatives(expected)
        match = next((each for each in allowed if _fits(value, each)), None)
        if isinstance(match, types.StructType):
            return self._check_table(value, match, place)
        if isinstance(match, types.VarTupleType):
            return [
                self.check(item, match.item_type, f"{place}[{index}]")
                for index, item in enumerate(value)
            ]
        if match is None and isinstance(allowed[0], types.VarTupleType):
            return self._check_lone_item(value, allowed[0], place)
        if match is None:
            self._report_wrong_value(value, allowed, place)
        return value

    def _report_wrong_value(self, value: Any, allowed: list[types.Type], place: str) -> None:
        text = f"expected {' or '.join(map(_describe, allowed))}, not {_as_toml(value)}"
        if isinstance(allowed[0], types.LiteralType) and isinstance(value, str):
            words = {str(each): each for each in allowed[0].values}
            # For a C++ standard, "c++17" and "gnu++17" are attempts at 17.
            if guess := closest(re.sub(r"^(c|gnu)\+\+", "", value), words):
                text += f"; did you mean {_as_toml(words[guess])}?"
        self.problems.append(Mistake(place, text))

    def _check_lone_item(self, value: Any, expected: types.VarTupleType, place: str) -> Any:
        """Accept `sources = "a.cu"` for `sources = ["a.cu"]`, where it can mean nothing else."""
        if not any(_fits(value, each) for each in alternatives(expected.item_type)):
            self._report_wrong_value(value, [expected], place)
        elif isinstance(value, str) and re.search(r"[\s,;]", value):
            # This may be one path with a space in it, or several items, so do not guess.
            text = f'expected a list, not {_as_toml(value)}; write ["one", "item", "each"]'
            self.problems.append(Mistake(place, text))
        else:
            return [self.check(value, expected.item_type, f"{place}[0]")]
        return value

    def _check_table(self, value: dict[str, Any], expected: types.StructType, place: str) -> Any:
        fields = {field.encode_name: field for field in expected.fields}
        checked = {}
        suggested = set()  # keys offered for a misspelled one, and so not reported as missing too
        for key, item in value.items():
            if key in fields:
                checked[key] = self.check(item, fields[key].type, f"{place}.{key}")
                continue
            hint = self._hint_at_subtable(key, expected) or f"the keys here are {', '.join(fields)}"
            if guess := closest(key, fields):
                suggested.add(guess)
                hint = f"did you mean {guess}?"
            self.problems.append(Mistake(f"{place}.{key}", f"unknown key; {hint}"))
        for key, field in fields.items():
            if field.required and key not in value and key not in suggested:
                self.problems.append(Mistake(place, f"{key} is missing"))
        return checked

    @staticmethod
    def _hint_at_subtable(key: str, table: types.StructType) -> str | None:
        """If an unknown key looks like one of a table nested in this one, say which table."""
        for field in table.fields:
            inner = alternatives(field.type)[0]
            if isinstance(inner, types.VarTupleType):
                inner = alternatives(inner.item_type)[0]
            if not isinstance(inner, types.StructType):
                continue
            if closest(key, (each.encode_name for each in inner.fields)):
                return f"it belongs in the {field.encode_name} table"
        return None
