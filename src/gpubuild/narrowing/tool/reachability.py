"""Guesses which of torch's functions a source calls, directly or not.

`rule` empties the bodies of the others. Only speed depends on the guess: an emptied body calls the
trap, so a wrong guess is noticed and the source is compiled again with every body.

The guess is made from *facts*, such as "calls at::zeros", which `uses` finds in code. A
*condition* is a list of facts, and holds once all of them are known. Each declaration has some
conditions, and is reached once any one of them holds. Its own code then supplies more facts.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from gpubuild.narrowing.tool.declarations import (
    CLASS,
    CONSTRUCTOR,
    ENUM,
    FORWARD,
    FUNCTION,
    OPERATOR,
    UNKNOWN,
    USING_DECLARATION,
    USING_DIRECTIVE,
    VARIABLE,
    Declaration,
)
from gpubuild.narrowing.tool.index import DeclarationIndex
from gpubuild.narrowing.tool.required_classes import may_inherit_constructors, operand_classes
from gpubuild.narrowing.tool.uses import (
    CALLS,
    CALLS_METHOD,
    CONSTRUCTS,
    EMITS_VTABLE,
    NAMES,
    NAMES_MEMBER,
    PARAMETER_NAME,
    UseFinder,
    innermost_namespace,
    scoped_name,
)

_Condition = Sequence[str]
_ALWAYS: _Condition = ()

# These four are searched for in what follows a function's parameters.
_PURE_VIRTUAL = re.compile(r"=\s*0\s*$")
_DEFAULTED_OR_DELETED = re.compile(r"=\s*(?:default|delete)\s*$")
_DELETED = re.compile(r"=\s*delete\s*$")
_OVERRIDES = re.compile(r"\b(?:override|final)\b")
# Parameters such as `int a, int b`. A list with any default or `...` does not match.
_ONLY_REQUIRED_PARAMETERS = re.compile(
    r"""
    \s* (?!void\s*$) \w         # there is at least one
    [^=.]* $
    """,
    re.VERBOSE,
)
_TEMPLATE_NAME = re.compile(r"(\w+)<")
# The class that a smart pointer points to, if it has no template arguments of its own.
_POINTEE = re.compile(
    r"""
    _ptr< (?:const\ )? (?:\w+::)*       # intrusive_ptr<const c10::
    (\w+) >                             # TensorImpl>
    """,
    re.VERBOSE,
)


class Reachability:
    """Is given the declarations that stay, and says which of them the source reaches."""

    def __init__(self, index: DeclarationIndex, user_words: set[str]) -> None:
        self._index = index
        self._uses = UseFinder(index)
        self._facts: set[str] = set()
        self._waiting_for_fact: dict[str, list[tuple[Declaration, _Condition]]] = defaultdict(list)
        self._worklist: list[Declaration] = []
        self._reached: set[Declaration] = set()
        self._learn(self._uses.facts_of_user_code(user_words))

    def add(self, declaration: Declaration, is_always_emitted: bool) -> None:
        """Start to watch a declaration. One that is always emitted needs no caller."""
        conditions = [_ALWAYS] if is_always_emitted else self._conditions(declaration)
        for condition in conditions:
            self._wait(declaration, condition)

    def newly_reached(self) -> list[Declaration]:
        """Follow the facts as far as they lead, and return what was not reached before."""
        reached = []
        while self._worklist:
            declaration = self._worklist.pop()
            if declaration.kind == CLASS:
                self._follow_vtable(declaration)
            if declaration in self._reached:
                continue
            argument_facts = self._argument_facts(declaration)
            if missing := [fact for fact in argument_facts if fact not in self._facts]:
                self._wait(declaration, missing)
            else:
                self._reached.add(declaration)
                reached.append(declaration)
                self._learn(self._uses.facts_of_declaration(declaration))
        return reached

    def _wait(self, declaration: Declaration, condition: _Condition) -> None:
        """Put the declaration on the worklist, or let it wait for the first fact that it lacks."""
        for fact in condition:
            if fact not in self._facts:
                self._waiting_for_fact[fact].append((declaration, condition))
                return
        self._worklist.append(declaration)

    def _learn(self, facts: Iterable[str]) -> None:
        new_facts = set(facts) - self._facts
        self._facts |= new_facts
        for fact in new_facts:
            for declaration, condition in self._waiting_for_fact.pop(fact, ()):
                self._wait(declaration, condition)

    def _follow_vtable(self, definition: Declaration) -> None:
        """Constructing an object emits its virtual table, unless torch's libraries hold that."""
        constructed = _construction_fact(definition)
        if constructed not in self._facts:
            self._wait(definition, [constructed])
        elif not any(map(_is_key_function, definition.members)):
            self._learn(EMITS_VTABLE + each for each in self._uses.with_bases(definition.name))

    def _conditions(self, declaration: Declaration) -> list[_Condition]:
        """Return the conditions of which any one reaches it. With none, it is never reached."""
        kind, parent, owner = declaration.kind, declaration.parent, declaration.owner
        if kind in (FORWARD, ENUM, USING_DIRECTIVE) or _DELETED.search(declaration.rest):
            return []

        # These facts are part of every condition. They say that code names the classes around
        # the declaration, and the classes for which it is specialised.
        common = []
        outermost = declaration
        while outermost.parent:
            outermost = outermost.parent
            if outermost.parent:
                common.append(NAMES_MEMBER + outermost.name)
        if outermost.template_arguments:
            types = " ".join(map(_before_enable_if, outermost.template_arguments))
            specialised_for = self._uses.facts_naming_classes(types, outermost)
            if specialised_for and not self._specialises_torch_template(outermost):
                # Code that is not read here uses the members of `std::hash<Device>`.
                return [specialised_for]
            common += specialised_for

        if parent:
            common.append(_naming_fact(outermost))
            own = self._conditions_in_class(declaration, parent)
        elif not owner or owner in self._index.namespaces or kind == CLASS:
            own = self._conditions_in_namespace(declaration)
        elif its_class := self._class_of_out_of_line_member(declaration):
            common.append(_naming_fact(its_class))
            own = self._conditions_in_class(declaration, its_class)
        else:
            own = [[NAMES_MEMBER + owner]]  # Its class is nested, and so is not in the index.
        return [[*common, *condition] for condition in own]

    def _conditions_in_namespace(self, declaration: Declaration) -> list[_Condition]:
        kind = declaration.kind
        if kind == OPERATOR:
            types = PARAMETER_NAME.sub("", declaration.parameters)
            return [self._uses.facts_naming_classes(types, declaration)]
        if kind == FUNCTION:
            scope = declaration.owner or innermost_namespace(declaration)
            return [[f"{CALLS}{scope}::{declaration.name}"]]
        if kind == USING_DECLARATION:
            name = scoped_name(declaration)
            return [[CALLS + name], [CONSTRUCTS + name]]
        return [[_naming_fact(declaration)]]

    def _conditions_in_class(self, member: Declaration, parent: Declaration) -> list[_Condition]:
        kind = member.kind
        if kind == FUNCTION:
            return [[fact] for fact in self._facts_that_call(member, parent)]
        constructed = _construction_fact(parent)
        # Code can destroy an object that it did not construct. But a class with virtual functions
        # is taken to be destroyed through its virtual table, which comes with its construction.
        if_destroyed = [constructed] if _virtual_functions(parent) else _ALWAYS
        if kind == CONSTRUCTOR:
            is_destructor = "~" in member.head
            return [if_destroyed] if is_destructor else [[constructed]]
        if_named = [NAMES_MEMBER + member.name]
        if kind == VARIABLE and "static" not in member.specifiers:
            # A data member is destroyed with its object, unless torch's libraries do that.
            return [if_named] if _has_external_destructor(parent) else [if_named, if_destroyed]
        if kind == OPERATOR:
            is_abstract = constructed.startswith(EMITS_VTABLE)
            return [[constructed]] if is_abstract and "operator()" in member.head else [_ALWAYS]
        return [_ALWAYS] if kind in (UNKNOWN, USING_DECLARATION) else [if_named]

    def _facts_that_call(self, method: Declaration, parent: Declaration) -> list[str]:
        """Return the facts of which any one means that the method may be called."""
        name = method.name
        if "friend" in method.specifiers:
            return [NAMES_MEMBER + name]
        # Default arguments, `static` and `virtual` are written only inside the class.
        if method.parent:
            in_class = [method]
        else:
            in_class = [member for member in parent.members if member.name == name]
        needs_arguments = in_class and all(
            _ONLY_REQUIRED_PARAMETERS.match(each.parameters) for each in in_class
        )
        call = f"{name}(...)" if needs_arguments else name
        facts = [CALLS_METHOD + call, f"{CALLS_METHOD}{parent.name}::{name}"]
        if any("static" in each.specifiers for each in in_class):
            facts.append(NAMES_MEMBER + name)  # Its bare name is enough to take its address.
        if method.has_body and any(map(_is_marked_virtual, in_class)):
            facts.append(EMITS_VTABLE + parent.name)
        return facts

    def _class_of_out_of_line_member(self, member: Declaration) -> Declaration | None:
        """Return the definition of `C` for `void C::f() {}`, if it is in the index."""
        depth = len(member.namespace)
        for each in self._index.by_name.get(member.owner, ()):
            if each.kind == CLASS and each.namespace[:depth] == member.namespace:
                return each
        return None

    def _argument_facts(self, function: Declaration) -> list[str]:
        """Return the facts that must hold for a caller to have arguments for this function.

        This tells overloads apart. A caller must have named each class that nothing converts to,
        and each class that a smart pointer points to.
        """
        if not function.parameters or _is_marked_virtual(function):
            return []
        required = function.parameters
        if "=" in required:  # Drop the first parameter that has a default, and those after it.
            before_default = required.partition("=")[0]
            required = before_default.rpartition(",")[0]
        required = _before_enable_if(required)
        classes = operand_classes(required, function, self._index)
        classes |= self._index.class_names.intersection(_POINTEE.findall(required))
        classes.update(filter(self._lacks_generic_constructor, _TEMPLATE_NAME.findall(required)))
        if function.parent:  # Inside `IValue`, `Tag` is its own nested type and not `at::Tag`.
            classes -= {each.name for each in function.parent.members if each.kind in (CLASS, ENUM)}
        return [NAMES + name for name in classes - self._uses.local_type_names(function)]

    def _lacks_generic_constructor(self, name: str) -> bool:
        """Whether the name is that of a class with no constructor that converts from any type."""
        classes = [each for each in self._index.by_name.get(name, ()) if each.kind == CLASS]
        members = (member for each in classes for member in each.members)
        return bool(classes) and not any(map(_may_convert_from_any_type, members))

    def _specialises_torch_template(self, specialisation: Declaration) -> bool:
        """Whether the primary template is in torch's headers, as that of `std::hash` is not."""
        same_name = self._index.by_name.get(specialisation.owner or specialisation.name, ())
        return any(not each.template_arguments for each in same_name)


def _naming_fact(declaration: Declaration) -> str:
    """Return the fact which says that code names this declaration from the index."""
    if declaration.owner:
        return NAMES_MEMBER + declaration.name
    return NAMES + scoped_name(declaration)


@functools.cache
def _construction_fact(definition: Declaration) -> str:
    """Return the fact which says that code may construct an object of this class."""
    if any(_PURE_VIRTUAL.search(each.rest) for each in _virtual_functions(definition)):
        return EMITS_VTABLE + definition.name  # An abstract class is constructed only as a base.
    if definition.parent or definition.owner:
        return NAMES_MEMBER + definition.name
    return CONSTRUCTS + scoped_name(definition)


def _before_enable_if(types: str) -> str:
    """Cut the text at `enable_if`, since a caller need not name the classes that it tests."""
    return types.partition("enable_if")[0]


def _is_marked_virtual(member: Declaration) -> bool:
    return "virtual" in member.specifiers or bool(_OVERRIDES.search(member.rest))


@functools.cache
def _virtual_functions(definition: Declaration) -> list[Declaration]:
    return [each for each in definition.members if each.is_function and _is_marked_virtual(each)]


def _is_declared_only(function: Declaration) -> bool:
    return not (function.has_body or _DEFAULTED_OR_DELETED.search(function.rest))


def _has_external_destructor(definition: Declaration) -> bool:
    return any("~" in each.head and _is_declared_only(each) for each in definition.members)


def _is_key_function(member: Declaration) -> bool:
    """Whether it is a virtual function that is defined outside its class.

    The C++ ABI calls the first of these the key function, and puts the class's virtual table into
    the object file that defines it. That file is part of torch's libraries.
    """
    if not (member.is_function and _is_marked_virtual(member)) or member.is_templated:
        return False
    return _is_declared_only(member) and not _PURE_VIRTUAL.search(member.rest)


def _may_convert_from_any_type(member: Declaration) -> bool:
    if member.kind == CONSTRUCTOR:
        return bool(member.template_parameters) and "explicit" not in member.specifiers
    return may_inherit_constructors(member)
