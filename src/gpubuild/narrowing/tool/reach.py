"""A guess at the functions of torch's that a source calls, directly or not.

Only speed depends on it. The others get a trap for a body, so a wrong guess fails to compile.
Each declaration waits for some facts, and once it is reached its own code supplies more.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable

from gpubuild.narrowing.tool.declarations import (
    CLASS,
    CONSTRUCTOR,
    DIRECTIVE,
    ENUM,
    FORWARD,
    FUNCTION,
    OPERATOR,
    UNKNOWN,
    USING,
    VARIABLE,
    Declaration,
)
from gpubuild.narrowing.tool.index import Index
from gpubuild.narrowing.tool.needs import inherits_constructors, operand_classes
from gpubuild.narrowing.tool.uses import (
    CALL,
    MAKE,
    MEMBER,
    METHOD,
    NAME,
    PARAMETER_NAME,
    TABLE,
    Uses,
    innermost,
    scoped_name,
)

_PURE = re.compile(r"=\s*0\s*$")
_DEFINED_BY_COMPILER = re.compile(r"=\s*(?:default|delete)\s*$")
_DELETED = re.compile(r"=\s*delete\s*$")
_OVERRIDES = re.compile(r"\b(?:override|final)\b")
_NO_DEFAULTS = re.compile(r"\s*(?!void\s*$)\w[^=.]*$")
_CLASS_TEMPLATE = re.compile(r"(\w+)<")
_POINTEE = re.compile(r"_ptr<(?:const )?(?:\w+::)*(\w+)>")


class Reach:
    def __init__(self, index: Index, users_words: set[str]) -> None:
        self._index = index
        self._uses = Uses(index)
        self._facts: set[str] = set()
        self._waiting: dict[str, list[tuple[Declaration, list[str]]]] = defaultdict(list)
        self._ready: list[Declaration] = []
        self._reached: set[Declaration] = set()
        self._learn(self._uses.of_words(users_words))

    def add(self, declaration: Declaration, is_running: bool) -> None:
        """`is_running` says that it runs though nothing calls it."""
        for condition in [[]] if is_running else self._conditions(declaration):
            self._wait(declaration, condition)

    def newly_reached(self) -> list[Declaration]:
        reached = []
        while self._ready:
            declaration = self._ready.pop()
            if declaration.kind == CLASS:
                self._follow_class(declaration)
            if declaration in self._reached:
                continue
            lacking = [fact for fact in self._operands(declaration) if fact not in self._facts]
            if lacking:
                self._wait(declaration, lacking)
            else:
                self._reached.add(declaration)
                reached.append(declaration)
                self._follow(declaration)
        return reached

    def _follow(self, declaration: Declaration) -> None:
        self._learn(self._uses.of_declaration(declaration))

    def _follow_class(self, definition: Declaration) -> None:
        """To make an object is to make its virtual table, unless torch's libraries hold that."""
        if _is_made(definition) not in self._facts:
            self._wait(definition, [_is_made(definition)])
        elif not any(map(_is_key_function, definition.members)):
            self._learn(TABLE + each for each in self._uses.lineage(definition.name))

    def _conditions(self, declaration: Declaration) -> list[list[str]]:
        """It is reached once all the facts of one of these lists hold."""
        kind, parent = declaration.kind, declaration.parent
        if kind in (FORWARD, ENUM, DIRECTIVE) or _DELETED.search(declaration.rest):
            return []
        outermost, within = declaration, []
        while outermost.parent:
            outermost = outermost.parent
            within += [MEMBER + outermost.name] if outermost.parent else []
        if outermost.arguments:
            matched = " ".join(map(_without_traits, outermost.arguments))
            within += (arguments := self._uses.classes_in(matched, outermost))
            if arguments and not self._is_torchs_template(outermost):
                return [arguments]  # a library uses the members of `std::hash<Device>` unseen
        owner = declaration.owner
        if not parent and (not owner or owner in self._index.namespaces or kind == CLASS):
            return [[*within, *facts] for facts in self._in_namespace(declaration)]
        if parent:
            within.append(self._is_named(outermost))
        elif parent := self._definition_of(declaration):
            within.append(self._is_named(parent))
        else:
            return [[*within, MEMBER + owner]]  # of a nested class
        return [[*within, *facts] for facts in self._in_class(declaration, parent)]

    def _in_namespace(self, declaration: Declaration) -> list[list[str]]:
        kind = declaration.kind
        if kind == OPERATOR:
            types = PARAMETER_NAME.sub("", declaration.parameters)
            return [self._uses.classes_in(types, declaration)]
        if kind == FUNCTION:
            scope = declaration.owner or innermost(declaration)
            return [[f"{CALL}{scope}::{declaration.name}"]]
        if kind == USING:
            return [[role + scoped_name(declaration)] for role in (CALL, MAKE)]
        return [[self._is_named(declaration)]]

    def _in_class(self, member: Declaration, parent: Declaration) -> list[list[str]]:
        kind, name, virtuals, made = member.kind, member.name, _virtuals(parent), _is_made(parent)
        if kind == FUNCTION:
            return self._calls_of(member, parent)
        if kind == CONSTRUCTOR:
            return [[made]] if virtuals or "~" not in member.head else [[]]
        if kind == VARIABLE and "static" not in member.specifiers:
            # It is destroyed with its object, unless that is done by code inside torch's libraries.
            is_hidden = any("~" in each.head and _is_declared_only(each) for each in parent.members)
            return [[MEMBER + name], *([] if is_hidden else [[made]] if virtuals else [[]])]
        if kind == OPERATOR:
            return [[made]] if made.startswith(TABLE) and "operator()" in member.head else [[]]
        return [[]] if kind in (UNKNOWN, USING) else [[MEMBER + name]]

    def _calls_of(self, method: Declaration, parent: Declaration) -> list[list[str]]:
        name = method.name
        if "friend" in method.specifiers:
            return [[MEMBER + name]]
        # Default arguments and `virtual` stand in the class, and not on a definition outside it.
        declared = [method] if method.parent else [m for m in parent.members if m.name == name]
        takes_some = declared and all(_NO_DEFAULTS.match(each.parameters) for each in declared)
        facts = [f"{METHOD}{name}{'(...)' if takes_some else ''}", f"{METHOD}{parent.name}::{name}"]
        if any("static" in each.specifiers for each in declared):
            facts.append(MEMBER + name)  # its address may be taken
        if method.has_body and any(map(_says_virtual, declared)):
            facts.append(TABLE + parent.name)
        return [[fact] for fact in facts]

    @staticmethod
    def _is_named(declaration: Declaration) -> str:
        return MEMBER + declaration.name if declaration.owner else NAME + scoped_name(declaration)

    def _definition_of(self, member: Declaration) -> Declaration | None:
        """The class of a member that is defined outside it."""
        depth = len(member.namespace)
        found = self._index.by_name.get(member.owner, ())
        classes = (each for each in found if each.kind == CLASS)
        return next((each for each in classes if each.namespace[:depth] == member.namespace), None)

    def _operands(self, function: Declaration) -> list[str]:
        """A caller has named the classes that nothing else converts to, and those pointed to."""
        if not function.parameters or _says_virtual(function):
            return []
        required, has_default, _ = function.parameters.partition("=")
        required = _without_traits(required.rpartition(",")[0] if has_default else required)
        named = operand_classes(required, function, self._index)
        named |= self._index.class_names.intersection(_POINTEE.findall(required))
        named.update(filter(self._is_hard_to_make, _CLASS_TEMPLATE.findall(required)))
        if function.parent:  # inside `IValue`, `Tag` is its own and not `at::Tag`
            named -= {each.name for each in function.parent.members if each.kind in (CLASS, ENUM)}
        return [NAME + name for name in named - self._uses.hidden_names(function)]

    def _is_hard_to_make(self, name: str) -> bool:
        """Whether it is a class with no constructor that takes whatever it is given."""
        found = [each for each in self._index.by_name.get(name, ()) if each.kind == CLASS]
        members = (member for each in found for member in each.members)
        return bool(found) and not any(map(_takes_anything, members))

    def _is_torchs_template(self, specialisation: Declaration) -> bool:
        others = self._index.by_name.get(specialisation.owner or specialisation.name, ())
        return any(not each.arguments for each in others)

    def _wait(self, declaration: Declaration, condition: list[str]) -> None:
        for fact in condition:
            if fact not in self._facts:
                self._waiting[fact].append((declaration, condition))
                return
        self._ready.append(declaration)

    def _learn(self, facts: Iterable[str]) -> None:
        fresh = set(facts) - self._facts
        self._facts |= fresh
        for fact in fresh:
            for declaration, condition in self._waiting.pop(fact, ()):
                self._wait(declaration, condition)


def _without_traits(types: str) -> str:
    """What an `enable_if` tests is named by the declaration, and not by the code that uses it."""
    return types.partition("enable_if")[0]


def _says_virtual(member: Declaration) -> bool:
    return "virtual" in member.specifiers or bool(_OVERRIDES.search(member.rest))


@functools.cache
def _virtuals(definition: Declaration) -> list[Declaration]:
    return [each for each in definition.members if each.is_function and _says_virtual(each)]


@functools.cache
def _is_made(definition: Declaration) -> str:
    """The fact that says so."""
    if any(_PURE.search(each.rest) for each in _virtuals(definition)):
        return TABLE + definition.name  # an abstract class is made only as a base
    if definition.parent or definition.owner:
        return MEMBER + definition.name
    return MAKE + scoped_name(definition)


def _is_declared_only(function: Declaration) -> bool:
    return not (function.has_body or _DEFINED_BY_COMPILER.search(function.rest))


def _is_key_function(member: Declaration) -> bool:
    """The virtual table of a class is made where this function is defined, which is in torch."""
    is_virtual = member.is_function and _says_virtual(member) and not _PURE.search(member.rest)
    return is_virtual and _is_declared_only(member) and not member.is_templated


def _takes_anything(member: Declaration) -> bool:
    is_generic = member.kind == CONSTRUCTOR and member.template_parameters
    return bool(is_generic and "explicit" not in member.specifiers) or inherits_constructors(member)
