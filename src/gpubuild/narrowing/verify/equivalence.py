"""Decides whether two assembly files hold the same program.

`--verify` uses this on the host code of one source, built with narrow headers and as written.
Throughout, `narrow` and `written` name the things of those two builds.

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

# A word that could be a symbol, such as `.LC0` in `leaq .LC0(%rip), %rax`. Other words match too,
# such as ARM's registers. Those are defined nowhere, so they only have to be equal.
_SYMBOL = re.compile(
    rf"""
    (?<!\n\t)                   # not a mnemonic or a directive, which follows the first tab
    (?<![\w.%@\x80-\xff])       # not a %register, an @suffix, or the tail of a word or a number
    ({NAME})
    """,
    re.VERBOSE,
)
# A whole line such as `.string "cuda"`.
_STRING_DIRECTIVE = re.compile(r"(\n[ \t]*\.(?:string|ascii|asciz)[ \t].*)")
# The number that a compiler gives to an unnamed type, as it appears in `typeid(T).name()`.
_TYPE_SERIAL = re.compile(
    r"""
      \d+\._anon_\d+        # gcc's unnamed class:      9._anon_12
    | \d+\$_\d+             # clang's, and its lambda:  3$_0
    | (?<=E)\d+(?=_)        # gcc's lambda:             UlvE3_
    """,
    re.VERBOSE,
)
# How the symbol of the string that `typeid(T).name()` returns begins.
_TYPE_NAME_PREFIX = "_ZTS"
_READ_ONLY = {".rodata", ".gcc_except_table"}


@dataclass(frozen=True)
class Difference:
    symbol: str  # the function or variable, or the section, as the assembly spells it
    narrow: str  # the first line that differs, or a few words on what does
    written: str  # the same for the build as written


@dataclass(frozen=True)
class Comparison:
    functions: int  # how many were compared
    differences: list[Difference]


def compare(narrow: Assembly, written: Assembly) -> Comparison:
    walk = _Walk(narrow, written)
    walk.add_roots()
    walk.run()
    return Comparison(walk.functions, walk.differences)


class _Pairing:
    """Pairs the names of one file with those of the other, one to one."""

    def __init__(self) -> None:
        self._written_by_narrow: dict[str, str] = {}
        self._paired_written: set[str] = set()

    def pair(self, narrow: str, written: str) -> bool:
        """Pair two names and return True, unless either is paired with another name already."""
        if narrow in self._written_by_narrow or written in self._paired_written:
            return self._written_by_narrow.get(narrow) == written
        self._written_by_narrow[narrow] = written
        self._paired_written.add(written)
        return True


class _Walk:
    """Walks through both files in step, from the roots to all that they refer to.

    Each pair of definitions is queued with a `reported_name`. A difference in it is reported under
    that name, since a label such as `.LC3` would tell the user nothing.
    """

    def __init__(self, narrow: Assembly, written: Assembly) -> None:
        self._narrow, self._written = narrow, written
        self.functions = 0
        self.differences: list[Difference] = []
        self._queue: deque[tuple[Definition, Definition, str]] = deque()
        self._queued: set[tuple[Definition, Definition]] = set()
        self._paired: set[tuple[str, str]] = set()
        self._local_symbols = _Pairing()
        # Inner labels are paired separately for each pair of definitions that holds them.
        self._inner_labels: dict[tuple[Definition, Definition], _Pairing] = defaultdict(_Pairing)

    def add_roots(self) -> None:
        """Queue what the linker or the loader can use with no reference from this file."""
        narrow, written = _exports(self._narrow), _exports(self._written)
        # Every export of the narrow build is a root, even an inline function, since the linker may
        # pick this copy for other objects. But a COMDAT definition with several names, such as a
        # constructor, is compared only under the names that both builds have.
        comdat_in_both = {
            narrow[name] for name in narrow.keys() & written.keys() if narrow[name].is_comdat
        }
        names = [name for name in narrow if name in written or narrow[name] not in comdat_in_both]
        # The narrow build may lack a COMDAT definition. Any object that needs one has its own copy.
        names += [name for name in written if not written[name].is_comdat]
        # COMDAT definitions go last, so that the first differences shown are in the user's code.
        names.sort(key=lambda name: name in narrow and narrow[name].is_comdat)
        for name in names:
            self._pair_globals(name)
        narrow_rest, written_rest = self._narrow.rest_of_section, self._written.rest_of_section
        for section in narrow_rest | written_rest:
            empty = Definition(section, section)
            self._enqueue(
                narrow_rest.get(section, empty), written_rest.get(section, empty), section
            )

    def run(self) -> None:
        while self._queue:
            narrow, written, reported_name = self._queue.popleft()
            if "function" in self._narrow.attributes.get(narrow.name, ()):
                self.functions += 1
                reported_name = narrow.name
            if lines := self._first_difference(narrow, written, reported_name):
                self.differences.append(Difference(reported_name, *lines))

    def _enqueue(self, narrow: Definition, written: Definition, reported_name: str) -> None:
        if (narrow, written) not in self._queued:
            self._queued.add((narrow, written))
            self._queue.append((narrow, written, reported_name))

    def _first_difference(
        self, narrow: Definition, written: Definition, reported_name: str
    ) -> tuple[str, str] | None:
        """Return the first line that differs, as each build has it, or None if none does."""
        narrow_text = _comparable_text(self._narrow, narrow)
        written_text = _comparable_text(self._written, written)
        if not self._pair_text(narrow_text, written_text, reported_name):
            # The added empty line differs from whatever the longer text has in its place.
            narrow_lines = [*narrow_text.split("\n"), ""]
            written_lines = [*written_text.split("\n"), ""]
            for narrow_line, written_line in zip(narrow_lines, written_lines, strict=False):
                if not self._pair_text(f"\n{narrow_line}", f"\n{written_line}", reported_name):
                    return narrow_line or "nothing more", written_line or "nothing more"
        if narrow.section != written.section:
            return f"in section {narrow.section}", f"in section {written.section}"
        return None

    def _pair_text(self, narrow: str, written: str, reported_name: str) -> bool:
        """Whether two texts are equal apart from their symbols, and the symbols can be paired."""
        narrow_plain, narrow_symbols = _split_at_symbols(narrow)
        written_plain, written_symbols = _split_at_symbols(written)
        return narrow_plain == written_plain and all(
            pair in self._paired or self._pair_symbols(*pair, reported_name)
            for pair in zip(narrow_symbols, written_symbols, strict=True)
        )

    def _pair_symbols(self, narrow: str, written: str, reported_name: str) -> bool:
        """Whether one symbol can stand for the other. If so, their definitions are queued."""
        if not (self._narrow.is_local(narrow) and self._written.is_local(written)):
            if narrow == written:
                self._pair_globals(narrow)
            return narrow == written
        definitions = self._narrow.definitions[narrow], self._written.definitions[written]
        if narrow in self._narrow.inner_labels or written in self._written.inner_labels:
            is_consistent = self._inner_labels[definitions].pair(narrow, written)
        else:
            # Equal constants may be merged, but two variables must never stand for one.
            are_constants = {each.section for each in definitions} <= _READ_ONLY
            is_consistent = are_constants or self._local_symbols.pair(narrow, written)
        if not is_consistent:
            return False
        self._paired.add((narrow, written))
        self._enqueue(*definitions, reported_name if narrow.startswith(".L") else narrow)
        return True

    def _pair_globals(self, name: str) -> None:
        """Check that a symbol has the same linkage in both builds, and queue its definitions."""
        if (name, name) in self._paired:
            return
        self._paired.add((name, name))
        narrow, written = _linkage(self._narrow, name), _linkage(self._written, name)
        if narrow != written:
            self.differences.append(Difference(name, narrow, written))
        elif name in self._narrow.definitions:
            self._enqueue(self._narrow.definitions[name], self._written.definitions[name], name)


def _split_at_symbols(text: str) -> tuple[list[str], list[str]]:
    """Return the stretches of text around the symbols, and the symbols. A string holds none."""
    plain, symbols = [""], []
    # Splitting at a pattern with one group gives other text and that group in turn.
    for position, part in enumerate(_STRING_DIRECTIVE.split(text)):
        is_string = position % 2 == 1
        first, *rest = [part] if is_string else _SYMBOL.split(part)
        plain[-1] += first
        symbols += rest[::2]
        plain += rest[1::2]
    return plain, symbols


def _comparable_text(assembly: Assembly, definition: Definition) -> str:
    """Return its text. The name of a local type loses the numbers that unused code can shift."""
    is_type_name = definition.name.lstrip('"').startswith(_TYPE_NAME_PREFIX)
    if is_type_name and assembly.is_local(definition.name):
        return _STRING_DIRECTIVE.sub(lambda line: _TYPE_SERIAL.sub("", line[0]), definition.text)
    return definition.text


def _linkage(assembly: Assembly, name: str) -> str:
    """Describe a symbol as the linker sees it, in words such as "defined hidden weak"."""
    attributes = assembly.attributes.get(name, set())
    if name in assembly.definitions:
        return " ".join(["defined", *sorted(attributes - {"function", "object"})])
    # gcc marks its own run-time functions `globl`, which means nothing for an undefined symbol.
    return " ".join(["not defined", *sorted(attributes - {"globl"})])


def _exports(assembly: Assembly) -> dict[str, Definition]:
    return {
        name: each for name, each in assembly.definitions.items() if not assembly.is_local(name)
    }
