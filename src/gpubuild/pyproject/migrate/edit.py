"""Sets keys in the text of a pyproject.toml, and leaves its comments and layout as they are."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import reduce

import tomli

from gpubuild.errors import UsageError
from gpubuild.pyproject.migrate.changes import Changes
from gpubuild.pyproject.migrate.flags import Keys
from gpubuild.pyproject.migrate.render import key_lines, table_lines


def _statements(text: str) -> Iterator[str]:
    """Each header, comment, blank line and key with its value, which may take several lines."""
    statement = ""
    for line in re.findall(r".*\n", text):
        statement += line
        try:
            tomli.loads(statement)
        except tomli.TOMLDecodeError:
            continue
        yield statement
        statement = ""


def _with_keys(text: str, name: str, keys: Keys) -> str:
    statements = list(_statements(text))
    headers = [index for index, each in enumerate(statements) if each.lstrip().startswith("[")]
    wanted = tomli.loads(f"[{name}]")
    start = next((index for index in headers if tomli.loads(statements[index]) == wanted), None)
    if start is None:
        return text + "".join(f"{line}\n" for line in table_lines(name, keys))
    end = next((index for index in headers if index > start), len(statements))
    waiting, last = dict(keys), start
    for index in range(start + 1, end):
        for key in tomli.loads(statements[index]):
            last = index
            if key in waiting:
                statements[index] = "".join(f"{x}\n" for x in key_lines({key: waiting.pop(key)}))
    statements[last] += "".join(f"{line}\n" for line in key_lines(waiting))
    return "".join(statements)


def with_changes(text: str, changes: Changes) -> str:
    """`text` with the keys set. Raises unless the result says exactly what is meant."""
    expected = tomli.loads(text)
    text += "\n" if text and not text.endswith("\n") else ""
    try:
        for name, keys in changes.items():
            table = reduce(lambda table, key: table.setdefault(key, {}), name.split("."), expected)
            table.update(keys)
            text = _with_keys(text, name, keys)
        if tomli.loads(text) == expected:
            return text
    except tomli.TOMLDecodeError:
        pass
    raise UsageError(
        "pyproject.toml has a table in inline or dotted form, which --write cannot add to",
        "run `gpubuild migrate >> pyproject.toml`, and make the edits that its comments list",
    )
