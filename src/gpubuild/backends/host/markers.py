"""Reads and rewrites the line markers in preprocessed text.

A line marker, such as `# 12 "path" 1 3`, says which file and line the text after it came from.
`main` runs as a build step after the preprocessor. It replaces the folders in those paths, so that
the text, and with it the cache key, need not depend on where things are installed. The narrower
shares the other functions. This module may import only the standard library.
"""

from __future__ import annotations

import os
import re

# This stands for a line break inside a raw string. Text that was read as Latin-1 cannot hold it.
FOLDED_NEWLINE = "\u0100"

# The pattern of what stands between a marker's quotes, such as `dir/a \"b\".h`: ordinary
# characters, and then any number of escapes that are each followed by more ordinary characters.
QUOTED_PATH = r'[^"\\\n]*(?:\\.[^"\\\n]*)*'
# A marker in two groups, `# 12 "` and its path.
_MARKER_AND_PATH = re.compile(rf'(\n# [0-9]+ ")({QUOTED_PATH})(?=")')
# An escape in a path: `\303` or `\"`.
_ESCAPE = re.compile(rb"\\(?:(?P<octal>[0-7]{3})|(?P<character>.))")
# What looks like the start of a raw string: `R"delimiter(`.
_RAW_STRING_OPENING = re.compile(r"""R"[^ ()\\\n]{0,16}\(""")
# Every token that can hold a quote or end in R. A literal includes its suffix.
_TOKEN = re.compile(
    r"""
      (?:u8|[uUL])?R"(?P<delimiter>[^ ()\\\n]{0,16})\(      # u8R"x(raw)x"
          .*? \)(?P=delimiter)" \w*
    | "(?:[^"\\\n]|\\.)*" \w*                               # "R"
    | '(?:[^'\\\n]|\\.)*' \w*                               # '"'
    | [0-9](?:[\w.]|'\w)*                                   # 1'000
    | [\w$]+                                                # NOT_R
    """,
    re.VERBOSE | re.DOTALL,
)


def read_text(path: str) -> str:
    """Read a file as Latin-1, so that `write_text` gives back the same bytes in any encoding."""
    with open(path, encoding="latin-1", newline="") as file:
        return file.read()


def write_text(path: str, text: str) -> None:
    with open(path, "w", encoding="latin-1", newline="") as file:
        file.write(text)


def fold_raw_strings(text: str) -> str:
    """Put each raw string on one line, so that none of its lines passes for a directive."""
    parts, position = [], 0
    for opening in _RAW_STRING_OPENING.finditer(text):
        if opening.start() < position:
            continue  # It lies inside the token that was just handled.
        # It may stand inside another literal, and only reading its line from the start can tell.
        line_start = text.rfind("\n", 0, opening.start()) + 1
        tokens = _TOKEN.finditer(text, max(line_start, position))
        token = next(each for each in tokens if each.end() > opening.start())
        parts += [text[position : token.start()], token[0].replace("\n", FOLDED_NEWLINE)]
        position = token.end()
    return "".join([*parts, text[position:]])


def unfold_raw_strings(text: str) -> str:
    return text.replace(FOLDED_NEWLINE, "\n")


def unquote(spelled: str) -> str:
    """Return the path that a marker spells between its quotes."""

    def unescape(escape: re.Match[bytes]) -> bytes:
        if escape["octal"]:
            return bytes([int(escape["octal"], 8)])
        return b"\n" if escape["character"] == b"n" else escape["character"]

    return os.fsdecode(_ESCAPE.sub(unescape, spelled.encode("latin-1")))


def quote(path: str) -> str:
    """Return the path as a marker spells it between its quotes."""
    escaped = re.sub(rb'(["\\])', rb"\\\1", os.fsencode(path)).replace(b"\n", rb"\n")
    return escaped.decode("latin-1")


def relocate(text: str, labels: dict[str, str]) -> str:
    """Replace each folder in the markers' paths by its label. The longest folder that fits wins.

    The label of the folder "" is put before every relative path.
    """
    folders = sorted(labels, key=len, reverse=True)

    def relocated(spelled: str) -> str:
        path = unquote(spelled)
        for folder in folders:
            if _is_inside(path, folder):
                below_folder = path.removeprefix(folder).lstrip("/")
                return quote(f"{labels[folder]}/{below_folder}")
        return spelled

    # The added line break lets a marker on the first line match. Splitting gives some text, the
    # start of a marker and its path, over and over, so every third part is a path.
    parts = _MARKER_AND_PATH.split("\n" + fold_raw_strings(text))
    paths = slice(2, None, 3)
    new_paths = {spelled: relocated(spelled) for spelled in set(parts[paths])}
    parts[paths] = [new_paths[spelled] for spelled in parts[paths]]
    return unfold_raw_strings("".join(parts).removeprefix("\n"))


def _is_inside(path: str, folder: str) -> bool:
    if folder:
        return path.startswith(folder + "/")
    return not path.startswith(("/", "<"))  # `<built-in>` and `<command-line>` are not files.


def main(path: str, *pairs: str) -> None:
    """Relocate a file in place. `pairs` are a folder, its label, another folder, and so on."""
    folders, labels = pairs[::2], pairs[1::2]
    write_text(path, relocate(read_text(path), dict(zip(folders, labels, strict=True))))
