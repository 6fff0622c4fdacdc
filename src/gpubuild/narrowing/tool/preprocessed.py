"""Splits preprocessed text by the file that each part came from, and joins it again.

The preprocessor writes a line marker, such as `# 1 "a.h" 1`, wherever it enters a file or returns
to one. Those markers give the tree of inclusions. The other modules edit the text of its pieces,
and `PreprocessedText.render` then writes the result with markers that still nest properly.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Iterator

from gpubuild.backends.host.lexing import LINE_MARKER
from gpubuild.backends.host.markers import QUOTED_PATH, unquote

# A line marker up to the end of its path, as in `# 12 "dir/a.h"`.
_LOCATION = re.compile(rf'\n# [0-9]+ "(?P<path>{QUOTED_PATH})"')
# The end of a marker that changes files, as in the `" 1 3 4` of `# 1 "/usr/include/a.h" 1 3 4`.
_FILE_CHANGE = re.compile(
    r"""
    "\ (?P<direction>[12])          # 1 enters a file, and 2 returns to one
    (?P<flags>(?:\ [34])*)          # 3 marks a system header, and 4 a C header
    (?=\n)
    """,
    re.VERBOSE,
)
_ENTERS = "1"


class Inclusion:
    """One inclusion of a file. A header that is read twice has two of these."""

    def __init__(self, parent: Inclusion | None, path: str) -> None:
        self.parent = parent  # the inclusion that holds the `#include`; None for the source
        self.path = path  # symbolic links are resolved in its folder, but not in its name
        self.pieces: list[Piece] = []
        self.is_cleared = False

    def clear(self) -> None:
        """Remove the file's own text. The files that it includes keep theirs."""
        self.is_cleared = True
        for piece in self.pieces:
            piece.text = ""

    @property
    def text(self) -> str:
        return "".join(piece.text for piece in self.pieces)


class Piece:
    """A stretch of one file's text, which ends at an `#include` or at the end of the file."""

    def __init__(self, file: Inclusion, text: str) -> None:
        self.file = file
        self.text = text
        # The three parts of the line marker before the text. The first piece has no marker.
        self.location = self.direction = self.flags = ""
        self.returns_from: Inclusion | None = None  # the file that ended just before this piece

    @property
    def is_blank(self) -> bool:
        """Whether it holds nothing but white space and line markers."""
        return not LINE_MARKER.sub("", self.text).strip()


class PreprocessedText:
    """The preprocessor's output for one source, as pieces in their original order."""

    def __init__(self, text: str) -> None:
        """Raw strings must have been folded, or a line of one could pass for a line marker."""
        real_folder = functools.cache(os.path.realpath)
        current = Inclusion(None, "")
        self.files = [current]
        self.pieces: list[Piece] = []
        markers = list(_markers_that_change_files(text))
        # Each piece ends where the next marker starts, and the last one ends with the text.
        first_end, *ends = [*(location.start() for location, _ in markers), len(text)]
        self._add_piece(current, text[:first_end])
        for (location, change), end in zip(markers, ends, strict=True):
            returns_from = None
            if change["direction"] == _ENTERS:
                folder, name = os.path.split(unquote(location["path"]))
                current = Inclusion(current, f"{real_folder(folder)}/{name}")
                self.files.append(current)
            elif current.parent:
                returns_from, current = current, current.parent
            piece = self._add_piece(current, text[change.end() : end])
            piece.location = location[0]
            piece.direction, piece.flags = change["direction"], change["flags"]
            piece.returns_from = returns_from

    def _add_piece(self, file: Inclusion, text: str) -> Piece:
        piece = Piece(file, text)
        self.pieces.append(piece)
        file.pieces.append(piece)
        return piece

    def render(self, may_omit: Callable[[Inclusion], bool]) -> str:
        """Join the pieces again, without the blank ones of the files that `may_omit` accepts.

        A file with no text left, in itself or in what it includes, loses its markers too.
        """
        omitted = {piece for piece in self.pieces if may_omit(piece.file) and piece.is_blank}
        shown: set[Inclusion] = set()
        for piece in self.pieces:
            file = None if piece in omitted else piece.file
            while file and file not in shown:
                shown.add(file)
                file = file.parent
        output = []
        for piece in self.pieces:
            if piece.location and piece.file in shown:
                if piece.returns_from is None or piece.returns_from in shown:
                    output.append(f"{piece.location} {piece.direction}{piece.flags}")
                elif piece not in omitted:
                    # The output never entered that file, so this marker only sets the line.
                    output.append(piece.location + piece.flags)
            if piece not in omitted:
                output.append(piece.text)
        return "".join(output)


def _markers_that_change_files(text: str) -> Iterator[tuple[re.Match[str], re.Match[str]]]:
    """Yield the two halves of each such marker: its `_LOCATION` and its `_FILE_CHANGE`."""
    # Most markers only set the line number, so it is quicker to search for the second half.
    for change in _FILE_CHANGE.finditer(text):
        line_start = text.rfind("\n", 0, change.start())
        after_quote = change.start() + 1
        if line_start >= 0 and (location := _LOCATION.fullmatch(text, line_start, after_quote)):
            yield location, change
