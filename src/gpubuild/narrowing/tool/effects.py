"""Declarations that change the object file though no code refers to them."""

from __future__ import annotations

import re

from gpubuild.narrowing.tool.declarations import (
    ALIAS,
    CLASS,
    CONSTRUCTOR,
    FUNCTION,
    OPERATOR,
    UNKNOWN,
    VARIABLE,
    Declaration,
)
from gpubuild.narrowing.tool.index import Index
from gpubuild.narrowing.tool.lexing import words

_EMITTED_ANYWAY = re.compile(r"\(\(\s*_*(?:constructor|destructor|used|retain|section|alias)_*\b")
_DEVICE_DATA = re.compile(r"\(\(\s*(?:device|constant|managed)\s*\)\)")
_ONLY_IF_USED = {"inline", "__inline", "__inline__", "static", "constexpr", "consteval"}
# `f(`, `f<T>(`, `T{` or a lambda, but no cast.
_MAY_RUN_CODE = re.compile(r"(?<!sizeof)(?<!__cast)(?:(?<=[\w>\])])\s*[({]|\bnew\b)")
_CAST = re.compile(r"\b(?:reinterpret|static|const)_cast\s*<[^<>]*>")


def acts_by_being_there(declaration: Declaration, index: Index) -> bool:
    """True also where that cannot be ruled out."""
    kind, head = declaration.kind, declaration.head
    if declaration.is_instantiation:
        return "extern" not in words(head)
    if declaration.is_templated:
        return False
    if kind == UNKNOWN or ("((" in head and _EMITTED_ANYWAY.search(head)):
        return True
    if kind == CLASS:
        return _class_acts(declaration, index)
    if kind == VARIABLE:
        return _variable_acts(declaration, index)
    if kind in (FUNCTION, OPERATOR, CONSTRUCTOR) and not declaration.parent:
        is_definition = declaration.has_body or "default" in declaration.rest
        is_exported = "" not in declaration.namespace
        return is_definition and is_exported and declaration.specifiers.isdisjoint(_ONLY_IF_USED)
    return False


def is_emitted_unoptimised(declaration: Declaration) -> bool:
    """At -O0, gcc emits `static` functions and objects though nothing uses them."""
    specifiers = declaration.specifiers
    if declaration.parent or declaration.is_templated or specifiers & {"inline", "constexpr"}:
        return False
    if declaration.kind == VARIABLE:
        return "extern" not in specifiers
    return declaration.is_function and declaration.has_body


def _class_acts(definition: Declaration, index: Index) -> bool:
    """It can through a `static inline` data member, or a function with such an attribute."""
    body = definition.body
    if not (("inline" in body and "static" in body) or _EMITTED_ANYWAY.search(body)):
        return False
    suspects = (m for m in definition.members if m.kind != UNKNOWN or "inline" in m.head)
    return any(acts_by_being_there(each, index) for each in suspects)


def _variable_acts(variable: Declaration, index: Index) -> bool:
    specifiers = variable.specifiers
    if _DEVICE_DATA.search(variable.head):
        return True
    if specifiers & {"constexpr", "concept"} or (variable.parent and "inline" not in specifiers):
        return False
    if "extern" in specifiers:
        return variable.has_body or "=" in variable.rest
    is_constant = "const" in specifiers and "*" not in variable.head.partition("=")[0]
    is_exported = not (is_constant or specifiers & {"static", "inline"})
    if is_exported or _MAY_RUN_CODE.search(_CAST.sub("__cast", variable.rest)):
        return True
    # Numbers, C structures and arrays of them have no constructor.
    if "auto" in specifiers or ("std" in specifiers and "array" not in specifiers):
        return True
    named = (each for word in words(variable.head) for each in index.by_name.get(word, ()))
    return any(
        each.kind in (CLASS, ALIAS) and each.name in specifiers - index.namespaces for each in named
    )
