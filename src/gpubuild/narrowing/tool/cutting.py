"""Takes out of the text what a selection does not keep, and leaves every line in its place."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpubuild.backends.host.markers import FOLDED_NEWLINE
from gpubuild.narrowing.tool.bodies import becomes_a_declaration, emptied_from
from gpubuild.narrowing.tool.declarations import CLASS, Declaration
from gpubuild.narrowing.tool.index import FOREIGN_TEXT, Index
from gpubuild.narrowing.tool.lexing import masked
from gpubuild.narrowing.tool.selection import Selection
from gpubuild.narrowing.tool.statements import Statement
from gpubuild.narrowing.tool.trap import TRAP_CALL, TRAP_TAG
from gpubuild.narrowing.tool.unit import Piece

# These belong to the statement after them, and go with it. Any other directive lasts.
_ATTACHED_PRAGMA = r"""\ *\#\ *pragma\ +(?:
    (?:no)?unroll | nv_exec_check_disable | hd_warning_disable | GCC\ +(?:unroll|ivdep)
    | clang\ +loop | omp\ +(?!(?:end\ +|begin\ +)?declare\ +target)
)"""
_LASTING_DIRECTIVE = re.compile(rf"\n(?!{_ATTACHED_PRAGMA})\ *\#.*", re.X)
_UNFLAGGED_MARKER = re.compile(r'(\n# [0-9]+ "[^\n]*")(?=\n|\Z)')


class Cut(NamedTuple):
    start: int
    end: int
    opening: str = ""  # what takes its place, before and after the line breaks that it held
    closing: str = ""


def joined_code(pieces: Sequence[Piece | None]) -> str:
    """The masked text of torch's pieces as one. None stands for foreign code between them."""
    return masked("".join(piece.text if piece else FOREIGN_TEXT for piece in pieces))


def cut(pieces: Sequence[Piece | None], index: Index, selection: Selection) -> None:
    """Change the text of the pieces whose `joined_code` the index was made from."""
    by_start = {declaration.start: declaration for declaration in index.declarations}

    def in_block(found: list[Statement]) -> tuple[list[Cut], bool]:
        """The cuts, and whether anything stays."""
        cuts: list[Cut] = []
        any_stays = False
        for statement in found:
            if statement.block is None:
                stays = by_start[statement.start] in selection.kept
                inner = _in_declaration(by_start[statement.start], selection) if stays else []
            else:
                inner, stays = in_block(statement.block)
                # A namespace must exist wherever it did, and hold the foreign code that it held.
                stays = stays or statement.start in index.first_blocks
                stays = stays or index.code.find(FOREIGN_TEXT, statement.braces, statement.end) >= 0
            cuts += inner if stays else [Cut(statement.start, statement.end)]
            any_stays |= stays
        return cuts, any_stays

    _apply(pieces, _merged(in_block(index.statements)[0]))


def _in_declaration(declaration: Declaration, selection: Selection) -> list[Cut]:
    if declaration in selection.emptied:
        end = declaration.braces + len(declaration.body.rstrip())
        if not becomes_a_declaration(declaration):
            return [Cut(declaration.braces, end, f"{{ {TRAP_CALL}", "}")]
        tag = declaration.start + len(declaration.head) - len(declaration.head.lstrip())
        return [Cut(tag, tag, TRAP_TAG), Cut(emptied_from(declaration), end, ";")]
    cuts = []
    for member in declaration.members if declaration.kind == CLASS else ():
        if member in selection.kept:
            cuts += _in_declaration(member, selection)
        else:
            cuts.append(Cut(member.start, member.end))
    return cuts


def _merged(cuts: list[Cut]) -> Iterator[Cut]:
    last = Cut(0, 0)
    for each in cuts:
        if each.start == last.end and not (each.opening or last.opening):
            last = Cut(last.start, each.end)
        else:
            yield last
            last = each
    yield last


def _apply(pieces: Sequence[Piece | None], cuts: Iterator[Cut]) -> None:
    """A cut may run through several pieces."""
    current, offset = next(cuts, None), 0
    for piece in pieces:
        if piece is None:
            offset += len(FOREIGN_TEXT)
            continue
        text, parts, position = piece.text, [], 0
        while current and current.start < offset + len(text):
            start, end = max(current.start - offset, 0), max(current.end - offset, 0)
            opening = current.opening if current.start >= offset else ""
            parts += [text[position:start], opening, _line_breaks_of(text[start:end])]
            position = end
            if end > len(text):
                break
            parts.append(current.closing)
            current = next(cuts, None)
        offset += len(text)
        piece.text = "".join([*parts, text[position:]])
        _mark_as_system_header(piece)


def _line_breaks_of(text: str) -> str:
    """The line breaks of the text, and the directives that have to last."""
    parts, position = [], 0
    for directive in _LASTING_DIRECTIVE.finditer(text) if "#" in text else ():
        parts += [_breaks(text[position : directive.start()]), directive[0]]
        position = directive.end()
    return "".join([*parts, _breaks(text[position:])])


def _breaks(text: str) -> str:
    return "\n" * (text.count("\n") + text.count(FOLDED_NEWLINE))


def _mark_as_system_header(piece: Piece) -> None:
    """Or compilers would warn of the parameters and private fields that nothing uses any more."""
    piece.flags = piece.flags or " 3"
    piece.text = _UNFLAGGED_MARKER.sub(r"\1 3", piece.text)
