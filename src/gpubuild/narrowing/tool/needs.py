"""The classes without which no code can use an operator or a specialisation."""

from __future__ import annotations

import functools
import re

from gpubuild.narrowing.tool.declarations import (
    CLASS,
    CONSTRUCTOR,
    OPERATOR,
    UNKNOWN,
    USING,
    Declaration,
)
from gpubuild.narrowing.tool.index import Index
from gpubuild.narrowing.tool.lexing import (
    IDENTIFIER,
    Unreadable,
    after_group,
    split_at_commas,
    words,
)

# A type that begins with a class: `const ::c10::List<T>& values`.
_LEADING_NAME = re.compile(r"\s*(const\s+)?(?:struct\s+)?(?:::)?((?:\w+\s*::\s*)*)(\w+)\s*")
_REFERENCE = re.compile(r"(?:const\s+)?(\w+)\s*(?:const\s*)?&")
_DECORATION = re.compile(r"\s*(const\b)?\s*([&*]*)\s*\w*\s*$")


class _Type:
    """A class of torch's, as a parameter or a template argument spells it."""

    def __init__(self, name: str, arguments: list[str], is_const: bool, decoration: str) -> None:
        self.name = name
        self.arguments = arguments
        self.is_const = is_const
        self.decoration = decoration  # such as `&` or `*`


def needed_classes(declaration: Declaration, index: Index) -> set[str]:
    """When in doubt a class is not needed, which keeps the declaration."""
    try:
        needed = set[str]()
        for arguments in declaration.arguments:
            needed |= _in_arguments(split_at_commas(arguments), declaration, index)
        if declaration.kind == OPERATOR and not declaration.owner:
            needed |= operand_classes(declaration.parameters, declaration, index)
        return needed
    except Unreadable:
        return set()


def operand_classes(parameters: str, function: Declaration, index: Index) -> set[str]:
    """The classes of which a caller must have an object, since nothing converts to them."""
    try:
        listed = split_at_commas(parameters)
        return set().union(*(_in_operand(each, function, index) for each in listed))
    except Unreadable:
        return set()


def _read_type(text: str, declaration: Declaration, index: Index) -> _Type | None:
    leading = _LEADING_NAME.match(text)
    if leading is None:
        return None
    is_const, qualifier, name = leading.groups()
    hidden = declaration.template_parameters or set()
    # A member of a class or of a template parameter could be an alias of any type.
    for scope in IDENTIFIER.findall(qualifier):
        if scope not in index.namespaces or scope in hidden or index.classes(scope):
            return None
    if name in hidden or not index.classes(name):
        return None
    end, arguments = leading.end(), []
    if text.startswith("<", end):
        end = after_group(text, end)
        arguments = split_at_commas(text[leading.end() + 1 : end - 1])
    after = _DECORATION.match(text, end)
    return _Type(name, arguments, bool(is_const or after[1]), after[2]) if after else None


def _in_arguments(arguments: list[str], declaration: Declaration, index: Index) -> set[str]:
    """Template arguments match exactly, with no conversion."""
    needed = set()
    for argument in arguments:
        if found := _read_type(argument, declaration, index):
            needed |= {found.name, *_in_arguments(found.arguments, declaration, index)}
    return needed


def _in_operand(parameter: str, declaration: Declaration, index: Index) -> set[str]:
    found = _read_type(parameter, declaration, index)
    if found is None or "*" in found.decoration:  # `nullptr` converts to any pointer
        return set()
    is_deduced = not (declaration.template_parameters or set()).isdisjoint(found.arguments)
    takes_no_temporary = found.decoration == "&" and not found.is_const
    if (
        is_deduced
        or takes_no_temporary
        or not any(map(converts_implicitly, index.classes(found.name)))
    ):
        return {found.name, *_in_arguments(found.arguments, declaration, index)}
    return set()


@functools.cache
def converts_implicitly(definition: Declaration) -> bool:
    """Whether a value of another type could turn into this class with no cast."""
    for member in definition.members if definition.kind == CLASS else ():
        if member.kind == UNKNOWN and definition.name in words(member.head):
            return True
        if inherits_constructors(member):
            return True
        if member.kind == CONSTRUCTOR and "explicit" not in member.specifiers:
            parameters = split_at_commas(member.parameters)
            takes_one = parameters and all("=" in each or "..." in each for each in parameters[1:])
            reference = _REFERENCE.match(parameters[0]) if takes_one else None
            if takes_one and not (reference and reference[1] == definition.name):
                return True
    return False


def inherits_constructors(member: Declaration) -> bool:
    """`using Base::Base;` does. So may any name with a capital, if `Base` is an alias."""
    return member.kind == USING and (member.head.count(member.name) > 1 or member.name[0].isupper())
