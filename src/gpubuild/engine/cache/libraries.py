"""Records the files that a link read, and checks later whether it would read the same ones.

The linker says what it read. A cached link goes stale if one of those files changes, or if a new
library shadows one of them. So the cache keeps the signature of every file that has such a name in
any folder of the search path. Libraries are too large to digest.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubuild.engine.cache.depfile import parse_depfile
from gpubuild.engine.cache.files import any_touched_since, signature, under
from gpubuild.engine.messages import LEFT_OUT
from gpubuild.engine.step import DEPFILE, LinkListing, Step

_LIBRARY_ENDINGS = (".so", ".a", ".dylib", ".tbd")
_THIN_ARCHIVE = b"!<thin>\n"
_BINARY = (b"\x7fELF", b"!<arch>")
_MEMBER_HEADER_BYTES = 60
_MAX_SCRIPT_BYTES = 1 << 20
# Each linker lays the first rule out in its own way, but all follow it with `lib/libfoo.a:`.
_PHONY_RULE = re.compile(r"^(.+):$", re.MULTILINE)
_OPENED = re.compile(
    r"""
      [Aa]ttempt\ to\ open\ (.+)\ succeeded$    # attempt to open lib/libfoo.a succeeded
    | ^opened\ script\ file\ (.+)$              # opened script file exports.map
    """,
    re.VERBOSE | re.MULTILINE,
)
# Apple's list is of a code, a path and a NUL, over and over. This code marks a file that was read.
_APPLE_INPUT = re.compile(r"\0\x10([^\0]+)")
# SEARCH_DIR("=/usr/local/lib") or SEARCH_DIR(lib)
_SEARCH_DIR = re.compile(r'SEARCH_DIR\s*\(\s*"?=?([^")]+?)"?\s*\)')


@dataclass(frozen=True)
class LibrarySnapshot:
    """What one run of a link read, ready to be saved in its manifest."""

    read: list[str]
    record: dict[str, Any]
    cacheable: bool
    untracked: str = ""  # what kept the files from being known, if anything did


def script_search_dirs(script: str) -> list[str]:
    """Return the folders that a linker script adds to the search path."""
    return _SEARCH_DIR.findall(script)


def _head(path: str, size: int) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read(size)
    except OSError:
        return b""


def _thin_members(root: str, path: str) -> list[str]:
    """Return the files that a thin archive names in place of holding them."""
    if _head(under(root, path), len(_THIN_ARCHIVE)) != _THIN_ARCHIVE:
        return []
    data, position = Path(root, path).read_bytes(), len(_THIN_ARCHIVE)
    # The table of symbols comes first, if there is one, and then that of names, which is called //.
    while data[position : position + 1] == b"/":
        header = data[position : position + _MEMBER_HEADER_BYTES]
        position += _MEMBER_HEADER_BYTES
        size = int(header[48:58]) if header[48:58].strip().isdigit() else 0
        if header.startswith(b"//"):
            names = os.fsdecode(data[position : position + size]).split("/\n")[:-1]
            return [under(os.path.dirname(path), name) for name in names]
        position += size + size % 2
    return []


def _with_thin_members(root: str, paths: Iterable[str]) -> list[str]:
    """Return `paths`, and the members of the thin archives among them. No linker lists all."""
    found = dict.fromkeys(paths)
    pending = list(found)
    while pending:
        members = [each for each in _thin_members(root, pending.pop()) if each not in found]
        found.update(dict.fromkeys(members))
        pending += members
    return list(found)


def _listed(listing: LinkListing, root: str, folder: Path, log: str) -> list[str]:
    """Return the paths in the linker's account of what it read, as it spelled them."""
    if listing == "verbose":
        if LEFT_OUT in log:
            return []  # the part that was left out may name a library
        return [library or script for library, script in _OPENED.findall(log)]
    depfile = folder / DEPFILE
    text = os.fsdecode(depfile.read_bytes()) if depfile.exists() else ""
    if listing == "apple":
        return _APPLE_INPUT.findall(text)
    # lld escapes a name for make, and GNU's linkers do not.
    return [
        name if os.path.exists(under(root, name)) else " ".join(parse_depfile(f"rule: {name}"))
        for name in _PHONY_RULE.findall(text)
    ]


def _spellings(path: str, folders: Iterable[str]) -> Iterator[str]:
    """Yield the names that a search may have tried on its way to `path`."""
    name = os.path.basename(path)
    yield name
    stem, ending = os.path.splitext(name)
    if ending in _LIBRARY_ENDINGS:
        yield from (stem + other for other in _LIBRARY_ENDINGS)
    # A name may hold a folder, as in INPUT(sub/libfoo.a).
    below = [path[len(folder) + 1 :] for folder in folders if path.startswith(f"{folder}/")]
    if below and ".." not in (shortest := min(below, key=len)):
        yield shortest


def _signatures(
    root: str, read: Iterable[str], folders: Iterable[str], names: list[str]
) -> dict[str, str]:
    """Return the signature of each file in `read`, and of each that a search for `names` meets."""
    existing = [folder for folder in folders if os.path.isdir(under(root, folder))]
    paths = [f"{folder}/{name}".removeprefix("./") for folder in existing for name in names]
    # Nearly all are missing, and `access` is the quickest to say so.
    candidates = [path for path in paths if os.access(under(root, path), os.F_OK)]
    return {path: str(signature(under(root, path))) for path in (*read, *candidates)}


def snapshot_libraries(step: Step, folder: Path, log: str, started_ns: int) -> LibrarySnapshot:
    """Record what a link has just read. It began at `started_ns`, and `folder` is its own."""
    assert step.libraries
    root = str(step.cwd or "")
    listed = _listed(step.libraries.listing, root, folder, log)
    if not listed:
        return LibrarySnapshot([], {}, False, "a linker that did not say what it read")
    # The key covers the files in the private folder. Its name is random, and so matches no other.
    # Relative paths stay so, which lets a copy of the project in another folder hit.
    read = _with_thin_members(root, [path for path in listed if f"/{folder.name}/" not in path])
    searched = [*step.libraries.folders]
    for path in (under(root, each) for each in read):
        if not _head(path, len(_THIN_ARCHIVE)).startswith((*_BINARY, _THIN_ARCHIVE)):
            searched += script_search_dirs(os.fsdecode(_head(path, _MAX_SCRIPT_BYTES)))
    names = sorted({name for path in read for name in _spellings(path, searched)})
    # A script's INPUT is looked for beside the script, and in the working folder.
    folders = sorted({".", *searched, *map(os.path.dirname, read)} - {""})
    signatures = _signatures(root, read, folders, names)
    existing = list(filter(os.path.exists, (under(root, path) for path in signatures)))
    # lld shortens `link/../lib` to `lib`, which may not exist. The search finds such a file too.
    found_names = set(map(os.path.basename, existing))
    if lost := [path for path in read if os.path.basename(path) not in found_names]:
        return LibrarySnapshot([], {}, False, f"{lost[0]}, which the linker read and is not there")
    record = {"read": read, "folders": folders, "names": names, "signatures": signatures}
    # The linker may have seen an older state of a file that changed while it ran.
    return LibrarySnapshot(read, record, not any_touched_since(existing, started_ns))


def changed_library(step: Step, record: dict[str, Any]) -> str | None:
    """Return a file that has changed, appeared or vanished since `record` was made."""
    root = str(step.cwd or "")
    then = record["signatures"]
    now = _signatures(root, record["read"], record["folders"], record["names"])
    return next((path for path in then | now if then.get(path) != now.get(path)), None)
