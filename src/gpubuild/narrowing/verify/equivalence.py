"""Decides whether two assembly files hold the same program.

The comparison starts from what the linker or the loader can see, and follows references. Two
definitions are equal if their text is equal, apart from the names of local symbols. Those are
numbered through the whole file, so they are paired by position, and what they name is compared
in turn. What is never reached cannot run, and is not compared.
"""

from __future__ import annotations

import re
from collections import defaultdict, deque
from dataclasses import dataclass

from gpubuild.narrowing.verify.assembly import NAME, Assembly, Definition

# Splits text at each word that could be a symbol. A mnemonic or a directive, a `%register`,
# an `@suffix` and the tail of a number are not symbols.
_SYMBOL = re.compile(rf"(?<!\n\t)(?<![\w.%@\x80-\xff])({NAME})")
_STRING = re.compile(r"(\n[ \t]*\.(?:string|ascii|asciz)[ \t].*)")
# The number that a compiler gives to an unnamed type, as it appears in `typeid(T).name()`.
_TYPE_SERIAL = re.compile(
    r"""
      \d+\._anon_\d+        # gcc's unnamed class:      9._anon_12
    | \d+\$_\d+             # clang's, and its lambda:  3$_0
    | (?<=E)\d+(?=_)        # gcc's lambda:             UlvE3_
    """,
    re.VERBOSE,
)
_READ_ONLY = {".rodata", ".gcc_except_table"}


@dataclass(frozen=True)
class Difference:
    symbol: str  # the function or variable, or the section, as the assembly spells it
    narrow: str  # the first line that differs, or a few words
    written: str


@dataclass(frozen=True)
class Comparison:
    functions: int
    differences: list[Difference]


def compare(narrow: Assembly, written: Assembly) -> Comparison:
    walk = _Walk(narrow, written)
    walk.add_roots()
    walk.run()
    return Comparison(walk.functions, walk.differences)


class _Partners:
    """Pairs the names of one file with those of the other, one to one."""

    def __init__(self) -> None:
        self._of_narrow: dict[str, str] = {}
        self._of_written: dict[str, str] = {}

    def join(self, ours: str, theirs: str) -> bool:
        """Pair them, unless either has another partner."""
        if ours in self._of_narrow or theirs in self._of_written:
            return self._of_narrow.get(ours) == theirs
        self._of_narrow[ours], self._of_written[theirs] = theirs, ours
        return True


class _Walk:
    def __init__(self, narrow: Assembly, written: Assembly) -> None:
        self._narrow, self._written = narrow, written
        self.functions = 0
        self.differences: list[Difference] = []
        self._queue: deque[tuple[Definition, Definition, str]] = deque()
        self._queued: set[tuple[Definition, Definition]] = set()
        self._paired: set[tuple[str, str]] = set()
        self._symbol_partners = _Partners()
        self._label_partners: dict[tuple[Definition, Definition], _Partners]
        self._label_partners = defaultdict(_Partners)

    def add_roots(self) -> None:
        narrow, written = self._narrow, self._written
        ours, theirs = _exports(narrow), _exports(written)
        # The linker may hand any of the narrow object's weak definitions to another object.
        # One that has several names, as constructors do, is compared under those that both have.
        in_both = {ours[name] for name in ours.keys() & theirs.keys() if ours[name].is_shared}
        names = [name for name in ours if name in theirs or ours[name] not in in_both]
        # An object that needs an inline function or a template has a copy of its own.
        names += [name for name in theirs if not theirs[name].is_shared]
        for name in sorted(names, key=lambda name: name in ours and ours[name].is_shared):
            self._pair_globals(name)
        for section in {**narrow.loose, **written.loose}:
            nothing = Definition(section, section)
            left, right = narrow.loose.get(section, nothing), written.loose.get(section, nothing)
            self._enqueue(left, right, section)

    def run(self) -> None:
        while self._queue:
            ours, theirs, owner = self._queue.popleft()
            if "function" in self._narrow.attributes.get(ours.name, ()):
                self.functions += 1
                owner = ours.name
            if lines := self._first_difference(ours, theirs, owner):
                self.differences.append(Difference(owner, *lines))

    def _enqueue(self, ours: Definition, theirs: Definition, owner: str) -> None:
        """`owner` is the name under which a difference is reported, as a label's says nothing."""
        if (ours, theirs) not in self._queued:
            self._queued.add((ours, theirs))
            self._queue.append((ours, theirs, owner))

    def _first_difference(
        self, ours: Definition, theirs: Definition, owner: str
    ) -> tuple[str, str] | None:
        our_text, their_text = _text(self._narrow, ours), _text(self._written, theirs)
        if not self._pair_text(our_text, their_text, owner):
            our_lines, their_lines = our_text.split("\n"), their_text.split("\n")
            for our_line, their_line in zip([*our_lines, ""], [*their_lines, ""], strict=False):
                if not self._pair_text(f"\n{our_line}", f"\n{their_line}", owner):
                    return our_line or "nothing more", their_line or "nothing more"
        if ours.section != theirs.section:
            return f"in section {ours.section}", f"in section {theirs.section}"
        return None

    def _pair_text(self, ours: str, theirs: str, owner: str) -> bool:
        left, right = _split(ours), _split(theirs)
        return left[::2] == right[::2] and all(
            pair in self._paired or self._pair_symbols(*pair, owner)
            for pair in zip(left[1::2], right[1::2], strict=True)
        )

    def _pair_symbols(self, ours: str, theirs: str, owner: str) -> bool:
        """Whether one can stand for the other, provided that their definitions prove equal."""
        if not (self._narrow.is_local(ours) and self._written.is_local(theirs)):
            if ours == theirs:
                self._pair_globals(ours)
            return ours == theirs
        left, right = self._narrow.definitions[ours], self._written.definitions[theirs]
        if ours in self._narrow.inner_labels or theirs in self._written.inner_labels:
            is_consistent = self._label_partners[left, right].join(ours, theirs)
        else:
            # Equal constants may be merged, but two variables must never stand for one.
            are_constants = {left.section, right.section} <= _READ_ONLY
            is_consistent = are_constants or self._symbol_partners.join(ours, theirs)
        if not is_consistent:
            return False
        self._paired.add((ours, theirs))
        self._enqueue(left, right, owner if ours.startswith(".L") else ours)
        return True

    def _pair_globals(self, name: str) -> None:
        if (name, name) in self._paired:
            return
        self._paired.add((name, name))
        ours, theirs = _linkage(self._narrow, name), _linkage(self._written, name)
        if ours != theirs:
            self.differences.append(Difference(name, ours, theirs))
        elif name in self._narrow.definitions:
            self._enqueue(self._narrow.definitions[name], self._written.definitions[name], name)


def _split(text: str) -> list[str]:
    """Plain text at the even places and symbols at the odd ones. Strings hold no symbols."""
    parts = [""]
    for index, piece in enumerate(_STRING.split(text)):
        first, *rest = [piece] if index % 2 else _SYMBOL.split(piece)
        parts[-1] += first
        parts += rest
    return parts


def _text(assembly: Assembly, definition: Definition) -> str:
    is_type_name = definition.name.lstrip('"').startswith("_ZTS")
    if is_type_name and assembly.is_local(definition.name):
        return _STRING.sub(lambda string: _TYPE_SERIAL.sub("", string[0]), definition.text)
    return definition.text


def _linkage(assembly: Assembly, name: str) -> str:
    attributes = assembly.attributes.get(name, set())
    if name in assembly.definitions:
        return " ".join(["defined", *sorted(attributes - {"function", "object"})])
    # gcc calls its own run-time functions `globl`, which says nothing of a mere reference.
    return " ".join(["not defined", *sorted(attributes - {"globl"})])


def _exports(assembly: Assembly) -> dict[str, Definition]:
    return {
        name: each for name, each in assembly.definitions.items() if not assembly.is_local(name)
    }
