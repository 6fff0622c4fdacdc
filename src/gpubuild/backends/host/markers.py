"""Line markers in preprocessed text: `# 12 "path" 1 3`."""

from __future__ import annotations

import os
import re

# Stands for a line break inside a raw string. No byte that is read as Latin-1 can be this.
FOLDED_NEWLINE = "\u0100"

_MARKED_PATH = re.compile(r'(\n# [0-9]+ ")([^"\\\n]*(?:\\.[^"\\\n]*)*)(?=")')
_ESCAPE = re.compile(rb"\\([0-7]{3}|.)")
_RAW_OPENING = re.compile(r"""R"[^ ()\\\n]{0,16}\(""")
# Every token that can hold a quote or end in R, as in `f(1'000, '"', "R", u8R"x(raw)x")`.
_TOKEN = re.compile(
    r"""
      (?:u8|[uUL])?R"(?P<delimiter>[^ ()\\\n]{0,16})\( .*? \)(?P=delimiter)" \w*
    | "(?:[^"\\\n]|\\.)*" \w*
    | '(?:[^'\\\n]|\\.)*' \w*
    | [0-9](?:[\w.]|'\w)*
    | [\w$]+
    """,
    re.S | re.X,
)


def read_text(path: str) -> str:
    """Latin-1 carries any bytes through unchanged."""
    with open(path, encoding="latin-1", newline="") as file:
        return file.read()


def write_text(path: str, text: str) -> None:
    with open(path, "w", encoding="latin-1", newline="") as file:
        file.write(text)


def fold_raw_strings(text: str) -> str:
    """Put each raw string on one line, so that none of its lines passes for a directive."""
    parts, done = [], 0
    for opening in _RAW_OPENING.finditer(text):
        if opening.start() < done:
            continue
        # It may itself stand in a literal, and only reading its line from the start can tell.
        line_start = max(text.rfind("\n", 0, opening.start()) + 1, done)
        token = next(t for t in _TOKEN.finditer(text, line_start) if t.end() > opening.start())
        parts += [text[done : token.start()], token[0].replace("\n", FOLDED_NEWLINE)]
        done = token.end()
    return "".join([*parts, text[done:]])


def unfold_raw_strings(text: str) -> str:
    return text.replace(FOLDED_NEWLINE, "\n")


def unquote(spelled: str) -> str:
    """The path that a marker spells between its quotes."""

    def character(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if len(match[1]) == 3 else match[1].replace(b"n", b"\n")

    return os.fsdecode(_ESCAPE.sub(character, spelled.encode("latin-1")))


def quote(path: str) -> str:
    escaped = re.sub(rb'(["\\])', rb"\\\1", os.fsencode(path)).replace(b"\n", rb"\n")
    return escaped.decode("latin-1")


def relocate(text: str, labels: dict[str, str]) -> str:
    """Replace each folder by its label. The folder "" stands before every relative path."""
    folders = sorted(labels, key=len, reverse=True)

    def moved(spelled: str) -> str:
        path = unquote(spelled)
        for folder in folders:
            if path.startswith(folder + "/") if folder else not path.startswith(("/", "<")):
                return quote(f"{labels[folder]}/{path[len(folder) :].lstrip('/')}")
        return spelled

    parts = _MARKED_PATH.split("\n" + fold_raw_strings(text))
    renamed = {spelled: moved(spelled) for spelled in set(parts[2::3])}
    parts[2::3] = [renamed[spelled] for spelled in parts[2::3]]
    return unfold_raw_strings("".join(parts)[1:])


def main(path: str, *pairs: str) -> None:
    write_text(path, relocate(read_text(path), dict(zip(pairs[::2], pairs[1::2], strict=True))))
