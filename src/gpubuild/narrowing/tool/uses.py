"""Guesses what a piece of torch's code uses, for `reachability` and for nothing else.

The answer is a set of *facts*. A fact is a string made of one of the prefixes below and a name,
such as "calls at::zeros". Types are not known here, so `x.size()` counts as a call of every method
named `size`. Too many facts keep bodies that could have been emptied, and too few cost a second
compile. Neither changes the program.
"""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpubuild.backends.host.lexing import IDENTIFIER, words
from gpubuild.narrowing.tool.declarations import (
    ALIAS,
    CLASS,
    FUNCTION,
    OPERATOR,
    UNNAMED_NAMESPACE,
    USING_DECLARATION,
    USING_DIRECTIVE,
    Declaration,
)
from gpubuild.narrowing.tool.index import DeclarationIndex

# These three are followed by a name with its innermost namespace, such as `at::Tensor`.
NAMES = "names "  # This fact is also recorded without the namespace.
CONSTRUCTS = "may make an object of "  # The code names the class, and not only to point to it.
CALLS = "calls "
# These three are followed by a name with no namespace.
NAMES_MEMBER = "names the member "
CALLS_METHOD = "calls the method "  # `f` of any class, `f(...)` if with arguments, or `C::f`
EMITS_VTABLE = "may hold the virtual table of "

# One use of a name, with the tokens on each side that hint at what kind of use it is.
# A qualifier with template arguments is not read: `C<T>::f` is `f` with `>::` before it.
_USE = re.compile(
    r"""
    (?:
        ( \. | -> | >::                 # before: x.f, p->f, C<T>::f,
        | [(,=]\s?&                     #   an address such as (&C::f,
        | (?<=_ptr)<                    #   or shared_ptr<C>
        ) \s* (?:template\s+|const\s+)?
    )?
    \b ( (?:\w+::(?:template\s+)?)* )   # qualifier: at::native::
    ( [A-Za-z_]\w* )                    # name
    ( \(\) | \s?\(                      # after: f(), f(x),
    | \s?\* | (?<!_ptr)<                #   C*, f<T>,
    |                                   #   or none of these
    )
    """,
    re.VERBOSE,
)
_MEMBER_ACCESS = (".", "->", ">::")
# The name of each parameter in a list: `self` and `dim` in `const Tensor& self, int dim = 0`.
PARAMETER_NAME = re.compile(
    r"""
    (?: (?<=[\w>&*]\ ) | (?<=[&*]) )    # a type ends before it,
    (?<!const\ )                        # unless that is only the `const` of `const Tensor`
    \w+
    (?= \s* (?:[,=]|$) )
    """,
    re.VERBOSE,
)
# A list of template arguments, such as `<A<B<int>>>`, to three levels. Of a deeper list only the
# inner three levels match.
_TEMPLATE_ARGUMENTS = re.compile(
    r"""
    < (?: [^<>]
        | < (?: [^<>]
              | < [^<>]* >
            )* >
      )* >
    """,
    re.VERBOSE,
)
# `using namespace at::native;`, of which this takes `native`.
_USING_NAMESPACE = re.compile(r"using namespace [\w:]*?(\w+);")
_GLOBAL_NAMESPACE = ""
# Argument-dependent lookup (ADL) searches the namespaces of a call's argument types. Those types
# are not known here, so these are the namespaces that it usually comes to.
_ADL_NAMESPACES = ("at", "c10")
_PYBIND11_ADL_NAMESPACES = ("detail",)
# The standard library and the language call these on any type, in code that is not read here.
_IMPLICITLY_CALLED_FUNCTIONS = {"begin", "end", "swap", "get"}
_IMPLICITLY_CALLED_METHODS = _IMPLICITLY_CALLED_FUNCTIONS | {
    *("cbegin", "cend", "rbegin", "rend", "size", "data", "empty", "push_back", "insert"),
    *("lock", "unlock", "try_lock", "allocate", "deallocate", "construct", "destroy"),
}

# The four groups of `_USE`: before, qualifier, name and after.
_Use = tuple[str, str, str, str]


class _Surroundings(NamedTuple):
    """What is known of the declaration in which a use stands."""

    namespaces: tuple[str, ...]  # where an unqualified name is looked up, outermost first
    class_name: str  # the class that the declaration is a member of, if any
    local_names: set[str]  # parameters and aliases, which hide the namespaces' names
    existing_objects: set[str]  # the classes of objects that it is given and does not construct


def innermost_namespace(declaration: Declaration) -> str:
    """Return the name of the innermost namespace around it that has a name."""
    return next(filter(None, reversed(declaration.namespace)), _GLOBAL_NAMESPACE)


def scoped_name(declaration: Declaration) -> str:
    """Return its name as facts spell it: `native::add` for `at::native::add`."""
    return f"{innermost_namespace(declaration)}::{declaration.name}"


class UseFinder:
    """Turns code into facts."""

    def __init__(self, index: DeclarationIndex) -> None:
        self._index = index
        # For a namespace or a namespace alias, the other namespaces that a lookup in it searches.
        self._also_searched: dict[str, set[str]] = defaultdict(set)
        for each in index.declarations:
            if each.kind == USING_DIRECTIVE:
                target = IDENTIFIER.findall(each.head)[-1]
                self._also_searched[innermost_namespace(each)].add(target)
            elif each.kind == ALIAS and "namespace" in each.head:
                target = IDENTIFIER.findall(each.rest)[-1]
                self._also_searched[each.name].add(target)
        self._namespaces = (index.namespaces | self._also_searched.keys()) - {UNNAMED_NAMESPACE}
        self._with_bases: dict[str, set[str]] = {}
        # The uses that have given their facts already, by the namespaces and class around them.
        self._seen: dict[tuple[tuple[str, ...], str], set[_Use]] = defaultdict(set)
        self._lookup = functools.cache(self._lookup_uncached)
        self._searched_from = functools.cache(self._searched_from_uncached)
        self.local_type_names = functools.cache(self._local_type_names_uncached)

    def facts_of_user_code(self, user_words: set[str]) -> Iterator[str]:
        """The user's code is not parsed, so each of its words may be used in every way."""
        for name in user_words | _IMPLICITLY_CALLED_METHODS:
            yield CALLS_METHOD + name
            yield f"{CALLS_METHOD}{name}(...)"
        yield from (NAMES_MEMBER + name for name in user_words)
        by_adl = self._searched_from(_ADL_NAMESPACES)
        for name in _IMPLICITLY_CALLED_FUNCTIONS:
            yield from self._lookup(name, by_adl, constructs=False, calls=True)
        named_namespaces = user_words & self._namespaces
        searched = self._searched_from((_GLOBAL_NAMESPACE, *_ADL_NAMESPACES, *named_namespaces))
        for name in user_words & self._index.by_name.keys():
            if facts := self._lookup(name, searched, constructs=True, calls=True):
                yield from facts
                # The user may derive a class from it.
                yield from (EMITS_VTABLE + each for each in self.with_bases(name))

    def facts_of_declaration(self, declaration: Declaration) -> Iterator[str]:
        """Yield what one of torch's declarations uses. A class's members are not part of it."""
        code = declaration.head
        if declaration.kind == FUNCTION:
            code = code.replace(f"{declaration.name}(", "(", 1)  # To declare it is not to call it.
        if declaration.kind != CLASS:
            code += declaration.body
        class_name = declaration.parent.name if declaration.parent else declaration.owner
        parameters = set(PARAMETER_NAME.findall(declaration.parameters))
        # `*this` and an operator's operands exist already, though the body may construct more.
        operands = words(declaration.parameters) if declaration.kind == OPERATOR else set()
        around = _Surroundings(
            namespaces=(_GLOBAL_NAMESPACE, *declaration.namespace, *_USING_NAMESPACE.findall(code)),
            class_name=class_name,
            local_names=self.local_type_names(declaration) | parameters,
            existing_objects={
                name for name in (*operands, class_name) if not _may_construct(declaration, name)
            },
        )
        template_parameters = declaration.template_parameters or ()
        for before, qualifier, name, after in self._new_uses(code, around):
            is_unqualified = not (qualifier or before in _MEMBER_ACCESS)
            if is_unqualified and name in parameters:
                # The first `index` in `index(index)` is a member, though a parameter has its name.
                yield NAMES_MEMBER + name
            elif is_unqualified and name in template_parameters:
                continue
            elif is_unqualified and not (before or after or name in self._index.by_name):
                yield NAMES_MEMBER + name  # No namespace has this name, so it needs no lookup.
            else:
                yield from self._facts_of_use(before, qualifier, name, after, around)

    def _new_uses(self, code: str, around: _Surroundings) -> set[_Use]:
        """Return the uses in the code, less the many that were seen in the same scope before."""
        seen = self._seen[around.namespaces, around.class_name]
        new_uses: set[_Use] = set(_USE.findall(code)) - seen
        # These names may give other facts in the next declaration, so they never count as seen.
        special = around.local_names | around.existing_objects
        for use in new_uses:
            _, _, name, _ = use
            if name not in special:
                seen.add(use)
        return new_uses

    def _facts_of_use(
        self, before: str, qualifier: str, name: str, after: str, around: _Surroundings
    ) -> Iterator[str]:
        outer_scope, scope = _last_two_scopes(qualifier)
        is_member_access = before in _MEMBER_ACCESS
        # A qualified name, or one whose address is taken, may be a function that is called later.
        is_call = after.endswith(("(", ")", "<")) or bool(scope) or before.endswith("&")
        yield NAMES_MEMBER + name

        if scope and scope not in self._namespaces:  # It is a class, as in `Tensor::make`.
            yield from self._facts_of_method_call(name, scope, after)
            yield NAMES_MEMBER + scope
            if scope not in around.local_names:
                searched = self._searched_from((outer_scope,) if outer_scope else around.namespaces)
                yield from self._lookup(scope, searched, constructs=False, calls=False)
            return
        if is_call and not scope:
            if is_member_access:
                yield from self._facts_of_method_call(name, "", after)
            elif around.class_name:
                yield from self._facts_of_method_call(name, around.class_name, after)

        may_be_return_type = before == "->" and (scope or name[0].isupper())
        if is_member_access and not may_be_return_type:
            return
        if not scope and name in around.local_names:
            return

        # The name may belong to a namespace.
        namespaces = around.namespaces
        is_in_pybind11 = len(namespaces) > 1 and namespaces[1] == "pybind11"
        if scope:
            namespaces = (scope,)
        elif is_call:
            namespaces += _PYBIND11_ADL_NAMESPACES if is_in_pybind11 else _ADL_NAMESPACES
        is_pointee = before == "<" or after.endswith("*")
        yield from self._lookup(
            name,
            self._searched_from(namespaces),
            constructs=not is_pointee and name not in around.existing_objects,
            # pybind11 passes functions by their bare names. In torch such a name is a variable.
            calls=is_call or is_in_pybind11,
        )

    def facts_naming_classes(self, types: str, declaration: Declaration) -> list[str]:
        """Return the facts which say that code names each of the classes in these types."""
        facts = []
        visible = self._searched_from((_GLOBAL_NAMESPACE, *declaration.namespace))
        for name in words(types) - self._namespaces - self.local_type_names(declaration):
            found = [each for each in self._index.by_name.get(name, ()) if not each.owner]
            visible_classes = [
                each
                for each in found
                if each.kind == CLASS and innermost_namespace(each) in visible
            ]
            if len(visible_classes) == 1 and f"::{name}" not in types:
                facts.append(NAMES + scoped_name(visible_classes[0]))
            elif name in self._index.class_names:
                facts.append(NAMES + name)
            elif len(found) == 1:  # It may be an alias of a class.
                facts += [NAMES + each for each in self.with_bases(name) & self._index.class_names]
        return facts

    def _lookup_uncached(
        self, name: str, searched: frozenset[str], *, constructs: bool, calls: bool
    ) -> set[str]:
        """Return the facts about whatever has this name in the searched namespaces."""
        facts = set()
        for each in self._index.by_name.get(name, ()):
            namespace = innermost_namespace(each)
            if namespace not in searched or each.owner:
                continue
            if calls and each.kind in (FUNCTION, USING_DECLARATION):
                facts.add(f"{CALLS}{namespace}::{name}")
            if each.kind != FUNCTION:
                facts |= {NAMES + name, f"{NAMES}{namespace}::{name}"}
                if constructs:
                    facts.add(f"{CONSTRUCTS}{namespace}::{name}")
        return facts

    def _facts_of_method_call(self, name: str, class_name: str, after: str) -> Iterator[str]:
        """If `class_name` is not one of torch's classes, the method may be that of any class."""
        if class_name in self._index.class_names:
            yield from (f"{CALLS_METHOD}{each}::{name}" for each in self.with_bases(class_name))
        else:
            yield CALLS_METHOD + name
            if after != "()":
                yield f"{CALLS_METHOD}{name}(...)"

    def _searched_from_uncached(self, namespaces: tuple[str, ...]) -> frozenset[str]:
        """Return these namespaces, and all that using-directives and aliases lead to from them."""
        found, pending = set(), list(namespaces)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._also_searched.get(name, ())
        return frozenset(found)

    def _local_type_names_uncached(self, declaration: Declaration) -> set[str]:
        """Return the template parameters and member aliases that are in scope in a declaration.

        They hide any class of the same name, as the alias `Device::Type` hides `c10::Type`.
        """
        names = set(declaration.template_parameters or ())
        if declaration.kind == CLASS:
            names.update(each.name for each in declaration.members if each.kind == ALIAS)
        if declaration.parent:
            names |= self.local_type_names(declaration.parent)
        return names

    def with_bases(self, name: str) -> set[str]:
        """Return the name, and the names in its base classes or, for an alias, in its target."""
        if name not in self._with_bases:
            # The set is stored before it is filled, so that a cycle of names comes to an end.
            found = self._with_bases[name] = {name}
            for each in self._index.by_name.get(name, ()):
                if each.kind in (CLASS, ALIAS):
                    bases = words(_TEMPLATE_ARGUMENTS.sub("", each.rest)) - self._namespaces
                    for base in bases - (each.template_parameters or set()):
                        found |= self.with_bases(base)
        return self._with_bases[name]


def _last_two_scopes(qualifier: str) -> tuple[str, str]:
    """Return `b` and `C` for `a::b::C::`. A scope that the qualifier lacks is empty."""
    scopes = qualifier.replace("template ", "").rpartition("::")[0]
    outer_scopes, _, scope = scopes.rpartition("::")
    return outer_scopes.rpartition("::")[2], scope


def _may_construct(function: Declaration, class_name: str) -> bool:
    """Whether the function returns the class by value, or names it in its body."""
    is_returned = class_name in function.specifiers and f"{class_name}& " not in function.head
    return is_returned or class_name in function.body
