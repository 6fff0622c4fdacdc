"""What a piece of torch's code seems to use. It feeds the guess in `reach`, and nothing else."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpubuild.narrowing.tool.declarations import (
    ALIAS,
    CLASS,
    DIRECTIVE,
    FUNCTION,
    OPERATOR,
    USING,
    Declaration,
)
from gpubuild.narrowing.tool.index import Index
from gpubuild.narrowing.tool.lexing import IDENTIFIER, words

# A fact is one of these roles and a name. The first three take it with its namespace, as `at::f`.
NAME = "names "  # also without, for a class
MAKE = "may make an object of "  # it names the class, and not just to point to it
CALL = "calls "
MEMBER = "names the member "
METHOD = "calls the method "  # `f` of any class, `f(...)` if with arguments, or `C::f`
TABLE = "may hold the virtual table of "

# A use of a name, as in `x.f(`, `C<T>::f<`, `(&C::f`, `shared_ptr<C>` or `f()`.
_USE = re.compile(
    r"""(?: (\.|->|>::|[(,=]\s?&|(?<=_ptr)<) \s*(?:template\s+|const\s+)? )?  # what leads to it
        \b((?:\w+::(?:template\s+)?)*) ([A-Za-z_]\w*)                         # qualifier and name
        (\(\)|\s?\(|\s?\*|(?<!_ptr)<|)""",
    re.X,
)
_ON_OBJECT = (".", "->", ">::")
# The last word of `const Tensor& self` or `int dim = 0`.
PARAMETER_NAME = re.compile(r"(?:(?<=[\w>&*] )|(?<=[&*]))(?<!const )\w+(?=\s*(?:[,=]|$))")
_ARGUMENTS = re.compile(r"<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>")
_USING_NAMESPACE = re.compile(r"using namespace [\w:]*?(\w+);")
# A call with no qualifier also looks where the types of its arguments are, which is mostly here.
_OF_ARGUMENTS = ("at", "c10")
_OF_PYBIND11_ARGUMENTS = ("detail",)
# The standard library and the language use these on any type.
_CALLED_UNSEEN = {"begin", "end", "swap", "get"}
_METHODS_CALLED_UNSEEN = _CALLED_UNSEEN | {
    *("cbegin", "cend", "rbegin", "rend", "size", "data", "empty", "push_back", "insert"),
    *("lock", "unlock", "try_lock", "allocate", "deallocate", "construct", "destroy"),
}


class _Place(NamedTuple):
    """Where a use stands."""

    namespaces: tuple[str, ...]
    owner: str  # the class, if any
    hidden: set[str]  # names that mean something of its own here
    given: set[str]  # classes that it uses and does not make


def innermost(declaration: Declaration) -> str:
    """The name of its namespace."""
    return next(filter(None, reversed(declaration.namespace)), "")


def scoped_name(declaration: Declaration) -> str:
    return f"{innermost(declaration)}::{declaration.name}"


class Uses:
    def __init__(self, index: Index) -> None:
        self._index = index
        # From a namespace, or an alias of one, to the namespaces whose names it also offers.
        self._leads_to: dict[str, set[str]] = defaultdict(set)
        for each in index.declarations:
            if each.kind == DIRECTIVE:
                self._leads_to[innermost(each)].add(IDENTIFIER.findall(each.head)[-1])
            elif each.kind == ALIAS and "namespace" in each.head:
                self._leads_to[each.name].add(IDENTIFIER.findall(each.rest)[-1])
        self._namespaces = (index.namespaces | self._leads_to.keys()) - {""}
        self._lineages: dict[str, set[str]] = {}
        self._seen: dict[tuple[tuple[str, ...], str], set[tuple[str, ...]]] = defaultdict(set)
        self._of_lookup = functools.cache(self._lookup)
        self._searched = functools.cache(self._search)
        self.hidden_names = functools.cache(self._hidden_names)

    def of_words(self, users_words: set[str]) -> Iterator[str]:
        """The user's code is not read, so each of its words may be used in every way."""
        for name in users_words | _METHODS_CALLED_UNSEEN:
            yield from (METHOD + name, f"{METHOD}{name}(...)")
        yield from (MEMBER + name for name in users_words)
        searched = self._searched(("", *_OF_ARGUMENTS, *(users_words & self._namespaces)))
        for name in _CALLED_UNSEEN:
            yield from self._of_lookup(name, self._searched(_OF_ARGUMENTS), False, True)
        for name in users_words & self._index.by_name.keys():
            found = self._of_lookup(name, searched, True, True)
            yield from found
            yield from (TABLE + each for each in self.lineage(name) if found)

    def of_declaration(self, declaration: Declaration) -> Iterator[str]:
        code = declaration.head
        if declaration.kind == FUNCTION:
            code = code.replace(f"{declaration.name}(", "(", 1)  # declaring it is no use of it
        if declaration.kind != CLASS:
            code += declaration.body
        owner = declaration.parent.name if declaration.parent else declaration.owner
        variables = set(PARAMETER_NAME.findall(declaration.parameters))
        # An object that is passed in is there already, unless the body makes another.
        passed = words(declaration.parameters) if declaration.kind == OPERATOR else set()
        place = _Place(
            ("", *declaration.namespace, *_USING_NAMESPACE.findall(code)),
            owner,
            self.hidden_names(declaration) | variables,
            {each for each in (*passed, owner) if not _is_made(each, declaration)},
        )
        # Most uses have been seen before, in a place like this.
        seen, special = self._seen[place.namespaces, owner], place.hidden | place.given
        found = set(_USE.findall(code)) - seen
        seen.update(use for use in found if use[2] not in special)
        for before, qualifier, name, after in found:
            is_bare = not (qualifier or before in _ON_OBJECT)
            if is_bare and (name in variables or name in (declaration.template_parameters or ())):
                # `index(index)` initialises a member, and `f(x)` calls a function object.
                yield from [MEMBER + name] if name in variables else []
            elif is_bare and not (before or after or name in self._index.by_name):
                yield MEMBER + name
            else:
                yield from self._of_use(before, qualifier, name, after, place)

    def _of_use(
        self, before: str, qualifier: str, name: str, after: str, place: _Place
    ) -> Iterator[str]:
        *outer, scope = f"::{qualifier}".replace("template ", "").split("::")[:-1]
        on_object = before in _ON_OBJECT
        is_call = after.endswith(("(", ")", "<")) or bool(scope) or before.endswith("&")
        yield MEMBER + name
        if is_call and scope not in self._namespaces and (scope or on_object or place.owner):
            yield from self._of_method(name, scope or ("" if on_object else place.owner), after)
        if scope and scope not in self._namespaces:
            yield MEMBER + scope
            if scope not in place.hidden:
                searched = self._searched((outer[-1],) if outer[-1] else place.namespaces)
                yield from self._of_lookup(scope, searched, False, False)
            return
        # What follows `->` may be a return type.
        is_member = on_object and not (before == "->" and (scope or name[0].isupper()))
        if is_member or (not scope and name in place.hidden):
            return
        where = place.namespaces
        if where[1:2] == ("pybind11",):
            where = (*where, *_OF_PYBIND11_ARGUMENTS) if is_call else where
            is_call = True  # it passes functions by their bare names; in torch those are variables
        elif is_call:
            where = (*where, *_OF_ARGUMENTS)
        makes = before != "<" and not after.endswith("*") and name not in place.given
        yield from self._of_lookup(
            name, self._searched((scope,) if scope else where), makes, is_call
        )

    def classes_in(self, types: str, declaration: Declaration) -> list[str]:
        """The facts that code names the classes which these types are made of."""
        facts, around = [], self._searched(("", *declaration.namespace))
        for name in words(types) - self._namespaces - self.hidden_names(declaration):
            found = [each for each in self._index.by_name.get(name, ()) if not each.owner]
            near = [each for each in found if each.kind == CLASS and innermost(each) in around]
            if len(near) == 1 and f"::{name}" not in types:
                facts.append(NAME + scoped_name(near[0]))
            elif name in self._index.class_names:
                facts.append(NAME + name)
            elif len(found) == 1:
                facts += [NAME + each for each in self.lineage(name) & self._index.class_names]
        return facts

    def _lookup(self, name: str, searched: frozenset[str], makes: bool, calls: bool) -> set[str]:
        facts = set()
        for each in self._index.by_name.get(name, ()):
            if (namespace := innermost(each)) not in searched or each.owner:
                continue
            if calls and each.kind in (FUNCTION, USING):
                facts.add(f"{CALL}{namespace}::{name}")
            if each.kind != FUNCTION:
                facts |= {NAME + name, f"{NAME}{namespace}::{name}"}
            if makes and each.kind != FUNCTION:
                facts.add(f"{MAKE}{namespace}::{name}")
        return facts

    def _of_method(self, name: str, scope: str, after: str) -> Iterator[str]:
        if scope in self._index.class_names:
            yield from (f"{METHOD}{each}::{name}" for each in self.lineage(scope))
        else:
            yield METHOD + name
            yield from [f"{METHOD}{name}(...)"] if after != "()" else []

    def _search(self, namespaces: tuple[str, ...]) -> frozenset[str]:
        found, pending = set(), list(namespaces)
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += self._leads_to.get(name, ())
        return frozenset(found)

    def _hidden_names(self, declaration: Declaration) -> set[str]:
        """Template parameters, and aliases such as `Device::Type`, are not the classes so named."""
        hidden = set(declaration.template_parameters or ())
        if declaration.kind == CLASS:
            hidden.update(each.name for each in declaration.members if each.kind == ALIAS)
        return hidden | self.hidden_names(declaration.parent) if declaration.parent else hidden

    def lineage(self, name: str) -> set[str]:
        """A class and its bases, with the aliases that stand for them."""
        if name not in self._lineages:
            found = self._lineages[name] = {name}
            for each in self._index.by_name.get(name, ()):
                if each.kind in (CLASS, ALIAS):
                    bases = words(_ARGUMENTS.sub("", each.rest)) - self._namespaces
                    for base in bases - (each.template_parameters or set()):
                        found |= self.lineage(base)
        return self._lineages[name]


def _is_made(name: str, declaration: Declaration) -> bool:
    """Whether it returns the class by value, or names it in its body."""
    is_returned = name in declaration.specifiers and f"{name}& " not in declaration.head
    return is_returned or name in declaration.body
