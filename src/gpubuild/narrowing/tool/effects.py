"""Finds the declarations that change the object file even if no code refers to them.

An example is a static object whose constructor registers something. `rule` keeps all of these,
which is rule 5 in docs/narrowing.md.
"""

from __future__ import annotations

import re

from gpubuild.backends.host.lexing import words
from gpubuild.narrowing.tool.declarations import (
    ALIAS,
    CLASS,
    CONSTRUCTOR,
    FUNCTION,
    OPERATOR,
    UNKNOWN,
    UNNAMED_NAMESPACE,
    VARIABLE,
    Declaration,
)
from gpubuild.narrowing.tool.index import DeclarationIndex

# An attribute that makes the compiler emit its subject, as in `__attribute__((__used__))`.
# It is found only if it is the first in its list.
_FORCES_EMISSION = re.compile(
    r"""
    \(\( \s*
    _* (?: constructor | destructor | used | retain | section | alias ) _* \b
    """,
    re.VERBOSE,
)
# What `__device__`, `__constant__` and `__managed__` expand to: `__attribute__((device))`.
_DEVICE_MEMORY = re.compile(r"\(\(\s*(?:device|constant|managed)\s*\)\)")
# A function with one of these specifiers need not be emitted unless it is used.
_EMITTED_ONLY_IF_USED = {"inline", "__inline", "__inline__", "static", "constexpr", "consteval"}
# `static_cast<int>`. A cast to a template's type is not matched, and so passes for a call.
_CAST = re.compile(r"\b(?:reinterpret|static|const)_cast\s*<[^<>]*>")
# Something in an initialiser that may run code. Each `_CAST` has been replaced by `__cast`.
_MAY_RUN_CODE = re.compile(
    r"""
    (?<!sizeof) (?<!__cast)
    (?: (?<=[\w>\])]) \s* [({]      # f(, f<T>(, T{, or a lambda: [] {
      | \bnew\b
    )
    """,
    re.VERBOSE,
)


def has_effect_if_unused(declaration: Declaration, index: DeclarationIndex) -> bool:
    """Whether leaving it out could change the program though nothing names it. In doubt, yes."""
    kind, head = declaration.kind, declaration.head
    if declaration.is_instantiation:
        return "extern" not in words(head)
    if declaration.is_templated:
        # The launch stubs register each instance that a kernel uses, which the host cannot see.
        return kind == VARIABLE and bool(_DEVICE_MEMORY.search(head))
    if kind == UNKNOWN or ("((" in head and _FORCES_EMISSION.search(head)):
        return True
    if kind == CLASS:
        return _class_has_effect(declaration, index)
    if kind == VARIABLE:
        return _variable_has_effect(declaration, index)
    if kind in (FUNCTION, OPERATOR, CONSTRUCTOR) and not declaration.parent:
        is_definition = declaration.has_body or "default" in declaration.rest
        return (
            is_definition
            and UNNAMED_NAMESPACE not in declaration.namespace
            and declaration.specifiers.isdisjoint(_EMITTED_ONLY_IF_USED)
        )
    return False


def is_emitted_unoptimised(declaration: Declaration) -> bool:
    """Whether gcc emits it at -O0 even if it is unused, as it does for what is only `static`."""
    specifiers = declaration.specifiers
    if declaration.parent or declaration.is_templated or specifiers & {"inline", "constexpr"}:
        return False
    if declaration.kind == VARIABLE:
        return "extern" not in specifiers
    return declaration.is_function and declaration.has_body


def _class_has_effect(definition: Declaration, index: DeclarationIndex) -> bool:
    """A class can have one through a `static inline` data member, or a member's attribute."""
    body = definition.body
    # Searching the text first saves parsing the members of most classes.
    if not (("inline" in body and "static" in body) or _FORCES_EMISSION.search(body)):
        return False
    return any(
        has_effect_if_unused(member, index)
        for member in definition.members
        if member.kind != UNKNOWN or "inline" in member.head
    )


def _variable_has_effect(variable: Declaration, index: DeclarationIndex) -> bool:
    specifiers = variable.specifiers
    if _DEVICE_MEMORY.search(variable.head):
        return True
    if specifiers & {"constexpr", "concept"} or (variable.parent and "inline" not in specifiers):
        return False
    if "extern" in specifiers:
        return variable.has_body or "=" in variable.rest  # An initialiser makes it a definition.
    before_initialiser = variable.head.partition("=")[0]
    is_constant = "const" in specifiers and "*" not in before_initialiser
    is_exported = not (is_constant or specifiers & {"static", "inline"})
    if is_exported or _MAY_RUN_CODE.search(_CAST.sub("__cast", variable.rest)):
        return True
    # The initialiser calls nothing, but the type may have a constructor. That is assumed of a
    # deduced type, of the standard library's types except `array`, and of torch's own.
    if "auto" in specifiers or ("std" in specifiers and "array" not in specifiers):
        return True
    type_names = specifiers - index.namespaces
    named = (each for word in words(variable.head) for each in index.by_name.get(word, ()))
    return any(each.kind in (CLASS, ALIAS) and each.name in type_names for each in named)
