"""Finds the words and matches the brackets of preprocessed C++.

There is no stream of tokens, which would be too slow in Python for megabytes of text. Instead
`masked` blanks out literals and directives, and after that a bracket or a semicolon can be found
by a plain search. The functions here that take `code` expect text that has been masked.
"""

from __future__ import annotations

import re

from gpubuild.backends.host.markers import QUOTED_PATH

IDENTIFIER = re.compile(r"[A-Za-z_]\w*")
# A whole line marker with the line break before it, as in `# 12 "dir/a.h" 2 3`.
LINE_MARKER = re.compile(rf'\n# [0-9]+ "{QUOTED_PATH}"[ 1-4]*(?=\n|\Z)')

# Raw strings must have been folded onto one line. A character literal is matched only if it holds
# one character or one escape, so that the digit separators of `1'000'000` are left alone.
_DIRECTIVE_OR_LITERAL = re.compile(
    r"""
      \n\ *\#.*                                     # #pragma once
    | "(?:
          (?<=R")([^ ()\\\n]{0,16})\( .*? \)\1"     # R"x(})x"
        | [^"\\\n]*(?:\\.[^"\\\n]*)*"               # "a\"}"
      )
    | '(?:[^'\\\n]|\\.\w*)'                         # '}' or '\x7d'
    """,
    re.VERBOSE,
)
# Most of torch's declarations have this attribute. It does not matter to the narrower, and
# masking it is quicker than parsing it each time.
_DEFAULT_VISIBILITY = '__attribute__((__visibility__("default")))'
# A table for `bytes.translate` that turns every byte that cannot be in a word into a space.
_NON_WORD_TO_SPACE = re.sub(rb"\W", b" ", bytes(range(256)))
# For each opening bracket, a pattern that finds both brackets of its pair.
_BRACKET_PAIRS = {"{": re.compile(r"[{}]"), "(": re.compile(r"[()]"), "[": re.compile(r"[][]")}
# The start of an attribute. A match ends with the bracket that encloses the attribute's content.
_ATTRIBUTE_OPENING = re.compile(
    r"""
      \b(?:__attribute__|alignas|__declspec|__asm__|asm)\s*\(       # alignas(8)
    | \[(?=\[)                                                      # [[nodiscard]]
    """,
    re.VERBOSE,
)
# What matters inside template arguments, such as `<A<B>, f(1 > 2), 1 << 4>`.
_TOKEN_IN_ANGLES = re.compile(
    r"""
      [({\[]                        # another kind of bracket, which is skipped as a group
    | << | <= | \ >=\  | ->         # operators that only look like angle brackets
    | [<>]
    """,
    re.VERBOSE,
)
# What matters in a list, such as `map<int, int> a, int b = 1 << 2`.
_TOKEN_IN_LIST = re.compile(
    r"""
      [,({\[]
    | (?<!<) < (?![<= ])            # an angle bracket, unlike `<<`, `<=` and the `<` of `a < b`
    """,
    re.VERBOSE,
)


class ParseError(Exception):
    """The code is not of a form that the text tools know."""


def words(text: str) -> set[str]:
    """Return every run of ASCII letters, digits and underscores, even in literals and pragmas."""
    spaced = text.encode("ascii", "replace").translate(_NON_WORD_TO_SPACE)
    return set(spaced.decode().split())


def written_words(text: str) -> set[str]:
    """Return the words of the text, except those of the paths in its line markers."""
    return words(LINE_MARKER.sub("", text))


def masked(text: str) -> str:
    """Replace directives and literals by spaces. Every other character keeps its position."""
    text = text.replace(_DEFAULT_VISIBILITY, " " * len(_DEFAULT_VISIBILITY))
    return _DIRECTIVE_OR_LITERAL.sub(lambda match: " " * (match.end() - match.start()), text)


def after_group(code: str, opening: int) -> int:
    """Return the position after the bracket that closes the one at `opening`, at any depth."""
    bracket, depth = code[opening], 0
    if bracket == "<":
        return _after_angles(code, opening)
    for match in _BRACKET_PAIRS[bracket].finditer(code, opening):
        depth += 1 if match[0] == bracket else -1
        if depth == 0:
            return match.end()
    raise ParseError


def _after_angles(code: str, opening: int) -> int:
    depth, position = 1, opening + 1
    while token := _TOKEN_IN_ANGLES.search(code, position):
        position = token.end()
        if token[0] in _BRACKET_PAIRS:
            position = after_group(code, token.start())
        elif token[0] == "<":
            # Only a compiler can tell a comparison from a bracket. This relies on formatters,
            # which put spaces around a comparison, as in `enable_if_t<N < 3>`.
            is_comparison = code.startswith(" < ", token.start() - 1)
            if not is_comparison:
                depth += 1
        elif token[0] == ">":
            depth -= 1
            if depth == 0:
                return position
    raise ParseError


def without_attributes(code: str) -> str:
    """Replace each attribute, `alignas(...)` and `asm(...)` by one space."""
    # Most code has none, and these tests are much quicker than the pattern.
    if not ("__" in code or "[[" in code or "alignas" in code or "asm" in code):
        return code
    parts, position = [], 0
    while attribute := _ATTRIBUTE_OPENING.search(code, position):
        parts.append(code[position : attribute.start()])
        position = after_group(code, attribute.end() - 1)
    return " ".join([*parts, code[position:]]) if parts else code


def split_at_commas(code: str) -> list[str]:
    """Return the items of a list. A comma inside brackets, even `<>`, does not end an item."""
    if "," not in code:
        return [code.strip()] if code.strip() else []
    items, start, position = [], 0, 0
    while token := _TOKEN_IN_LIST.search(code, position):
        position = token.end()
        if token[0] == ",":
            items.append(code[start : token.start()].strip())
            start = position
        else:
            position = after_group(code, token.start())
    return [*items, code[start:].strip()]
