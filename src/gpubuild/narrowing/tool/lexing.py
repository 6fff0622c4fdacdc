"""The words and brackets of preprocessed C++."""

from __future__ import annotations

import re

IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
LINE_MARKER = re.compile(r'\n# [0-9]+ "[^"\\\n]*(?:\\.[^"\\\n]*)*"[ 1-4]*(?=\n|\Z)')

# A directive, or a literal such as `R"x(})x"`, `"a\"}"` or `'}'`. Raw strings are on one line.
_NOT_CODE = re.compile(
    r"""
      \n\ *\#.*
    | "(?: (?<=R")([^ ()\\\n]{0,16})\( .*? \)\1" | [^"\\\n]*(?:\\.[^"\\\n]*)*" )
    | '(?:[^'\\\n]|\\.\w*)'
    """,
    re.X,
)
# Most declarations have this attribute, and it says nothing that matters here.
_EXPORTED = '__attribute__((__visibility__("default")))'
_SEPARATORS = re.sub(rb"\W", b" ", bytes(range(256)))
_BRACKETS = {"{": re.compile(r"[{}]"), "(": re.compile(r"[()]"), "[": re.compile(r"[][]")}
_ATTRIBUTE = re.compile(r"\b(?:__attribute__|alignas|__declspec|__asm__|asm)\s*\(|\[(?=\[)")
_ANGLE = re.compile(r"[({\[]|<<|<=| >= |->|[<>]")
_LIST_TOKEN = re.compile(r"[,({\[]|(?<!<)<(?![<= ])")


class Unreadable(Exception):
    """The code is not of a form that the narrower knows."""


def words(text: str) -> set[str]:
    """Every run of letters, digits and underscores, in literals and pragmas too."""
    return set(text.encode("ascii", "replace").translate(_SEPARATORS).decode().split())


def written_words(text: str) -> set[str]:
    """The words that somebody wrote, which the paths in line markers are not."""
    return words(LINE_MARKER.sub("", text))


def masked(text: str) -> str:
    """The text with spaces for its directives and literals, so that positions hold."""
    text = text.replace(_EXPORTED, " " * len(_EXPORTED))
    return _NOT_CODE.sub(lambda match: " " * (match.end() - match.start()), text)


def after_group(code: str, opening: int) -> int:
    """The position after the bracket that closes the one at `opening`."""
    bracket, depth = code[opening], 0
    if bracket == "<":
        return _after_angles(code, opening)
    for match in _BRACKETS[bracket].finditer(code, opening):
        depth += 1 if match[0] == bracket else -1
        if depth == 0:
            return match.end()
    raise Unreadable


def _after_angles(code: str, opening: int) -> int:
    depth, position = 1, opening + 1
    while token := _ANGLE.search(code, position):
        position = token.end()
        if token[0] in _BRACKETS:
            position = after_group(code, token.start())
        elif token[0] == "<":
            # Formatters put spaces around a comparison, as in `enable_if_t<N < 3>`.
            depth += code[position - 2 : position + 1] != " < "
        elif token[0] == ">":
            depth -= 1
            if depth == 0:
                return position
    raise Unreadable


def without_attributes(code: str) -> str:
    if not ("__" in code or "[[" in code or "alignas" in code or "asm" in code):
        return code
    parts, position = [], 0
    while attribute := _ATTRIBUTE.search(code, position):
        parts.append(code[position : attribute.start()])
        position = after_group(code, attribute.end() - 1)
    return " ".join([*parts, code[position:]]) if parts else code


def split_at_commas(code: str) -> list[str]:
    """The items of a list. Commas in brackets of any kind, `<>` too, separate nothing."""
    if "," not in code:
        return [code.strip()] if code.strip() else []
    items, start, position = [], 0, 0
    while token := _LIST_TOKEN.search(code, position):
        position = token.end()
        if token[0] == ",":
            items.append(code[start : token.start()].strip())
            start = position
        else:
            position = after_group(code, token.start())
    return [*items, code[start:].strip()]
