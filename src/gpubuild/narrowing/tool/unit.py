"""Preprocessed text as a tree of files, and the text again once some of them have changed."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable

from gpubuild.backends.host.markers import unquote
from gpubuild.narrowing.tool.lexing import LINE_MARKER

_MARKER = re.compile(r'\n# [0-9]+ "([^"\\\n]*(?:\\.[^"\\\n]*)*)"')
# The end of a marker that enters a file (1) or returns to one (2).
_MOVE = re.compile(r'" ([12])((?: [34])*)(?=\n)')


class File:
    """One inclusion of a file."""

    def __init__(self, parent: File | None, path: str) -> None:
        self.parent = parent
        self.path = path  # with the links in its folder resolved
        self.pieces: list[Piece] = []
        self.is_cleared = False

    def clear(self) -> None:
        self.is_cleared = True
        for piece in self.pieces:
            piece.text = ""

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)


class Piece:
    """The text of a file between two of its includes."""

    def __init__(self, file: File, text: str) -> None:
        self.file = file
        self.text = text
        self.marker = self.move = self.flags = ""  # the three parts of the marker before it
        self.left: File | None = None  # the file that ended just before

    @property
    def is_blank(self) -> bool:
        return not LINE_MARKER.sub("", self.text).strip()


class Unit:
    def __init__(self, text: str) -> None:
        """Raw strings must have been folded."""
        real_folder = functools.cache(os.path.realpath)
        current = File(None, "")
        self.files = [current]
        self.pieces: list[Piece] = []
        first, *rest = _split_at_includes(text)
        self._add(current, first)
        for start in range(0, len(rest), 5):
            marker, spelled, move, flags, body = rest[start : start + 5]
            left = None
            if move == "1":
                folder, name = os.path.split(unquote(spelled))
                current = File(current, f"{real_folder(folder)}/{name}")
                self.files.append(current)
            elif current.parent:
                left, current = current, current.parent
            piece = self._add(current, body)
            piece.marker, piece.move, piece.flags, piece.left = marker, move, flags, left

    def _add(self, file: File, text: str) -> Piece:
        piece = Piece(file, text)
        self.pieces.append(piece)
        file.pieces.append(piece)
        return piece

    def render(self, may_vanish: Callable[[File], bool]) -> str:
        """The text, less every trace of the files that may vanish and have nothing left in them."""
        shown: set[File] = set()
        blank = {piece for piece in self.pieces if may_vanish(piece.file) and piece.is_blank}
        for piece in self.pieces:
            file = None if piece in blank else piece.file
            while file and file not in shown:
                shown.add(file)
                file = file.parent
        output = []
        for piece in self.pieces:
            if piece.marker and piece.file in shown:
                if piece.left is None or piece.left in shown:
                    output.append(f"{piece.marker} {piece.move}{piece.flags}")
                elif piece not in blank:
                    output.append(piece.marker + piece.flags)
            if piece not in blank:
                output.append(piece.text)
        return "".join(output)


def _split_at_includes(text: str) -> list[str]:
    """The first text, then for each boundary: its marker, path, move, flags and the next text."""
    parts, position = [], 0
    # Most markers are no boundary, so look for the end of the line first.
    for move in _MOVE.finditer(text):
        start = text.rfind("\n", 0, move.start())
        if start >= 0 and (marker := _MARKER.fullmatch(text, start, move.start() + 1)):
            parts += [text[position:start], marker[0], marker[1], move[1], move[2]]
            position = move.end()
    return [*parts, text[position:]]
