"""Which function bodies can be emptied."""

from __future__ import annotations

import re

from gpubuild.narrowing.tool.declarations import CONSTRUCTOR, Declaration
from gpubuild.narrowing.tool.lexing import words

# The compiler reads such a body for a type or a constant, or emits it unasked, or for the GPU.
_READ_BY_COMPILER = {"constexpr", "consteval", "auto", "try", "extern"}
_ATTRIBUTE = re.compile(r"\(\(\s*_*(?:device|used|(?:con|de)structor)_*\b")
# The colon in `C(int a) noexcept : member(a)`.
_INITIALISERS = re.compile(r"\)\s*(?:noexcept\s*)?(?=:(?!:))")


def is_only_host_code(function: Declaration) -> bool:
    """Whether it has a body that matters only once the compiler makes host code from it."""
    if not (function.is_function and function.has_body):
        return False
    head = function.head
    is_read = not _READ_BY_COMPILER.isdisjoint(words(head)) or _ATTRIBUTE.search(head)
    return not is_read and "((device))" not in function.body


def becomes_a_declaration(function: Declaration) -> bool:
    """Even an empty constructor instantiates those of its members, and their destructors.

    So it loses its definition, and a tag puts the trap's name into its symbol instead.
    """
    return (
        function.kind == CONSTRUCTOR
        and function.parent is not None
        and function.template_parameters is None
        and not function.is_templated
        and not any(word in function.head for word in ("~", "inline", "[[", "?"))
    )


def emptied_from(function: Declaration) -> int:
    """Where the text that is left out begins."""
    colon = _INITIALISERS.search(function.head) if becomes_a_declaration(function) else None
    return function.start + colon.end() if colon else function.braces
