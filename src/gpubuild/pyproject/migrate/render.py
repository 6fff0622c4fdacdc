"""Writes the result of `gpubuild migrate` as TOML, to be appended to pyproject.toml.

People will read and edit it, so short lists stay on one line, and whatever could not be translated
is listed in comments. A general TOML writer would do neither.
"""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from gpubuild.pyproject.migrate.flags import Keys

_WIDTH = 100
_HEADING = '# In [build-system]: requires = ["gpubuild"], build-backend = "gpubuild.buildapi"'


def _toml_value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml_value, value))}]"
    if isinstance(value, dict):
        pairs = ", ".join(f"{key} = {_toml_value(item)}" for key, item in value.items())
        return "{" + pairs + "}"
    # TOML writes strings, numbers and booleans as JSON does, except that DEL needs an escape.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _key_lines(keys: Keys) -> Iterator[str]:
    """Yield a line for each key. A list that is too long for one gets a line for each item."""
    for key, value in keys.items():
        line = f"{key} = {_toml_value(value)}"
        if len(line) > _WIDTH and isinstance(value, list):
            yield from (f"{key} = [", *(f"    {_toml_value(item)}," for item in value), "]")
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


def render(tables: list[Keys], gaps: list[str]) -> str:
    """Return TOML with one table for each extension. `gaps` are what the tables cannot express."""
    # The blank line makes it safe to append to a file that lacks its last newline.
    lines = ["", _HEADING]
    for table in tables:
        sections = {key: value for key, value in table.items() if isinstance(value, dict) and value}
        plain_keys = {key: value for key, value in table.items() if key not in sections}
        lines += ["", "[[tool.gpubuild.extensions]]", *_key_lines(plain_keys)]
        for name, keys in sections.items():
            lines += ["", f"[tool.gpubuild.extensions.{name}]", *_key_lines(keys)]
    if gaps:
        lines += ["", "# Not expressed:", *(line for gap in gaps for line in _comment_lines(gap))]
    return "\n".join(lines)
