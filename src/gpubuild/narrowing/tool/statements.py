"""Splits masked C++ into statements. It matches brackets and knows little else."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpubuild.narrowing.tool.lexing import Unreadable, after_group, without_attributes

_STOP = re.compile(r"[{};]")
_ACCESS = re.compile(r"(?:\s*(?:public|private|protected)\s*:)*")
_LABELS_ONLY = re.compile(r"(?:\s*(?:public|private|protected)\s*:)*\s*")
# The head of a block of declarations: `inline namespace v2`, or a masked `extern "C"`.
_BLOCK = re.compile(r"\s*(?:(?:inline\s+)?namespace\b[^=]*|extern\s*)$")
# What shows that a statement goes on after a closing brace, since none begins like this.
_CONTINUATION = re.compile(r"\s*(?:[-;,{(.<>)&|+*/?=]|catch\b)")
# After the last parenthesis of a head, it leads to the braces of a type: `union U {...} u;`.
_TYPE_KEYWORD = re.compile(r"\b(?:class|struct|union|enum)\b")
_REQUIRES_EXPRESSION = re.compile(r"(?:\brequires|&&|\|\||=)\s*requires\s*(?:\([^{}]*\))?\s*$")


class Statement(NamedTuple):
    """A stretch of code, with the blanks before it.

    `braces` is where its last group of braces opens, as the body of a function or a class does,
    or else its end. A block is a namespace or an `extern "C"`, with the statements in it.
    """

    start: int
    braces: int
    end: int
    block: list[Statement] | None = None


def statements(code: str, start: int, end: int) -> list[Statement]:
    """The statements of a file or of the body of a class. Access labels belong to none."""
    found = list(_until_closing_brace(code, start, end))
    if not _LABELS_ONLY.fullmatch(code, found[-1].end if found else start, end):
        raise Unreadable
    return found


def _until_closing_brace(code: str, start: int, end: int) -> Iterator[Statement]:
    position, braces = start, -1
    while stop := _STOP.search(code, position, end):
        if position == start and (labels := _ACCESS.match(code, start, end)):
            start = labels.end()
        position = stop.end()
        if stop[0] == "}":
            return
        if stop[0] == ";":
            yield Statement(start, position - 1 if braces < 0 else braces, position)
        elif braces < 0 and _BLOCK.match(code, start, stop.start()):
            block = list(_until_closing_brace(code, position, end))
            position = _after_closing_brace(code, block[-1].end if block else position, end)
            yield Statement(start, stop.start(), position, block)
        else:
            head, position = code[start : stop.start()], after_group(code, stop.start())
            if head.count("(") > head.count(")"):
                continue  # a default argument, or a lambda that is an argument
            braces = stop.start()
            if _CONTINUATION.match(code, position, end) or not _is_function_head(head):
                continue
            yield Statement(start, braces, position)
        start, braces = position, -1


def _after_closing_brace(code: str, position: int, end: int) -> int:
    closing = code.find("}", position, end)
    if closing < 0 or code[position:closing].strip():
        raise Unreadable
    return closing + 1


def _is_function_head(head: str) -> bool:
    head = without_attributes(head)
    if "requires" in head and _REQUIRES_EXPRESSION.search(head):
        return False
    return "(" in head and not _TYPE_KEYWORD.search(head, head.rfind(")"))
