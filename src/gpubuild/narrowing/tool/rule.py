"""Decides which of torch's declarations stay. docs/narrowing.md says why the rule is safe.

A word is *spelled* if it occurs in code that stays. A declaration stays if its name is spelled,
and so are its namespaces and the classes that it requires. Its own words are then spelled too,
which can keep more declarations, and this goes on until nothing changes.

So that no declaration is looked at over and over, each one waits under a word that it lacks. It
returns to the worklist when that word is spelled.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpubuild.backends.host.lexing import words
from gpubuild.narrowing.tool.bodies import has_host_only_body, start_of_emptied_text
from gpubuild.narrowing.tool.declarations import (
    ALIAS,
    ASSERTION,
    CLASS,
    CONSTRUCTOR,
    ENUM,
    FORWARD,
    FUNCTION,
    OPERATOR,
    UNKNOWN,
    UNNAMED_NAMESPACE,
    VARIABLE,
    Declaration,
)
from gpubuild.narrowing.tool.effects import has_effect_if_unused, is_emitted_unoptimised
from gpubuild.narrowing.tool.index import DeclarationIndex
from gpubuild.narrowing.tool.reachability import Reachability
from gpubuild.narrowing.tool.required_classes import required_classes

# The language itself looks these up, for range-based loops, structured bindings and coroutines.
LOOKED_UP_IMPLICITLY = {
    *("begin", "end", "get", "tuple_size", "tuple_element", "type", "value"),
    *("promise_type", "get_return_object", "initial_suspend", "final_suspend", "return_value"),
    *("return_void", "yield_value", "unhandled_exception", "await_transform", "await_ready"),
    *("await_suspend", "await_resume"),
}


class KeepRule:
    """Applies the rule to one source. After `run`, the public attributes hold the result."""

    def __init__(
        self, index: DeclarationIndex, for_device: bool, reachability: Reachability | None
    ) -> None:
        """Host code keeps the bodies that `reachability` reaches, or every body if it is None."""
        self._index = index
        self._for_device = for_device
        self._reachability = reachability
        self.spelled: set[str] = set()
        self.spelled_by_torch: set[str] = set()
        # The namespaces that code can look into. An unnamed one needs no spelling.
        self.open_namespaces = {UNNAMED_NAMESPACE}
        self.kept: set[Declaration] = set()  # members of classes too
        self.emptied: set[Declaration] = set()  # the kept functions that lose their bodies
        self._waiting_for_word: dict[str, list[Declaration]] = defaultdict(list)
        self._worklist: list[Declaration] = []

    def run(self, foreign_words: set[str], standard_words: set[str]) -> None:
        self.spelled |= foreign_words | standard_words | LOOKED_UP_IMPLICITLY
        # The standard library's templates can call what argument-dependent lookup finds, so its
        # words are spelled. But it knows no namespace of torch's, so they open none.
        self.open_namespaces |= foreign_words & self._index.namespaces
        for declaration in self._index.declarations:
            if has_effect_if_unused(declaration, self._index):
                self._keep(declaration, has_effect=True)
            elif declaration.kind != ASSERTION:
                self._wait_for_name(declaration)
        while self._worklist:
            while self._worklist:
                self._consider(self._worklist.pop())
            if self._reachability:
                self._restore_bodies(self._reachability.newly_reached())

    def _restore_bodies(self, reached: list[Declaration]) -> None:
        """A function is kept empty at first, and gets its body back once it is reached."""
        for function in reached:
            if function in self.emptied:
                self.emptied.remove(function)
                self._spell(words(function.head + function.body))

    def _spell(self, torch_words: Iterable[str]) -> None:
        """Record words of torch's code that stays, and wake the declarations that wait for them."""
        new_words = set(torch_words) - self.spelled_by_torch
        self.spelled_by_torch |= new_words
        self.spelled |= new_words
        self.open_namespaces |= new_words & self._index.namespaces
        for word in new_words:
            self._worklist += self._waiting_for_word.pop(word, ())

    def _wait_for_name(self, declaration: Declaration) -> None:
        """All the declarations of a name wake together, whatever their kind or scope."""
        names = declaration.names if declaration.kind != CONSTRUCTOR else ()
        if not names or not self.spelled.isdisjoint(names):
            self._worklist.append(declaration)
        else:
            for name in names:
                self._waiting_for_word[name].append(declaration)

    def _consider(self, declaration: Declaration) -> None:
        """Keep a declaration whose name is spelled, unless it has another word to wait for."""
        if declaration in self.kept:
            return
        # A member is considered only once its class stays, so it lacks nothing more.
        missing = None if declaration.parent else next(self._missing_words(declaration), None)
        if missing is None:
            self._keep(declaration, has_effect=False)
        else:
            self._waiting_for_word[missing].append(declaration)

    def _missing_words(self, declaration: Declaration) -> Iterator[str]:
        """Yield the namespaces and classes that code would have to spell to use it, and has not."""
        namespace = declaration.namespace
        # The standard library does look into its own namespaces, such as `std` and `__gnu_cxx`.
        if namespace and not namespace[0].startswith(("std", "__")):
            yield from (name for name in namespace if name not in self.open_namespaces)
        classes = {declaration.owner} if self._index.classes(declaration.owner) else set()
        if declaration.template_arguments or declaration.kind == OPERATOR:
            classes |= required_classes(declaration, self._index)
        yield from classes - self.spelled

    def _keep(self, declaration: Declaration, has_effect: bool) -> None:
        self.kept.add(declaration)
        is_always_emitted = has_effect or is_emitted_unoptimised(declaration)
        self._spell(declaration.namespace)
        if self._can_be_emptied(declaration) and not is_always_emitted:
            self.emptied.add(declaration)
            kept_length = start_of_emptied_text(declaration) - declaration.start
            self._spell(words(declaration.head[:kept_length]))
        elif declaration.kind == CLASS:
            self._spell(words(declaration.head))
            self._keep_members(declaration)
        else:
            self._spell(words(declaration.head + declaration.body))
        if self._reachability:
            self._reachability.add(declaration, is_always_emitted)

    def _keep_members(self, definition: Declaration) -> None:
        """Keep the members that make the class what it is. The others wait for their names."""
        for member in definition.members:
            has_effect = member.kind != UNKNOWN and has_effect_if_unused(member, self._index)
            if is_used_by_name_only(member) and not has_effect:
                self._wait_for_name(member)
            else:
                self._keep(member, has_effect)

    def _can_be_emptied(self, function: Declaration) -> bool:
        if self._for_device:
            # A device pass makes no host code, so it needs no guess at what is called. Templates
            # keep their bodies, since one could instantiate a kernel and no trap would report it.
            return has_host_only_body(function) and not function.is_templated
        return self._reachability is not None and has_host_only_body(function)


def is_used_by_name_only(member: Declaration) -> bool:
    """Whether its class has the same layout, conversions and virtual table without this member.

    An override that does not say `virtual` passes this test. It stays all the same, because the
    virtual function in its base class spells its name.
    """
    if member.kind == FUNCTION:
        return "virtual" not in member.specifiers
    if member.kind == VARIABLE:
        return "static" in member.specifiers
    return member.kind in (CLASS, FORWARD, ENUM, ALIAS)
