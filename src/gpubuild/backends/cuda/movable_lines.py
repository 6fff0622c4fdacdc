"""A text tool that makes nvcc's host pass independent of how many lines each kernel has.

The kernels' bodies are blank already, but a longer one still moves the host code below it. That
shows in two ways, and this removes both:

- **Line markers.** The text after each kernel becomes a *section*, which is numbered from a round
  figure of its own. `Lines.restored` puts the real numbers back into a compiler's messages.
- **`__LINE__`**, as in `TORCH_CHECK`. Each such number is moved to a table in another object.

A number that is not recognised stays in the text, which then differs after an edit and is compiled
again. So a miss only costs time.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from gpubuild.backends.cuda.kernel_bodies import bodies
from gpubuild.backends.host.lexing import masked
from gpubuild.backends.host.markers import (
    FOLDED_NEWLINE,
    QUOTED_PATH,
    fold_raw_strings,
    read_text,
    unfold_raw_strings,
    write_text,
)

# Section 0 starts at line 10,000,000, which no message could mean in earnest.
_SECTION_LINES, _FIRST_SECTION = 100_000, 100
_MOST_SECTIONS = 9_000
_SECTION_LINE = re.compile(r"(?:(?<=[:(])|(?<=line ))[1-9][0-9]{7,8}\b")

_MARKER = re.compile(rf'\n# (?P<line>[0-9]+) "(?P<path>{QUOTED_PATH})"(?P<flags>[ 1-4]*)(?=\n)')
_PRAGMA = re.compile(r"\n *#pragma.*")
_ENTERS_FILE, _SYSTEM_HEADER = " 1", " 3"

# The compiler itself gives these the line of the call, and so they need the real markers.
_ASKS_FOR_LINE = re.compile(r"__builtin_(?:LINE|COLUMN|source_location)\b")
# They are harmless in a function `current`, as that of `std::source_location`, if nothing calls it.
_IN_PARAMETERS_OF_CURRENT = re.compile(r"\bcurrent\((?:[^(){};]|\(\))*\Z")
_CALL_OF_CURRENT = re.compile(r"current\s*\(")
_QUALIFIERS = ("::", ".", "->")

_GAP = r"(?:\n\#.*|\s)*"
_STRING = rf'"{QUOTED_PATH}"'
_SEPARATOR = rf"{_GAP} (?: , | << ) {_GAP}"
# What follows the name of a file, where a macro has passed on `__FILE__` and `__LINE__`.
_LINE_AFTER_FILE = re.compile(
    rf"""
    (?: {_SEPARATOR} (?: {_STRING} | __func__ | __(?:PRETTY_)?FUNCTION__ ) )*
    {_SEPARATOR} (?: static_cast<\w+>\( {_GAP} )?
    (?P<number> [1-9][0-9]{{0,6}} )
    (?= {_GAP} (?: [,)] | << ) )
    """,
    re.VERBOSE,
)
# TORCH_INTERNAL_ASSERT and AT_ASSERT go on to a message that holds the line too.
_MESSAGE_AFTER_LINE = re.compile(
    rf"""
    \), \s* (?P<message>
        (?: {_STRING} \ * )+ ",\ please\ report\ a\ bug\ to\ PyTorch\.\ "
    ) (?= , )
    """,
    re.VERBOSE,
)


class Lines(NamedTuple):
    """What was taken out of one text."""

    symbol: str  # the start of the names of the two tables
    section_starts: list[int]  # the real line of each
    numbers: list[str]
    messages: list[str]  # as string literals

    def tables(self) -> Iterator[tuple[str, list[str]]]:
        """The declaration and the values of each table that has any."""
        hidden = 'extern "C" __attribute__((visibility("hidden")))'
        if self.numbers:
            yield f"{hidden} const int {self.symbol}_numbers[]", self.numbers
        if self.messages:
            yield f"{hidden} const char* const {self.symbol}_messages[]", self.messages

    def definitions(self) -> str:
        return "".join(f"{head} = {{{', '.join(values)}}};\n" for head, values in self.tables())

    def moved(self, table: str, value: str) -> str:
        """Add a value to a table, and return an expression of the same type that reads it."""
        values = getattr(self, table)
        if value not in values[-1:]:  # a dispatch macro repeats its line many times
            values.append(value)
        return f"(+::{self.symbol}_{table}[{len(values) - 1}])"

    def with_values(self, text: str) -> str:
        """Undo `moved`."""
        reading = rf"\(\+::{self.symbol}_(numbers|messages)\[([0-9]+)\]\)"
        return re.sub(reading, lambda found: getattr(self, found[1])[int(found[2])], text)

    def restored(self, log: str) -> str:
        """A compiler's messages, as they would be for the original text."""

        def real(line: re.Match[str]) -> str:
            section, offset = divmod(int(line[0]), _SECTION_LINES)
            starts = self.section_starts[section - _FIRST_SECTION :]
            return str(starts[0] + offset) if starts else line[0]

        return _SECTION_LINE.sub(real, self.with_values(log))


def _needs_real_markers(text: str, first_kernel: int) -> bool:
    uses = [found.start() for found in _ASKS_FOR_LINE.finditer(text)]
    if not all(_IN_PARAMETERS_OF_CURRENT.search(text[max(at - 400, 0) : at]) for at in uses):
        return True
    calls = [found.start() for found in _CALL_OF_CURRENT.finditer(text)] if uses else []
    return any(
        at > first_kernel or text[max(at - 80, 0) : at].rstrip().endswith(_QUALIFIERS)
        for at in calls
        if not (text[at - 1].isalnum() or text[at - 1] == "_")
    )


def _marker_before(text: str, position: int) -> re.Match[str]:
    while not (marker := _MARKER.match(text, position := text.rindex("\n# ", 0, position))):
        pass
    return marker


def _own_kernels(text: str) -> Iterator[tuple[int, int, re.Match[str]]]:
    """Each blank body outside the system headers, and the last marker before its end."""
    for start, end in bodies(text):
        first, last = _marker_before(text, start), _marker_before(text, end)
        is_blank = not masked(text[start:end]).strip()
        if is_blank and first["path"] == last["path"] and _SYSTEM_HEADER not in last["flags"]:
            yield start, end, last


class _Rewriter:
    """Goes through a text from its first kernel on."""

    def __init__(self, lines: Lines) -> None:
        self._lines = lines
        self._section_of: dict[str, int] = {}  # the latest section of each file

    def start_section(self, path: str, line: int) -> str:
        """Return the marker that starts it."""
        self._section_of[path] = len(self._lines.section_starts)
        self._lines.section_starts.append(line)
        return f'\n# {self._renumbered(path, line)} "{path}"\n'

    def _renumbered(self, path: str, line: int) -> int:
        section = self._section_of.get(path)
        if section is None or line < self._lines.section_starts[section]:
            return line
        offset = line - self._lines.section_starts[section]
        return (_FIRST_SECTION + section) * _SECTION_LINES + offset

    def _marker(self, marker: re.Match[str]) -> str:
        path, flags = marker["path"], marker["flags"]
        if flags.startswith(_ENTERS_FILE):
            self._section_of.pop(path, None)
        return f'\n# {self._renumbered(path, int(marker["line"]))} "{path}"{flags}'

    def _values_to_move(self, text: str) -> Iterator[tuple[re.Match[str], str, str]]:
        """Each match, with the name of its group and of the table for that."""
        names = "|".join(re.escape(os.path.basename(path)) for path in self._section_of)
        code = masked(text)
        for file in re.finditer(f'(?:{names})"', text):
            found = _LINE_AFTER_FILE.match(text, file.end())
            # Masking tells a number from the digits inside a literal.
            if found and code[found.start("number")].isdigit():
                yield found, "number", "numbers"
                if message := _MESSAGE_AFTER_LINE.match(text, found.end()):
                    yield message, "message", "messages"

    def between_kernels(self, text: str) -> str:
        parts, position = [], 0
        for found, group, table in self._values_to_move(text):
            if found.start(group) >= position:
                parts += [text[position : found.start(group)]]
                parts += [self._lines.moved(table, found[group])]
                position = found.end(group)
        return _MARKER.sub(self._marker, "".join([*parts, text[position:]]))


def make_movable(text: str, symbol: str) -> tuple[str, Lines]:
    """The new text, and what was taken out of it. There are no sections if it has to stay."""
    lines, folded = Lines(symbol, [], [], []), fold_raw_strings(text)
    kernels = list(_own_kernels(folded))
    if not 0 < len(kernels) <= _MOST_SECTIONS or _needs_real_markers(folded, kernels[0][0]):
        return text, lines
    rewriter, parts = _Rewriter(lines), []
    next_starts = [*(start for start, _, _ in kernels[1:]), len(folded)]
    for (start, end, marker), next_start in zip(kernels, next_starts, strict=True):
        breaks = sum(folded.count(each, marker.end(), end) for each in ("\n", FOLDED_NEWLINE))
        parts += _PRAGMA.findall(folded, start, end)
        parts.append(rewriter.start_section(marker["path"], int(marker["line"]) + breaks - 1))
        parts.append(rewriter.between_kernels(folded[end:next_start]))
    first_line = folded.index("\n") + 1
    declarations = "".join(f"{head};" for head, _ in lines.tables()) + "\n"
    before = [folded[:first_line], declarations, folded[first_line : kernels[0][0]]]
    return unfold_raw_strings("".join([*before, *parts])), lines


def main(path: str, symbol: str, lines_path: str) -> None:
    """Rewrite a file in place, and write its `Lines` as JSON."""
    text, lines = make_movable(read_text(path), symbol)
    write_text(path, text)
    write_text(lines_path, json.dumps(lines))
