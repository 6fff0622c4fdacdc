"""The rule that says which declarations stay. docs/narrowing.md says why it is safe."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gpubuild.narrowing.tool.bodies import emptied_from, is_only_host_code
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
    VARIABLE,
    Declaration,
)
from gpubuild.narrowing.tool.effects import acts_by_being_there, is_emitted_unoptimised
from gpubuild.narrowing.tool.index import Index
from gpubuild.narrowing.tool.lexing import words
from gpubuild.narrowing.tool.needs import needed_classes
from gpubuild.narrowing.tool.reach import Reach

# The language itself looks these up, for range-based loops, structured bindings and coroutines.
_LOOKED_UP_UNSPELLED = {
    *("begin", "end", "get", "tuple_size", "tuple_element", "type", "value"),
    *("promise_type", "get_return_object", "initial_suspend", "final_suspend", "return_value"),
    *("return_void", "yield_value", "unhandled_exception", "await_transform", "await_ready"),
    *("await_suspend", "await_resume"),
}


class Selection:
    """Grows two sets until neither changes: the words that are spelled, and what they keep."""

    def __init__(self, index: Index, for_device: bool, reach: Reach | None) -> None:
        """For the host, the bodies that `reach` finds stay, and with no `reach` all of them."""
        self._index = index
        self._for_device = for_device
        self._reach = reach
        self.spelled: set[str] = set()
        self.spelled_by_torch: set[str] = set()
        self.opened = {""}  # the namespaces that code can look into, as it can an unnamed one
        self.kept: set[Declaration] = set()
        self.emptied: set[Declaration] = set()
        self._waiting: dict[str, list[Declaration]] = defaultdict(list)
        self._woken: list[Declaration] = []

    def run(self, foreign_words: set[str], standard_words: set[str]) -> None:
        # The standard library can call what lookup finds, but knows no namespace of torch's.
        self.spelled |= foreign_words | standard_words | _LOOKED_UP_UNSPELLED
        self.opened |= foreign_words & self._index.namespaces
        for declaration in self._index.declarations:
            if acts_by_being_there(declaration, self._index):
                self._keep(declaration, True)
            elif declaration.kind != ASSERTION:
                self._await_name(declaration)
        while self._woken:
            while self._woken:
                self._consider(self._woken.pop())
            for function in self._reach.newly_reached() if self._reach else ():
                if function in self.emptied:
                    self.emptied.remove(function)
                    self._spell(words(function.head + function.body))

    def _spell(self, spelled: Iterable[str]) -> None:
        fresh = set(spelled) - self.spelled_by_torch
        self.spelled_by_torch |= fresh
        self.spelled |= fresh
        self.opened |= fresh & self._index.namespaces
        for word in fresh:
            self._woken += self._waiting.pop(word, ())

    def _await_name(self, declaration: Declaration) -> None:
        """All the declarations of a name wake together, whatever their kind or scope."""
        names = declaration.names if declaration.kind != CONSTRUCTOR else ()
        if not names or not self.spelled.isdisjoint(names):
            self._woken.append(declaration)
        else:
            for name in names:
                self._waiting[name].append(declaration)

    def _consider(self, declaration: Declaration) -> None:
        if declaration in self.kept:
            return
        lacking = None if declaration.parent else next(self._lacking(declaration), None)
        if lacking is None:
            self._keep(declaration)
        else:
            self._waiting[lacking].append(declaration)

    def _lacking(self, declaration: Declaration) -> Iterator[str]:
        """The words besides its name without which no code can come to use it."""
        # The standard library does look into its own namespaces.
        if not "".join(declaration.namespace[:1]).startswith(("std", "__")):
            yield from (name for name in declaration.namespace if name not in self.opened)
        classes = {declaration.owner} if self._index.classes(declaration.owner) else set()
        if declaration.arguments or declaration.kind == OPERATOR:
            classes |= needed_classes(declaration, self._index)
        yield from classes - self.spelled

    def _keep(self, declaration: Declaration, is_running: bool = False) -> None:
        self.kept.add(declaration)
        is_running = is_running or is_emitted_unoptimised(declaration)
        self._spell(declaration.namespace)
        if self._can_be_emptied(declaration) and not is_running:
            self.emptied.add(declaration)
            self._spell(words(declaration.head[: emptied_from(declaration) - declaration.start]))
        elif declaration.kind == CLASS:
            self._spell(words(declaration.head))
            for member in declaration.members:
                acts = member.kind != UNKNOWN and acts_by_being_there(member, self._index)
                if is_reached_by_name_only(member) and not acts:
                    self._await_name(member)
                else:
                    self._keep(member, acts)
        else:
            self._spell(words(declaration.head + declaration.body))
        if self._reach:
            self._reach.add(declaration, is_running)

    def _can_be_emptied(self, function: Declaration) -> bool:
        # No trap can spring in a device pass, and there a template could instantiate a kernel.
        if self._for_device:
            return is_only_host_code(function) and not function.is_templated
        return self._reach is not None and is_only_host_code(function)


def is_reached_by_name_only(member: Declaration) -> bool:
    """Whether its class is the same without it, in layout, conversions and virtual calls."""
    if member.kind == FUNCTION:
        return "virtual" not in member.specifiers
    if member.kind == VARIABLE:
        return "static" in member.specifiers
    return member.kind in (CLASS, FORWARD, ENUM, ALIAS)
