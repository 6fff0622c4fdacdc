"""Tables as TOML, laid out as people write it."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterator
from typing import Any

from gpubuild.pyproject.migrate.flags import Keys

_WIDTH = 100
_HEADING = '# In [build-system]: requires = ["gpubuild"], build-backend = "gpubuild.buildapi"'


def _value(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_value, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key} = {_value(item)}' for key, item in value.items())}}}"
    # TOML's strings are JSON's, except that DEL needs an escape.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _lines(keys: Keys) -> Iterator[str]:
    for key, value in keys.items():
        line = f"{key} = {_value(value)}"
        if len(line) > _WIDTH and isinstance(value, list):
            yield from (f"{key} = [", *(f"    {_value(item)}," for item in value), "]")
        else:
            yield line


def _comment(text: str) -> list[str]:
    printable = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
    return textwrap.wrap(
        printable,
        _WIDTH,
        initial_indent="# - ",
        subsequent_indent="#   ",
        break_long_words=False,
        break_on_hyphens=False,
    )


def render(tables: list[Keys], gaps: list[str]) -> str:
    # The blank line makes it safe to append to a file that lacks its last newline.
    lines = ["", _HEADING]
    for table in tables:
        sections = {key: value for key, value in table.items() if isinstance(value, dict) and value}
        own = {key: value for key, value in table.items() if key not in sections}
        lines += ["", "[[tool.gpubuild.extensions]]", *_lines(own)]
        for name, keys in sections.items():
            lines += ["", f"[tool.gpubuild.extensions.{name}]", *_lines(keys)]
    if gaps:
        lines += ["", "# Not expressed:", *(line for gap in gaps for line in _comment(gap))]
    return "\n".join(lines)
