"""Finds the classes without which no code can use an operator or a template specialisation.

The compiler finds these two by matching types, so code uses them without spelling a name of
theirs. `rule` leaves one out only if a class that it requires has been left out, which is rule 4 in
docs/narrowing.md. When in doubt a class is not required, because that keeps the declaration.
"""

from __future__ import annotations

import functools
import re
from typing import NamedTuple

from gpubuild.backends.host.lexing import (
    IDENTIFIER,
    ParseError,
    after_group,
    split_at_commas,
    words,
)
from gpubuild.narrowing.tool.declarations import (
    CLASS,
    CONSTRUCTOR,
    OPERATOR,
    UNKNOWN,
    USING_DECLARATION,
    Declaration,
)
from gpubuild.narrowing.tool.index import DeclarationIndex

# A parameter such as `const ::c10::List<T>& values` is read in three parts: this pattern, then
# any template arguments, and then `_AFTER_TYPE`.
_TYPE_NAME = re.compile(
    r"""
    \s* (?P<const>const\s+)? (?:struct\s+)? (?:::)?
    (?P<qualifier> (?:\w+\s*::\s*)* )       # c10::
    (?P<name>\w+) \s*                       # List
    """,
    re.VERBOSE,
)
# This fails on anything more, such as `::type`, an array bound or a default argument.
_AFTER_TYPE = re.compile(
    r"""
    \s* (?P<const>const\b)?
    \s* (?P<indirection>[&*]*)              # &
    \s* \w* \s*$                            # values
    """,
    re.VERBOSE,
)
# The start of `const C&`, `C const&` or `C&&`, with no qualifier or template arguments.
_REFERENCE = re.compile(r"(?:const\s+)?(?P<name>\w+)\s*(?:const\s*)?&")


class _ClassType(NamedTuple):
    """A class of torch's, as a parameter or a template argument spells it."""

    name: str
    template_arguments: list[str]
    is_const: bool
    indirection: str  # such as `&` or `*`


def required_classes(declaration: Declaration, index: DeclarationIndex) -> set[str]:
    """Return the classes that its template arguments and, for an operator, its operands require."""
    try:
        required: set[str] = set()
        for arguments in declaration.template_arguments:
            required |= _required_by_arguments(split_at_commas(arguments), declaration, index)
        if declaration.kind == OPERATOR and not declaration.owner:
            required |= operand_classes(declaration.parameters, declaration, index)
        return required
    except ParseError:
        return set()


def operand_classes(parameters: str, function: Declaration, index: DeclarationIndex) -> set[str]:
    """Return the classes of which a caller must have an object, since nothing converts to them."""
    try:
        required: set[str] = set()
        for parameter in split_at_commas(parameters):
            required |= _required_by_operand(parameter, function, index)
        return required
    except ParseError:
        return set()


def _read_class_type(
    text: str, declaration: Declaration, index: DeclarationIndex
) -> _ClassType | None:
    """Return None unless the text certainly names one of torch's classes."""
    start = _TYPE_NAME.match(text)
    if start is None:
        return None
    template_parameters = declaration.template_parameters or set()
    # A member of a class or of a template parameter could be an alias of any type.
    for scope in IDENTIFIER.findall(start["qualifier"]):
        if scope not in index.namespaces or scope in template_parameters or index.classes(scope):
            return None
    name = start["name"]
    if name in template_parameters or not index.classes(name):
        return None
    end, arguments = start.end(), []
    if text.startswith("<", end):
        end = after_group(text, end)
        arguments = split_at_commas(text[start.end() + 1 : end - 1])
    after = _AFTER_TYPE.match(text, end)
    if after is None:
        return None
    is_const = bool(start["const"] or after["const"])
    return _ClassType(name, arguments, is_const, after["indirection"])


def _required_by_arguments(
    arguments: list[str], declaration: Declaration, index: DeclarationIndex
) -> set[str]:
    """Template arguments match with no conversion, so every class among them is required."""
    required = set()
    for argument in arguments:
        if found := _read_class_type(argument, declaration, index):
            required.add(found.name)
            required |= _required_by_arguments(found.template_arguments, declaration, index)
    return required


def _required_by_operand(
    parameter: str, declaration: Declaration, index: DeclarationIndex
) -> set[str]:
    found = _read_class_type(parameter, declaration, index)
    if found is None or "*" in found.indirection:  # `nullptr` converts to any pointer.
        return set()
    template_parameters = declaration.template_parameters or set()
    is_deduced = not template_parameters.isdisjoint(found.template_arguments)
    takes_no_temporary = found.indirection == "&" and not found.is_const
    allows_conversion = not (is_deduced or takes_no_temporary)
    if allows_conversion and any(map(has_converting_constructor, index.classes(found.name))):
        return set()
    return {found.name, *_required_by_arguments(found.template_arguments, declaration, index)}


@functools.cache
def has_converting_constructor(definition: Declaration) -> bool:
    """Whether a value of another type could turn into this class with no cast. In doubt, yes."""
    if definition.kind != CLASS:
        return False
    for member in definition.members:
        if member.kind == UNKNOWN and definition.name in words(member.head):
            return True  # It could be a constructor.
        if may_inherit_constructors(member):
            return True
        is_implicit = member.kind == CONSTRUCTOR and "explicit" not in member.specifiers
        if is_implicit and _takes_one_other_type(member, definition.name):
            return True
    return False


def _takes_one_other_type(constructor: Declaration, class_name: str) -> bool:
    """Whether it can be called with one argument, and is not a copy or move constructor."""
    parameters = split_at_commas(constructor.parameters)
    if not parameters:
        return False
    first, *others = parameters
    if not all("=" in each or "..." in each for each in others):
        return False
    reference = _REFERENCE.match(first)
    return not (reference and reference["name"] == class_name)


def may_inherit_constructors(member: Declaration) -> bool:
    """Whether the member could be a using-declaration like `using Base::Base;`.

    With an alias before the `::` the two names can differ, so any capitalised name counts too.
    """
    if member.kind != USING_DECLARATION:
        return False
    return member.head.count(member.name) > 1 or member.name[0].isupper()
