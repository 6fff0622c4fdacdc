"""Checks TOML values against the schema. msgspec stops at one fault; this finds them all."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import inspect as types

_KINDS: dict[type, tuple[str, tuple[type, ...]]] = {
    types.BoolType: ("true or false", (bool,)),
    types.IntType: ("a whole number", (int,)),
    types.FloatType: ("a number", (int, float)),
    types.StrType: ("a string", (str,)),
    types.VarTupleType: ("a list", (list,)),
    types.StructType: ("a table", (dict,)),
}
# Names from setup.py, and other near misses that spelling alone would not find.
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
class Problem:
    place: str
    text: str


def closest(word: str, known: Iterable[str]) -> str | None:
    plain, names = word.lower().replace("_", "-"), list(known)
    if _SYNONYMS.get(plain) in names:
        return _SYNONYMS[plain]
    return next(iter(difflib.get_close_matches(plain, names, 1, 0.7)), None)


def alternatives(expected: types.Type) -> list[types.Type]:
    """The types that a value may have. TOML has no null."""
    if isinstance(expected, types.Metadata):
        examples = (expected.extra_json_schema or {}).get("examples")
        return [expected] if examples else alternatives(expected.type)
    if isinstance(expected, types.UnionType):
        return [each for member in expected.types for each in alternatives(member)]
    return [] if isinstance(expected, types.NoneType) else [expected]


def _as_toml(value: object) -> str:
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
    return _KINDS[type(expected)][0]


def _fits(value: Any, expected: types.Type) -> bool:
    if isinstance(expected, types.Metadata):
        return _fits(value, expected.type)
    if isinstance(expected, types.LiteralType):
        return any(type(value) is type(each) and value == each for each in expected.values)
    if type(value) not in _KINDS[type(expected)][1]:
        return False
    if isinstance(expected, types.IntType):
        return bool(expected.ge <= value <= expected.le)
    if isinstance(expected, types.StrType):
        short = len(value) <= (expected.max_length or len(value))
        return short and bool(re.fullmatch(expected.pattern or r"[^\0]+", value, re.ASCII))
    return True


class Checker:
    def __init__(self) -> None:
        self.problems: list[Problem] = []

    def check(self, value: Any, expected: types.Type, place: str) -> Any:
        """`value`, with a lone item made into the list that was meant."""
        allowed = alternatives(expected)
        match = next((each for each in allowed if _fits(value, each)), None)
        if isinstance(match, types.StructType):
            return self._table(value, match, place)
        if isinstance(match, types.VarTupleType):
            return [self.check(v, match.item_type, f"{place}[{i}]") for i, v in enumerate(value)]
        if match is None and isinstance(allowed[0], types.VarTupleType):
            return self._lone_item(value, allowed[0], place)
        if match is None:
            self._refuse(value, allowed, place)
        return value

    def _refuse(self, value: Any, allowed: list[types.Type], place: str) -> None:
        text = f"expected {' or '.join(map(_describe, allowed))}, not {_as_toml(value)}"
        if isinstance(allowed[0], types.LiteralType) and isinstance(value, str):
            words = {str(each): each for each in allowed[0].values}
            if guess := closest(re.sub(r"^(c|gnu)\+\+", "", value), words):
                text += f"; did you mean {_as_toml(words[guess])}?"
        self.problems.append(Problem(place, text))

    def _lone_item(self, value: Any, expected: types.VarTupleType, place: str) -> Any:
        if not any(_fits(value, each) for each in alternatives(expected.item_type)):
            self._refuse(value, [expected], place)
        elif isinstance(value, str) and re.search(r"[\s,;]", value):
            # One path with a space in it, or several items? Only its author knows.
            text = f'expected a list, not {_as_toml(value)}; write ["one", "item", "each"]'
            self.problems.append(Problem(place, text))
        else:
            return [self.check(value, expected.item_type, f"{place}[0]")]
        return value

    def _table(self, value: dict[str, Any], expected: types.StructType, place: str) -> Any:
        fields = {field.encode_name: field for field in expected.fields}
        checked, guessed = {}, set()
        for key, item in value.items():
            if key in fields:
                checked[key] = self.check(item, fields[key].type, f"{place}.{key}")
                continue
            hint = self._home_of(key, expected) or f"the keys here are {', '.join(fields)}"
            if guess := closest(key, fields):
                guessed.add(guess)
                hint = f"did you mean {guess}?"
            self.problems.append(Problem(f"{place}.{key}", f"unknown key; {hint}"))
        for key, field in fields.items():
            if field.required and key not in value and key not in guessed:
                self.problems.append(Problem(place, f"{key} is missing"))
        return checked

    @staticmethod
    def _home_of(key: str, table: types.StructType) -> str | None:
        for field in table.fields:
            inner = alternatives(field.type)[0]
            if isinstance(inner, types.VarTupleType):
                inner = alternatives(inner.item_type)[0]
            if isinstance(inner, types.StructType) and closest(
                key, (each.encode_name for each in inner.fields)
            ):
                return f"it belongs in the {field.encode_name} table"
        return None
