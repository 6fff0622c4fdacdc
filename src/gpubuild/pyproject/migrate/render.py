"""Writes the result of `gpubuild migrate` as TOML.

People will read and edit it, so short lists stay on one line, and whatever could not be translated
is listed in comments. A general TOML writer would do neither.
"""

from __future__ import annotations

import json
import re
import textwrap
from collections.abc import Iterator
from typing import Any

from gpubuild.pyproject.migrate.flags import Keys

_WIDTH = 100
_INLINE_TABLES = ("license", "readme")
_FIRST_KEYS = ("name", "binding", "mode", "switch", "skip-switch")


def _toml_key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _toml_value(key)


def _toml_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    if isinstance(value, dict):
        pairs = ", ".join(f"{_toml_key(key)} = {_toml_value(item)}" for key, item in value.items())
        return "{" + pairs + "}"
    # TOML writes strings, numbers and booleans as JSON does, except that DEL needs an escape.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def key_lines(keys: Keys) -> Iterator[str]:
    """Yield a line for each key. A list that is too long for one gets a line for each item."""
    for key, value in keys.items():
        line = f"{_toml_key(key)} = {_toml_value(value)}"
        if len(line) > _WIDTH and isinstance(value, list):
            yield from (
                f"{_toml_key(key)} = [",
                *(f"    {_toml_value(item)}," for item in value),
                "]",
            )
        else:
            yield line


def _comment_lines(text: str) -> list[str]:
    """Return `text` as one wrapped bullet. Control characters, which TOML forbids, are escaped."""
    printable = "".join(char if char.isprintable() else ascii(char).strip("'") for char in text)
    return textwrap.wrap(
        printable,
        _WIDTH,
        initial_indent="# - ",
        subsequent_indent="#   ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def table_lines(name: str, keys: Keys, is_array: bool = False) -> list[str]:
    """A blank line, the header and the keys. A table among them follows with its own header."""
    tables = {
        key: value
        for key, value in keys.items()
        if isinstance(value, dict) and value and key not in _INLINE_TABLES
    }
    blocks = keys.get("when", ()) if is_array else ()
    plain = {k: v for k, v in keys.items() if k not in tables and not (blocks and k == "when")}
    header = f"[[{name}]]" if is_array else f"[{name}]"
    lines = ["", header, *key_lines(plain)] if plain or not tables else []
    for key, table in tables.items():
        lines += table_lines(f"{name}.{_toml_key(key)}", table)
    for block in blocks:
        lines += table_lines(f"{name}.when", block, is_array=True)
    return lines


def extension_lines(tables: list[Keys]) -> Iterator[str]:
    for table in tables:
        ordered = {key: table[key] for key in _FIRST_KEYS if key in table} | table
        yield from table_lines("tool.gpubuild.extensions", ordered, is_array=True)


def edit_lines(edits: dict[str, Keys]) -> Iterator[str]:
    """Comments with the keys to set in tables that the file has already."""
    for name, keys in edits.items():
        yield from ("", f"# Set these in [{name}]:")
        yield from (f"#   {line}" for line in key_lines(keys))


def gap_lines(gaps: list[str]) -> Iterator[str]:
    if gaps:
        yield from ("", "# Not expressed:")
        yield from (line for gap in gaps for line in _comment_lines(gap))
