"""Splits masked C++ into the statements of a namespace or of a class.

A statement ends at a semicolon, or at the closing brace of a function or a namespace. This module
only finds those ends, mostly by matching brackets. `declarations` then reads each statement.
The *head* of a statement is its text before the braces.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpubuild.backends.host.lexing import ParseError, after_group, without_attributes

_BRACE_OR_SEMICOLON = re.compile(r"[{};]")
# Any number of labels, as in `public: private :`.
_ACCESS_LABELS = re.compile(r"(?:\s*(?:public|private|protected)\s*:)*")
_ONLY_ACCESS_LABELS = re.compile(rf"{_ACCESS_LABELS.pattern}\s*")
# The head of braces that hold more declarations.
_BLOCK_HEAD = re.compile(
    r"""
    \s*(?:
        (?:inline\s+)? namespace\b [^=]*        # inline namespace v2
      | extern\s*                               # extern "C", with its literal masked
    )$
    """,
    re.VERBOSE,
)
# No statement begins like this, so after a closing brace it shows that the same one goes on.
_CONTINUATION = re.compile(
    r"""
    \s*(?:
        [-;,{(.<>)&|+*/?=]          # S() : a{1}, b{2} {}
      | catch\b                     # void f() try {} catch (...) {}
    )
    """,
    re.VERBOSE,
)
_TYPE_KEYWORD = re.compile(r"\b(?:class|struct|union|enum)\b")
# The end of a head whose braces are a requires-expression, as in `concept C = requires(T t)`.
# Its parameters may not hold braces.
_REQUIRES_EXPRESSION = re.compile(
    r"""
    (?: \brequires | && | \|\| | = ) \s*        # what an expression can follow
    requires \s*
    (?: \([^{}]*\) )? \s*$                      # its parameters
    """,
    re.VERBOSE,
)


class Statement(NamedTuple):
    """The positions of one statement in the code."""

    start: int  # the white space before a statement belongs to it
    body_start: int  # where its last pair of braces opens; if it has none, its semicolon
    end: int
    block: list[Statement] | None = None  # the statements inside a namespace or an `extern "C"`


def statements(code: str, start: int, end: int) -> list[Statement]:
    """Split a file or the body of a class. Access labels belong to no statement."""
    found = list(_until_closing_brace(code, start, end))
    last_end = found[-1].end if found else start
    if not _ONLY_ACCESS_LABELS.fullmatch(code, last_end, end):
        raise ParseError
    return found


def _until_closing_brace(code: str, start: int, end: int) -> Iterator[Statement]:
    """Yield statements until the brace that closes the enclosing block, or until `end`."""
    position = start
    body_start: int | None = None
    while stop := _BRACE_OR_SEMICOLON.search(code, position, end):
        if position == start and (labels := _ACCESS_LABELS.match(code, start, end)):
            start = labels.end()
        position = stop.end()
        if stop[0] == "}":
            return
        if stop[0] == ";":
            yield Statement(start, stop.start() if body_start is None else body_start, position)
        elif body_start is None and _BLOCK_HEAD.match(code, start, stop.start()):
            block = list(_until_closing_brace(code, position, end))
            position = _after_closing_brace(code, block[-1].end if block else position, end)
            yield Statement(start, stop.start(), position, block)
        else:
            head = code[start : stop.start()]
            position = after_group(code, stop.start())
            if head.count("(") > head.count(")"):
                continue  # These braces are inside parentheses, as in `f(S s = {})`.
            body_start = stop.start()
            if _CONTINUATION.match(code, position, end) or not _is_function_head(head):
                continue
            yield Statement(start, body_start, position)
        start, body_start = position, None


def _after_closing_brace(code: str, position: int, end: int) -> int:
    """Return the position after the `}` that has to come next."""
    closing = code.find("}", position, end)
    if closing < 0 or code[position:closing].strip():
        raise ParseError
    return closing + 1


def _is_function_head(head: str) -> bool:
    """Whether the braces after this head are a function's body, which needs no semicolon."""
    head = without_attributes(head)
    if "requires" in head and _REQUIRES_EXPRESSION.search(head):
        return False
    # A keyword after the last parenthesis means a type, as in `template <int N = f()> struct S`.
    return "(" in head and not _TYPE_KEYWORD.search(head, head.rfind(")"))
