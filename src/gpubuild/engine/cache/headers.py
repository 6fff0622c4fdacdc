"""Whether a step would still read the same headers: none edited, none newly shadowed."""

from __future__ import annotations

import functools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpubuild.engine.cache.files import Files, under
from gpubuild.engine.cache.spellings import Tails
from gpubuild.engine.cache.store import Store
from gpubuild.engine.step import Blob, digest_of, fingerprint

_MANY = 500
_PROBED = re.compile(rb'__has_include\w*\s*\(\s*(?:[<"]([^>"\n]+)[>"]|(\w+))')
_NAMED_HEADER = re.compile(rb'[<"]([\w./+-]+)[>"]')
_CLOCK = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
_ASSEMBLER_READ = re.compile(rb'\.incbin\b|\.include[ \t]*\\?"')
_COMMENT_OR_STRING = re.compile(rb'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.S)


def reads_at_assembly(text: bytes) -> bool:
    """Whether `text` tells the assembler to read a file, which no depfile lists."""
    return b".inc" in text and _ASSEMBLER_READ.search(text) is not None


def is_volatile(text: bytes) -> bool:
    """Whether the same `text` may compile to something else tomorrow."""
    if not (b"__DATE__" in text or b"__TIME" in text or reads_at_assembly(text)):
        return False
    code = _COMMENT_OR_STRING.sub(rb"\1", text)
    return reads_at_assembly(code) or _CLOCK.search(code) is not None


# The names and digests of the files in each folder. A folder ends in its slash, or is empty.
Listing = dict[str, dict[str, str]]


def _split(path: str) -> tuple[str, str]:
    cut = path.rfind("/") + 1
    return path[:cut], path[cut:]


@dataclass(frozen=True)
class Candidates:
    """The files below one search folder that an include could find."""

    found: list[tuple[str, list[str]]]  # the names in each folder
    digest: str
    listed: list[str]  # the folders whose entries decide this


class HeaderSet:
    """Some of the files that a step read, and every name that could have led to them."""

    def __init__(self, root: str, digest: str, listing: Listing, probed: Sequence[str]) -> None:
        self.root, self.digest, self.listing = root, digest, listing
        self.folders = {folder.rstrip("/") or folder or "." for folder in listing}
        self.edited: list[str] | None = None
        self.size = sum(map(len, listing.values()))
        self._sought: list[tuple[str, Iterable[str]]] = [*listing.items()]
        self._sought += [(folder, (name,)) for folder, name in map(_split, probed)]
        self._candidates: dict[str, Candidates] = {}

    @functools.cached_property
    def _tails(self) -> Tails:
        return Tails.of(self._sought)

    def digests(self, root: str = "") -> dict[str, str]:
        folders = ((under(root, folder), names) for folder, names in self.listing.items())
        return {at + name: digest for at, names in folders for name, digest in names.items()}

    def could_find(self, path: str) -> bool:
        """Whether a file or folder of this name may be, or hold, one that an include asks for."""
        _, name = _split(path)
        below = self._tails.below.get(name)
        held = below.paths(path) if below else ()
        return name in self._tails.names or any(map(os.path.exists, held))

    def candidates(self, files: Files, base: str) -> Candidates:
        if base not in self._candidates:
            found, listed, pending = [], [], [(base, self._tails)]
            while pending:
                folder, tails = pending.pop()
                listed.append(under(self.root, folder))
                entries = files.listing(listed[-1])
                if names := entries & tails.names:
                    found.append((folder, sorted(names)))
                for part, below in tails.below.items():
                    # A folder that cannot be listed may still be passed through.
                    if part in entries or not (entries or folder == base):
                        pending.append((f"{folder}/{part}", below))
            found.sort()
            text = "\0".join([f"{at}\0{'/'.join(names)}" for at, names in found])
            digest = digest_of(os.fsencode(text)) if found else ""
            self._candidates[base] = Candidates(found, digest, listed)
        return self._candidates[base]


class Headers:
    """Records header sets in the store. Sources share the set of their installed headers."""

    def __init__(self, files: Files, store: Store) -> None:
        self._files = files
        self._store = store
        self._sets: dict[tuple[str, str], HeaderSet] = {}
        self._digests: dict[tuple[HeaderSet, tuple[str, ...]], str] = {}
        self._traits: dict[str, tuple[list[str], bool]] = {}

    def _scan(self, path: str) -> tuple[list[str], bool]:
        """The headers that this file probes for, and whether its meaning changes by itself."""
        if path not in self._traits:
            data, _ = self._files.read(path)
            probes = _PROBED.findall(data) if b"__has_include" in data else []
            names = [name for name, _ in probes if name]
            if any(macro for _, macro in probes):
                names += _NAMED_HEADER.findall(data)
            self._traits[path] = [os.fsdecode(name) for name in names], is_volatile(data)
        return self._traits[path]

    def record(self, root: str, paths: Sequence[str]) -> tuple[list[Blob], bool]:
        """Store what a step read, and say whether that is all its result depends on."""
        blobs, repeatable = [], True
        for absolute in (True, False):
            listing: Listing = defaultdict(dict)
            probed = set()
            for path in (path for path in paths if path.startswith("/") == absolute):
                full, (folder, name) = under(root, path), _split(path)
                names, volatile = self._scan(full)
                listing[folder][name] = digest = self._files.digest(full)
                repeatable = repeatable and bool(digest) and not volatile
                probed.update(names)
            text = json.dumps([listing, sorted(probed)], sort_keys=True)
            blobs.append(self._store.put(text.encode()))
        return blobs, repeatable

    def load(self, root: str, blobs: Iterable[Blob]) -> list[HeaderSet]:
        sets = []
        for blob in blobs:
            if (root, blob.digest) not in self._sets:
                listing, probed = json.loads(self._store.read(blob).decode())
                self._sets[root, blob.digest] = HeaderSet(root, blob.digest, listing, probed)
            sets.append(self._sets[root, blob.digest])
        return sets

    def edited(self, headers: HeaderSet) -> list[str]:
        if headers.edited is None:
            files, digests = self._files, headers.digests(headers.root)
            # Reading torch's thousands of headers would be most of a build with nothing to do.
            memo = headers.size > _MANY and fingerprint("checked", headers.root, headers.digest)
            vouched = memo and files.assume(digests, self._store.load(memo))
            edited = [path for path, digest in digests.items() if files.digest(path) != digest]
            if memo and not (vouched or edited) and (seal := files.seal(digests)):
                self._store.save(memo, seal)
            headers.edited = [path.removeprefix(under(headers.root, "")) for path in edited]
        return headers.edited

    def moved(self, sets: Iterable[HeaderSet] | None = None) -> list[str]:
        """Candidates for `sets`, by default for all, that came or went since they were listed."""
        among = list(self._sets.values() if sets is None else sets)
        return [p for p in self._files.moved() if any(each.could_find(p) for each in among)]

    def candidates(self, sets: Sequence[HeaderSet], search_dirs: Iterable[str]) -> list[Candidates]:
        """Every file that the includes could find. A new one may shadow an old one."""
        bases = self._bases(sets, search_dirs)
        return [each.candidates(self._files, base) for each in sets for base in bases]

    def candidates_digest(self, sets: Sequence[HeaderSet], search_dirs: Iterable[str]) -> str:
        """Stands for `candidates`. Those below absolute folders are many, and seldom change."""
        bases = self._bases(sets, search_dirs)
        absolute = tuple(base for base in bases if base.startswith("/"))
        own = [base for base in bases if not base.startswith("/")]
        digests = [each.candidates(self._files, base).digest for each in sets for base in own]
        return fingerprint(digests, [self._remembered(each, absolute) for each in sets])

    def _remembered(self, headers: HeaderSet, bases: tuple[str, ...]) -> str:
        """The digest of the candidates. It holds while the folders have the same entries."""
        if (headers, bases) not in self._digests:
            files = self._files
            memo = headers.size > _MANY and fingerprint("candidates", headers.digest, bases)
            listed, entries, digest = (memo and self._store.load(memo)) or ([], "", "")
            if entries != files.entries_digest(listed):
                found = [headers.candidates(files, base) for base in bases]
                digest = digest_of("".join([each.digest for each in found]).encode())
                if memo:
                    listed = sorted({folder for each in found for folder in each.listed})
                    self._store.save(memo, [listed, files.entries_digest(listed), digest])
            self._digests[headers, bases] = digest
        return self._digests[headers, bases]

    def _bases(self, sets: Sequence[HeaderSet], search_dirs: Iterable[str]) -> list[str]:
        """Where includes look. Headers that include "../x.h" spell one folder in many ways."""
        folders = {".", *search_dirs}.union(*(headers.folders for headers in sets))
        return sorted({self._files.plain_spelling(sets[0].root, folder) for folder in folders})
