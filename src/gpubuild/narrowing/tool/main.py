"""The narrower's entry point: it rewrites one preprocessed file, and writes a report on it.

It works on the preprocessor's output, so macros, `#if` and token pasting have already had their
effect. The user's code passes through unchanged, except that nvcc's host pass loses the bodies of
its kernels. `narrow` takes these steps:

1. `preprocessed` splits the text by file, and `origins` picks out torch's files.
2. `index` lists their declarations, with the help of `lexing`, `statements` and `declarations`.
3. `rule` decides which declarations stay, with the help of `effects` and `required_classes`.
4. Meanwhile `reachability` and `uses` guess which functions are called. The others lose their
   bodies, as `bodies` and `trap` describe. `selection` skips steps 2 to 4 after most edits.
5. `cutting` edits the text of torch's files.
6. `intrinsics` and `libstdcxx` remove system headers that only the removed code needed.

Two modules run earlier. `torch_layout` examines each installation of torch once, and `shortlist`
spares the preprocessor most of the operator headers.
"""

from __future__ import annotations

import gc
import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gpubuild.backends.cuda import kernel_bodies
from gpubuild.backends.host.lexing import ParseError, words
from gpubuild.backends.host.markers import (
    fold_raw_strings,
    read_text,
    unfold_raw_strings,
    write_text,
)
from gpubuild.narrowing.tool.cutting import cut, joined_code
from gpubuild.narrowing.tool.intrinsics import (
    drop_intrinsics_if_unused,
    intrinsics_headers_of_torch,
)
from gpubuild.narrowing.tool.libstdcxx import drop_unused_components
from gpubuild.narrowing.tool.origins import Origins, words_of
from gpubuild.narrowing.tool.preprocessed import PreprocessedText
from gpubuild.narrowing.tool.rule import LOOKED_UP_IMPLICITLY
from gpubuild.narrowing.tool.selection import Question, select
from gpubuild.narrowing.tool.shortlist import restore_list_paths
from gpubuild.narrowing.tool.torch_layout import OPERATOR_LISTS, OPERATORS, TorchLayout
from gpubuild.narrowing.tool.trap import TRAP_DECLARATION


class NarrowerOptions(NamedTuple):
    layout: TorchLayout
    standard_dirs: Sequence[str] = ()  # the C++ library's part of the compiler's search path
    system_dirs: Sequence[str] = ()  # the headers of the C library, Python and the GPU toolkit
    for_device: bool = False  # whether the text was preprocessed for a GPU target
    empties_bodies: bool = True  # for host code only, since a device pass always empties them
    empties_kernels: bool = False  # for nvcc's host pass, which has no use for their bodies


class ShortlistMiss(Exception):
    """The code spells names from operator headers that the shortlist omitted."""

    def __init__(self, names: list[str]) -> None:
        super().__init__(" ".join(names))
        self.names = names


def narrow(
    text: str,
    options: NarrowerOptions,
    omitted: Mapping[str, Sequence[str]] | None = None,
    selection_path: str | None = None,
) -> tuple[str, dict[str, object]]:
    """Return the narrowed text and a report.

    `omitted` has the entries that the shortlist left out of each operator list, and
    `selection_path` is as `select` takes it. The report has these keys, or only the first if the
    source includes none of torch's headers:

    declarations  how many declarations torch's headers make at namespace scope
    kept          how many of those stay
    emptied       how many functions lose their bodies
    selection     a hash of what stays, under which the build remembers a failed compile
    doubtful      the words that foreign code shares only with text that was removed; an error
                  about one of them could be the narrower's fault and not the user's
    """
    # With the bodies gone first, no word in them can change what the host's text keeps.
    needed = kernel_bodies.for_host(text) if options.empties_kernels else text
    source = PreprocessedText(fold_raw_strings(needed))
    origins = Origins(source, options.layout, options.standard_dirs, options.system_dirs)
    if not origins.torch:
        return text, {"declarations": 0}
    pieces = [
        piece if piece.file in origins.torch else None
        for piece in source.pieces
        if piece.file in origins.torch or not piece.is_blank
    ]
    code = joined_code(pieces)

    user_words = words_of(origins.user)
    intrinsics = intrinsics_headers_of_torch(origins)
    foreign_words = user_words | words_of(set(origins.system).difference(intrinsics))
    standard_words = words_of(origins.standard)
    torch_names = {word for word in words(code) if not word[0].isdigit()}
    guesses_calls = options.empties_bodies and not options.for_device
    question = Question(
        code,
        foreign_words & torch_names,
        standard_words & torch_names,
        user_words & torch_names if guesses_calls else None,
        options.for_device,
    )
    selection = select(question, selection_path)
    spelled = foreign_words.union(standard_words, LOOKED_UP_IMPLICITLY, selection.spelled_by_torch)
    opened = set(selection.open_namespaces)
    if missed := _names_missed(origins, options.layout, omitted or {}, spelled, opened):
        raise ShortlistMiss(sorted(missed))

    cut(pieces, iter(selection.cuts))
    if selection.emptied:
        source.pieces[0].text += TRAP_DECLARATION
    kept_standard_words = standard_words
    if options.empties_bodies or options.for_device:
        drop_intrinsics_if_unused(intrinsics, spelled)
        kept_standard_words = drop_unused_components(origins, foreign_words, user_words)
    output = source.render(may_omit=lambda file: file in origins.torch or file.is_cleared)

    removed_words = (torch_names | standard_words).difference(
        selection.spelled_by_torch, kept_standard_words
    )
    return unfold_raw_strings(output), {
        "declarations": selection.declarations,
        "kept": selection.kept,
        "emptied": selection.emptied,
        "selection": selection.digest,
        "doubtful": sorted(foreign_words & removed_words),
    }


def _names_missed(
    origins: Origins,
    layout: TorchLayout,
    omitted: Mapping[str, Sequence[str]],
    spelled: set[str],
    open_namespaces: set[str],
) -> set[str]:
    """Return the names that the rule would have kept, had their headers been read."""
    missed: set[str] = set()
    # The source may include an omitted header by itself. That counts only if it comes before the
    # list, since otherwise the code between the two would lack its declarations.
    read_so_far: set[str] = set()
    for header in origins.torch.values():
        read_so_far.add(header)
        for entry in omitted.get(header, ()):
            for stem, namespace in layout.headers_of(entry, OPERATOR_LISTS[header]):
                if namespace in open_namespaces and f"{OPERATORS}/{stem}.h" not in read_so_far:
                    missed |= spelled.intersection(layout.operators[stem].split())
    return missed


def main(
    layout_path: str,
    system_dirs: str,
    bodies: str,
    standard_dirs: str,
    view: str,
    path: str,
    report_path: str,
    selection_path: str,
    torch_root: str = "",
    shortlist: str = "",
    depfile: str = "",
    *preprocess_all: str,
) -> None:
    """Narrow the file at `path` in place, write the report as JSON, and end the process.

    The arguments come from a command line. The two lists of folders are separated as in PATH.
    `bodies` says which bodies stay, "used" or "all". `view` is "device", "host", or "launches" for
    a host pass that does without the bodies of kernels.

    The arguments from `torch_root` on are given if the file was preprocessed with a shortlist.
    `shortlist` is its folder, and `preprocess_all` is the command that writes `path` without it.
    If that command has to run, the report lists the names that it ran for as "not_shortlisted".
    """
    gc.disable()  # The collector would only walk the growing index, again and again.
    options = NarrowerOptions(
        TorchLayout.read(layout_path),
        standard_dirs.split(os.pathsep),
        system_dirs.split(os.pathsep),
        for_device=view == "device",
        empties_kernels=view == "launches",
        empties_bodies=bodies == "used",
    )
    text = read_text(path)
    omitted: dict[str, list[str]] = {}
    if shortlist:
        text, omitted = restore_list_paths(text, torch_root, shortlist, depfile)
    try:
        try:
            text, report = narrow(text, options, omitted, selection_path)
        except ShortlistMiss as miss:
            _preprocess_again(preprocess_all)
            text, report = narrow(read_text(path), options, None, selection_path)
            report["not_shortlisted"] = miss.names
    except ParseError:
        sys.exit("error: the brackets in torch's headers do not match")
    write_text(path, text)
    if not report["declarations"]:
        write_text(selection_path, "")
    write_text(report_path, json.dumps(report))
    os._exit(0)  # A normal exit would free the index, which adds a tenth to the time.


def _preprocess_again(command: Sequence[str]) -> None:
    """Show the command's output only if it fails, since the first run has shown the warnings."""
    import subprocess  # Most runs do not need it, and it is slow to import.

    done = subprocess.run(command, capture_output=True, check=False)
    if done.returncode:
        sys.stderr.buffer.write(done.stderr)
        # A negative code is a signal, which is reported as a shell would report it.
        sys.exit(done.returncode if done.returncode > 0 else 128 - done.returncode)
