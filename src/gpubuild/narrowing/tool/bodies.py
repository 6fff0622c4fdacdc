"""Says which function bodies can be emptied, and how.

The compiler instantiates the templates that an inline function uses, even if nothing calls it.
Replacing the body by a call of the trap (see `trap`) saves that work. This module says where that
is possible, and `reachability` guesses where it is wanted.
"""

from __future__ import annotations

import re

from gpubuild.backends.host.lexing import words
from gpubuild.narrowing.tool.declarations import CONSTRUCTOR, Declaration

# With one of these words in its head, a function keeps its body. The compiler may read the body
# for a constant or a return type, or emit it unasked, and a function-try-block has several bodies.
_WORDS_THAT_KEEP_A_BODY = {"constexpr", "consteval", "auto", "try", "extern"}
# As in `__attribute__((device))`. It is found only if it is the first in its list.
_ATTRIBUTE_THAT_KEEPS_A_BODY = re.compile(
    r"""
    \(\( \s* _*
    (?: device                          # the body is compiled for the GPU
      | used | (?:con|de)structor       # the body is emitted even if nothing calls it
    ) _* \b
    """,
    re.VERBOSE,
)
# A match ends at the colon of `C(int a) noexcept : member(a)`.
_BEFORE_MEMBER_INITIALISERS = re.compile(
    r"""
    \) \s* (?:noexcept\s*)?
    (?= :(?!:) )                        # one colon, and not the start of `::`
    """,
    re.VERBOSE,
)
# A constructor with one of these in its head stays a definition: a destructor, one that is declared
# `inline`, one with an attribute that the tag could not precede, and one with a `?:` whose colon
# could be taken for the start of the member initialisers.
_PREVENTS_TAGGING = ("~", "inline", "[[", "?")


def has_host_only_body(function: Declaration) -> bool:
    """Whether it has a body that matters only once the compiler makes host code from it."""
    if not (function.is_function and function.has_body):
        return False
    head = function.head
    return (
        _WORDS_THAT_KEEP_A_BODY.isdisjoint(words(head))
        and not _ATTRIBUTE_THAT_KEEPS_A_BODY.search(head)
        and "((device))" not in function.body  # as in a device lambda
    )


def becomes_a_declaration(function: Declaration) -> bool:
    """Whether emptying this function removes its definition, and not only what is in its braces.

    Even an empty constructor instantiates the constructors and destructors of the class's members.
    So it is reduced to a declaration, and a tag puts the trap's name into its symbol.
    """
    return (
        function.kind == CONSTRUCTOR
        and function.parent is not None
        and function.template_parameters is None
        and not function.is_templated
        and not any(text in function.head for text in _PREVENTS_TAGGING)
    )


def start_of_emptied_text(function: Declaration) -> int:
    """Return the position from which the function's text is removed when it is emptied."""
    if becomes_a_declaration(function) and (
        before_colon := _BEFORE_MEMBER_INITIALISERS.search(function.head)
    ):
        return function.start + before_colon.end()
    return function.body_start
