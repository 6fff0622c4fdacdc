"""What a piece of torch's code seems to use. It feeds the guess in `reach`, and nothing else."""

from __future__ import annotations

import functools
import re
from collections import defaultdict
from collections.abc import Iterator

from gpubuild.filters.narrow.declarations import (
    ALIAS,
    CLASS,
    DIRECTIVE,
    FUNCTION,
    OPERATOR,
    USING,
    Declaration,
)
from gpubuild.filters.narrow.index import Index
from gpubuild.filters.narrow.lexing import IDENTIFIER, words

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
_ARGUMENTS = re.compile(r"<(?:[^<>]|<(?:[^<>]|<[^<>]*>)*>)*>")
_USING_NAMESPACE = re.compile(r"using namespace [\w:]*?(\w+);")
# A call with no qualifier also looks where the types of its arguments are, which is mostly here.
_OF_ARGUMENTS = ("at", "c10")
# The standard library and the language use these on any type.
_CALLED_UNSEEN = {"begin", "end", "swap", "get"}
_METHODS_CALLED_UNSEEN = _CALLED_UNSEEN | {
    *("cbegin", "cend", "rbegin", "rend", "size", "data", "empty", "push_back", "insert"),
    *("lock", "unlock", "try_lock", "allocate", "deallocate", "construct", "destroy"),
}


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
            found = list(self._of_lookup(name, searched, True, True))
            yield from found
            yield from (TABLE + each for each in self.lineage(name) if found)

    def of_declaration(self, declaration: Declaration) -> Iterator[str]:
        code = declaration.head
        if declaration.kind == FUNCTION:
            code = code.replace(f"{declaration.name}(", "(", 1)  # declaring it is no use of it
        if declaration.kind != CLASS:
            code += declaration.body
        hidden = self.hidden_names(declaration)
        owner = declaration.parent.name if declaration.parent else declaration.owner
        # An object that is passed in is there already, unless the body makes another.
        parameters = words(declaration.parameters)
        given = parameters if declaration.kind == OPERATOR else set()
        given = {each for each in (*given, owner) if not _is_made(each, declaration)}
        around = ("", *declaration.namespace, *_USING_NAMESPACE.findall(code))
        for before, qualifier, name, after in set(_USE.findall(code)):
            *scopes, scope = f"::{qualifier}".replace("template ", "").split("::")[:-1]
            on_object = before in (".", "->", ">::")
            # What follows `->` may be a return type.
            is_member = on_object and not (before == "->" and (scope or name[0].isupper()))
            is_call = is_member_call = (
                after.endswith(("(", ")", "<")) or bool(scope) or before.endswith("&")
            )
            if scope or on_object or name not in (declaration.template_parameters or ()):
                yield MEMBER + name
            if scope and scope not in self._namespaces:
                yield MEMBER + scope
                if scope not in hidden:
                    searched = self._searched(tuple(scopes[-1:]) if scopes[-1] else around)
                    yield from self._of_lookup(scope, searched, False, False)
            elif not is_member and (scope or name not in hidden):
                where = (scope,) if scope else (*around, *_OF_ARGUMENTS) if is_call else around
                # pybind11 passes functions by their bare names. In torch, those are variables.
                is_call = is_call or (name not in parameters and around[1:2] == ("pybind11",))
                makes = before != "<" and not after.endswith("*") and name not in given
                yield from self._of_lookup(name, self._searched(where), makes, is_call)
            if is_member_call and scope not in self._namespaces and (scope or on_object or owner):
                yield from self._of_method(name, scope or ("" if on_object else owner), after)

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

    def _of_lookup(
        self, name: str, searched: frozenset[str], makes: bool, is_call: bool
    ) -> Iterator[str]:
        for each in self._index.by_name.get(name, ()):
            if innermost(each) not in searched or each.owner:
                continue
            scoped = f"{innermost(each)}::{name}"
            if each.kind == FUNCTION or each.kind == USING:
                yield from [CALL + scoped] if is_call else []
            if each.kind != FUNCTION:
                yield from (NAME + scoped, NAME + name)
                yield from [MAKE + scoped] if makes else []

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
