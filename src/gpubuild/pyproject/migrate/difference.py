"""What two forms of one extension's table have in common, and what only each of them has."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from gpubuild.pyproject.migrate.flags import Keys

# Flags whose value is the next word, even if that looks like a flag.
_PASSES_ON = re.compile(r"-X[a-z]+|-mllvm|--[a-z]+-options")


class Split(NamedTuple):
    common: Keys
    only_first: Keys
    only_second: Keys


def _groups(key: str, items: list[Any]) -> list[list[Any]]:
    """The items of a list, with each flag and its value as one."""
    groups: list[list[Any]] = []
    for item in items:
        previous = groups[-1] if groups and key.endswith("flags") else []
        awaits_value = len(previous) == 1 and previous[0].startswith("-")
        if awaits_value and (not item.startswith("-") or _PASSES_ON.fullmatch(previous[0])):
            previous.append(item)
        else:
            groups.append([item])
    return groups


def _split_lists(key: str, first: list[Any], second: list[Any]) -> tuple[list[Any], ...]:
    ones, others = _groups(key, first), _groups(key, second)
    return (
        [item for group in ones if group in others for item in group],
        [item for group in ones if group not in others for item in group],
        [item for group in others if group not in ones for item in group],
    )


def split(first: Keys, second: Keys) -> Split:
    """A section counts even if it is empty, since `cpu = {}` has a meaning."""
    parts = Split({}, {}, {})
    for key in first | second:
        one, other = first.get(key), second.get(key)
        values: tuple[Any, ...]
        if one == other:
            values = (one, None, None)
        elif isinstance(one, list) and isinstance(other, list):
            values = tuple(items or None for items in _split_lists(key, one, other))
        elif isinstance(one, dict) and isinstance(other, dict):
            inner = split(one, other)
            values = (inner.common, inner.only_first or None, inner.only_second or None)
        else:
            values = (None, one, other)
        for part, value in zip(parts, values, strict=True):
            if value is not None:
                part[key] = value
    return parts


def describe(keys: Keys) -> str:
    """The keys in a line of prose."""
    words = []
    for key, value in keys.items():
        if isinstance(value, dict):
            words.append(f"in {key}, {describe(value)}" if value else key)
        elif isinstance(value, list):
            words.append(f"{key} {' '.join(map(str, value))}")
        else:
            words.append(key if value is True else f"{key} {value}")
    return "; ".join(words)
