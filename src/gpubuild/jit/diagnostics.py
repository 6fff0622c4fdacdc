"""Shows every error of an inline source, and puts errors and warnings at the author's lines."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpubuild.engine.messages import is_error
from gpubuild.errors import BuildError
from gpubuild.events import Event, Listener, SourceFinished
from gpubuild.jit.places import Piece, calling_files, origin_of

_MOST_ERRORS = 30
_MOST_LINES = 8  # of one message; a template's can have hundreds
_PLACE = re.compile(
    r"""
    (?<! [^\s] ) (?: \S*/jit/[0-9a-f]{32}/ )? (?P<file> \w+\.\w+ )
    (?: : (?P<gcc> [0-9]+ )                 # main.cpp:12:3
      | \( (?P<nvidia> [0-9]+ ) \)          # cuda.cu(12)
    )
    """,
    re.VERBOSE,
)
# NVIDIA's front end names another file only if it differs from that of the message.
_MENTION = re.compile(r"\bat line (?P<line>[0-9]+)(?: of (?P<file>[^\s)]+))?")
_GUTTER = re.compile(r"^ *(?P<line>[0-9]+)(?= \|)")  # gcc's `   12 | code`


class InlineDiagnostics:
    """Rewrites what compilers say of the files that were made of `pieces`."""

    def __init__(self, pieces: Sequence[Piece]) -> None:
        self._pieces = pieces
        self._callers = calling_files()  # events come on another thread
        self._origins: dict[Piece, tuple[str, int]] = {}

    def relaying(self, listener: Listener) -> Listener:
        def relay(event: Event) -> None:
            if isinstance(event, SourceFinished) and event.warnings:
                event = replace(event, warnings=self._rewritten(_messages(event.warnings)))
            listener(event)

        return relay

    @contextlib.contextmanager
    def all_errors(self) -> Iterator[None]:
        """Give a failed compile, whose cause is a heading and its first error, all of them."""
        try:
            yield
        except BuildError as error:
            errors = list(_errors(error.messages))
            if any(self._source_line(message[0]) for each in errors for message in each):
                shown = [self._shown(message) for each in errors[:_MOST_ERRORS] for message in each]
                if len(errors) > _MOST_ERRORS:
                    shown.append([f"and {len(errors) - _MOST_ERRORS} more errors"])
                heading, _, _ = error.cause.partition("\n")
                error.cause = f"{heading}\n{self._rewritten(shown)}"
                error.args = (error.cause,)
            raise

    def _piece_at(self, file: str, line: int) -> Piece | None:
        before = (each for each in self._pieces if each.file == file and each.first_line <= line)
        return max(before, key=lambda each: each.first_line, default=None)

    def _source_line(self, heading: str) -> str | None:
        """The line that a message is about, as gcc would quote it, if it is an inline source's."""
        file, line = _place_of(heading)
        if not (piece := self._piece_at(file, line)):
            return None
        text = piece.text.split("\n")[line - piece.first_line :]
        return f"{line:>5} | {text[0] if text else ''}"

    def _shown(self, message: list[str]) -> list[str]:
        """gcc cannot quote the source where it compiles preprocessed text."""
        quote = self._source_line(message[0]) if len(message) == 1 else None
        return [line[:1000] for line in [*message[:_MOST_LINES], *filter(None, [quote])]]

    def _authors(self, file: str, line: int) -> tuple[str, int]:
        if not (piece := self._piece_at(file, line)):
            return file, line
        if piece not in self._origins:
            self._origins[piece] = origin_of(piece, self._callers)
        name, first_line = self._origins[piece]
        return name, first_line + line - piece.first_line

    def _rewritten(self, messages: Sequence[list[str]]) -> str:
        lines = []
        for heading, *details in messages:
            file, _ = _place_of(heading)
            lines.append(self._with_mentions(_PLACE.sub(self._place, heading), file))
            lines += (self._detail(line, file) for line in details)
        return "\n".join(lines)

    def _place(self, place: re.Match[str]) -> str:
        file, line = place["file"], int(place["gcc"] or place["nvidia"])
        return (
            "{}:{}".format(*self._authors(file, line)) if self._piece_at(file, line) else place[0]
        )

    def _with_mentions(self, text: str, own_file: str) -> str:
        def mention(match: re.Match[str]) -> str:
            file, line = match["file"] or own_file, int(match["line"])
            is_inline = self._piece_at(file, line)
            return "at {}:{}".format(*self._authors(file, line)) if is_inline else match[0]

        return _MENTION.sub(mention, text)

    def _detail(self, line: str, file: str) -> str:
        if gutter := _GUTTER.match(line):
            _, number = self._authors(file, int(gutter["line"]))
            return f"{number:>{gutter.end()}}{line[gutter.end() :]}"
        return self._with_mentions(_PLACE.sub(self._place, line), file)


def _place_of(heading: str) -> tuple[str, int]:
    place = _PLACE.match(heading)
    return (place["file"], int(place["gcc"] or place["nvidia"])) if place else ("", 0)


def _messages(log: str) -> list[list[str]]:
    """Each line that starts at the margin, with the indented lines that follow it."""
    messages: list[list[str]] = []
    for line in filter(str.strip, log.splitlines()):
        if line[0].isspace() and messages:
            messages[-1].append(line)
        else:
            messages.append([line])
    return messages


def _errors(log: str) -> Iterator[list[list[str]]]:
    """Each error. For one inside a template, the line that gcc says led to it comes first."""
    context: list[list[str]] = []
    for message in _messages(log):
        if message[0].endswith("required from here"):
            context = [message]
        elif is_error(message[0]):
            yield [*context, message]
            context = []
        elif " warning: " in message[0]:
            context = []
