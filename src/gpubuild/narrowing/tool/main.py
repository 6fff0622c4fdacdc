"""Leaves out of preprocessed text the declarations of torch's that the rest of it cannot use.

Working on the text of the build as written means that macros, `#if` tests and pasted names have
already had their effect, and that user code and the libraries that it uses pass through untouched.
"""

from __future__ import annotations

import gc
import hashlib
import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gpubuild.backends.host.markers import (
    fold_raw_strings,
    read_text,
    unfold_raw_strings,
    write_text,
)
from gpubuild.narrowing.tool.cutting import cut, joined_code
from gpubuild.narrowing.tool.facilities import drop_unused_facilities
from gpubuild.narrowing.tool.index import Index
from gpubuild.narrowing.tool.intrinsics import intrinsics_of_torch, spells_intrinsic
from gpubuild.narrowing.tool.lexing import Unreadable, words, written_words
from gpubuild.narrowing.tool.origins import Origins
from gpubuild.narrowing.tool.reach import Reach
from gpubuild.narrowing.tool.selection import Selection
from gpubuild.narrowing.tool.shortlist import adopt
from gpubuild.narrowing.tool.torch_layout import OPERATOR_LISTS, OPERATORS, Layout
from gpubuild.narrowing.tool.trap import TRAP_DECLARATION
from gpubuild.narrowing.tool.unit import File, Unit


class Settings(NamedTuple):
    layout: Layout
    standard_dirs: Sequence[str] = ()  # the C++ library's part of the compiler's search path
    system_dirs: Sequence[str] = ()
    for_device: bool = False
    empties_bodies: bool = True  # in host code; a device pass never needs them


class NotRead(Exception):
    """Code spells these names, and the operator headers for them were not on the shortlist."""


def narrow(
    text: str, settings: Settings, omitted: Mapping[str, Sequence[str]] | None = None
) -> tuple[str, dict[str, object]]:
    """The shorter text, and a report. `omitted` are the entries that each operator list lacked."""
    unit = Unit(fold_raw_strings(text))
    origins = Origins(unit, settings.layout, settings.standard_dirs, settings.system_dirs)
    if not origins.torch:
        return text, {"declarations": 0}
    pieces = [
        piece if piece.file in origins.torch else None
        for piece in unit.pieces
        if piece.file in origins.torch or not piece.is_blank
    ]
    index = Index(joined_code(pieces))
    users_words = _words_of(origins.users)
    intrinsics = intrinsics_of_torch(origins)
    foreign_words = users_words | _words_of(set(origins.system).difference(intrinsics))
    standard_words = _words_of(origins.standard)
    guesses = settings.empties_bodies and not settings.for_device
    selection = Selection(
        index, settings.for_device, Reach(index, users_words) if guesses else None
    )
    selection.run(foreign_words, standard_words)
    if unread := _unread_names(origins, settings.layout, omitted or {}, selection):
        raise NotRead(" ".join(sorted(unread)))
    cut(pieces, index, selection)
    unit.pieces[0].text += TRAP_DECLARATION if selection.emptied else ""
    left_out = words(index.code) | standard_words
    if guesses or settings.for_device:
        if intrinsics and not spells_intrinsic(intrinsics, selection.spelled):
            for file in intrinsics:
                file.clear()
        standard_words = drop_unused_facilities(origins, foreign_words, users_words)
    output = unit.render(lambda file: file in origins.torch or file.is_cleared)
    choices = sorted(f"{each.names}{each in selection.emptied}" for each in selection.kept)
    return unfold_raw_strings(output), {
        "declarations": len(index.declarations),
        "kept": sum(each.parent is None for each in selection.kept),
        "emptied": len(selection.emptied),
        "selection": hashlib.sha256("".join(choices).encode()).hexdigest(),
        # An error about one of these could be narrowing's fault and not the user's.
        "doubtful": sorted(
            (foreign_words & left_out) - selection.spelled_by_torch - standard_words
        ),
    }


def _words_of(files: Iterable[File]) -> set[str]:
    return written_words("".join(file.text for file in files))


def _unread_names(
    origins: Origins,
    layout: Layout,
    omitted: Mapping[str, Sequence[str]],
    selection: Selection,
) -> set[str]:
    """The names that the rule would have kept, had their headers been read."""
    unread: set[str] = set()
    read: set[str] = set()
    for name in origins.torch.values():
        read.add(name)
        for entry in omitted.get(name, ()):
            # One that comes after the list is too late for the code in between.
            for stem, namespace in layout.headers_of(entry, OPERATOR_LISTS[name]):
                if namespace in selection.opened and f"{OPERATORS}/{stem}.h" not in read:
                    unread |= selection.spelled.intersection(layout.operators[stem].split())
    return unread


def main(
    layout_path: str,
    system_dirs: str,
    bodies: str,
    standard_dirs: str,
    view: str,
    path: str,
    report_path: str,
    torch_root: str = "",
    shortlist: str = "",
    depfile: str = "",
    *preprocess_all: str,
) -> None:
    """With a `shortlist`, the last words are the command that preprocesses without it."""
    gc.disable()  # it would only walk the growing index, again and again
    settings = Settings(
        Layout.read(layout_path),
        standard_dirs.split(os.pathsep),
        system_dirs.split(os.pathsep),
        for_device=view != "host",
        empties_bodies=bodies == "used",
    )
    text, omitted = read_text(path), dict[str, list[str]]()
    if shortlist:
        text, omitted = adopt(text, torch_root, shortlist, depfile)
    try:
        try:
            text, report = narrow(text, settings, omitted)
        except NotRead as wanted:
            _run_quietly(preprocess_all)
            text, report = narrow(read_text(path), settings)
            report["not_shortlisted"] = str(wanted).split()
    except Unreadable:
        sys.exit("error: the brackets in torch's headers do not match")
    write_text(path, text)
    write_text(report_path, json.dumps(report))
    os._exit(0)  # to free the index would take a tenth of the time that it took to use it


def _run_quietly(command: Sequence[str]) -> None:
    """The first run has given the warnings."""
    import subprocess

    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        sys.stderr.buffer.write(done.stderr)
        sys.exit(done.returncode if done.returncode > 0 else 128 - done.returncode)
