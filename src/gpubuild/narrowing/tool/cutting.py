"""Removes from torch's headers the declarations and bodies that `rule` did not keep.

Positions refer to the joined code that the index was made from. Masking moves nothing, so they
also hold for the real text of the pieces. Line breaks and most directives are never removed, so
that `__builtin_LINE()` and error messages give the same lines as they do without narrowing.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpubuild.backends.host.lexing import masked
from gpubuild.backends.host.markers import FOLDED_NEWLINE
from gpubuild.narrowing.tool.bodies import becomes_a_declaration, start_of_emptied_text
from gpubuild.narrowing.tool.declarations import CLASS, Declaration
from gpubuild.narrowing.tool.index import FOREIGN_PLACEHOLDER, DeclarationIndex
from gpubuild.narrowing.tool.preprocessed import Piece
from gpubuild.narrowing.tool.rule import KeepRule
from gpubuild.narrowing.tool.statements import Statement
from gpubuild.narrowing.tool.trap import TRAP_CALL, TRAP_TAG

# A directive that stays when the code around it goes, such as a line marker or `#pragma pack(1)`.
# The exceptions are the pragmas that apply only to the statement after them, and so go with it.
_PRESERVED_DIRECTIVE = re.compile(
    r"""
    \n
    (?! \ *\#\ *pragma\ +
        (?: (?:no)?unroll                                   # #pragma unroll 4
          | nv_exec_check_disable | hd_warning_disable
          | GCC\ +(?:unroll|ivdep)
          | clang\ +loop
          | omp\ +(?!(?:end\ +|begin\ +)?declare\ +target)  # #pragma omp parallel for
        )
    )
    \ *\#.*
    """,
    re.VERBOSE,
)
# A line marker with nothing after its path: `# 12 "a.h"`.
_MARKER_WITHOUT_FLAGS = re.compile(r'(\n# [0-9]+ "[^\n]*")(?=\n|\Z)')
_SYSTEM_HEADER_FLAG = " 3"


class Cut(NamedTuple):
    """A range of text to remove. Its line breaks stay, between `opening` and `closing`."""

    start: int
    end: int
    opening: str = ""
    closing: str = ""


def joined_code(pieces: Sequence[Piece | None]) -> str:
    """Join and mask torch's pieces. None stands for a piece between them that is not torch's."""
    return masked("".join(piece.text if piece else FOREIGN_PLACEHOLDER for piece in pieces))


def cuts_for(index: DeclarationIndex, rule: KeepRule) -> list[Cut]:
    """Return what has to go from the index's code, in order."""
    by_start = {declaration.start: declaration for declaration in index.declarations}

    def cuts_in_block(block: list[Statement]) -> tuple[list[Cut], bool]:
        """Return the cuts in order, and whether any statement of the block stays."""
        cuts: list[Cut] = []
        any_stays = False
        for statement in block:
            if statement.block is None:
                declaration = by_start[statement.start]
                stays = declaration in rule.kept
                inner_cuts = _cuts_in_declaration(declaration, rule) if stays else []
            else:
                inner_cuts, has_content = cuts_in_block(statement.block)
                stays = has_content or _stays_even_if_empty(statement, index)
            if stays:
                cuts += inner_cuts
                any_stays = True
            else:
                cuts.append(Cut(statement.start, statement.end))
        return cuts, any_stays

    cuts, _ = cuts_in_block(index.statements)
    return list(_merged(cuts))


def _stays_even_if_empty(block: Statement, index: DeclarationIndex) -> bool:
    """A namespace must be declared as early as it was, and enclose the headers that it did."""
    if block.start in index.first_blocks:
        return True
    return index.code.find(FOREIGN_PLACEHOLDER, block.body_start, block.end) >= 0


def _cuts_in_declaration(declaration: Declaration, rule: KeepRule) -> list[Cut]:
    """Return the cuts inside a declaration that stays: its body, or some of its members."""
    if declaration in rule.emptied:
        body_end = declaration.body_start + len(declaration.body.rstrip())
        if not becomes_a_declaration(declaration):
            return [Cut(declaration.body_start, body_end, f"{{ {TRAP_CALL}", "}")]
        first_token = declaration.body_start - len(declaration.head.lstrip())
        return [
            Cut(first_token, first_token, TRAP_TAG),
            Cut(start_of_emptied_text(declaration), body_end, ";"),
        ]
    cuts = []
    if declaration.kind == CLASS:
        for member in declaration.members:
            if member in rule.kept:
                cuts += _cuts_in_declaration(member, rule)
            else:
                cuts.append(Cut(member.start, member.end))
    return cuts


def _merged(cuts: list[Cut]) -> Iterator[Cut]:
    """Join the cuts that touch and insert nothing, so that there are fewer to apply."""
    last = Cut(0, 0)
    for each in cuts:
        if each.start == last.end and not (each.opening or last.opening):
            last = Cut(last.start, each.end)
        else:
            yield last
            last = each
    yield last


def cut(pieces: Sequence[Piece | None], cuts: Iterator[Cut]) -> None:
    """Edit the pieces in place, with cuts in their `joined_code`. One may span several pieces."""
    current = next(cuts, None)
    offset = 0  # where the piece starts in the joined code
    for piece in pieces:
        if piece is None:
            offset += len(FOREIGN_PLACEHOLDER)
            continue
        text, parts, position = piece.text, [], 0
        while current and current.start < offset + len(text):
            start, end = max(current.start - offset, 0), max(current.end - offset, 0)
            opening = current.opening if current.start >= offset else ""
            parts += [text[position:start], opening, _line_breaks_and_directives(text[start:end])]
            position = end
            if end > len(text):
                break  # The cut goes on in the next piece.
            parts.append(current.closing)
            current = next(cuts, None)
        offset += len(text)
        piece.text = "".join([*parts, text[position:]])
        _mark_as_system_header(piece)


def _line_breaks_and_directives(text: str) -> str:
    """Return what remains of text that is cut."""
    if "#" not in text:
        return _line_breaks(text)
    parts, position = [], 0
    for directive in _PRESERVED_DIRECTIVE.finditer(text):
        parts += [_line_breaks(text[position : directive.start()]), directive[0]]
        position = directive.end()
    return "".join([*parts, _line_breaks(text[position:])])


def _line_breaks(text: str) -> str:
    return "\n" * (text.count("\n") + text.count(FOLDED_NEWLINE))


def _mark_as_system_header(piece: Piece) -> None:
    """Stop compilers from warning of the parameters and private fields that are now unused."""
    piece.flags = piece.flags or _SYSTEM_HEADER_FLAG
    piece.text = _MARKER_WITHOUT_FLAGS.sub(rf"\1{_SYSTEM_HEADER_FLAG}", piece.text)
