"""Finds, in the text of the files that a step read, the inputs that no depfile lists.

These are the headers that `__has_include` did not find, the copy of a `#pragma once` header that
gcc skipped, precompiled headers, the files that the assembler reads, and the clock.
"""

from __future__ import annotations

import functools
import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gpubuild.engine.cache import macros
from gpubuild.engine.cache.files import Files, signature, under
from gpubuild.engine.cache.store import Store
from gpubuild.engine.step import Step, fingerprint

# Raise it when more is found, so that what was recorded without that is not used.
VERSION = 1
# Checking a set of more headers than this is slow enough that the outcome is kept in the store.
LARGE_SET = 500

_PRECOMPILED = (".gch", ".pch")
# #include <a.h> or #include_next "a.h". To start with a fixed word makes a search quick.
_INCLUDED = re.compile(rb'include(?:_next)?[ \t]*[<"]([^>"\n\0]+)[>"]')
# #define NAME(x) and the lines that continue it
_DEFINED = re.compile(rb"define[ \t]+(\w+)(?:[^\n\\]+|\\\r?\n?)*")
# #define CONFIG "config.h"
_NAME_IN_MACRO = re.compile(r'#define \w+ +[<"]([^>"]+)[>"]')
_DIRECTIVE = re.compile(
    rb"""
    \# [ \t]* (?: define | if | elif ) \b     # #if HAS(<a.h>)
    (?: /\* .*? \*/ | \\ \r? \n | [^\n] )*    # a comment or a backslash continues the line
    """,
    re.VERBOSE | re.DOTALL,
)
# -DNAME=value, -DNAME(x)=value, or either one as the word after -D
_MACRO_ARGUMENT = re.compile(r"(?:-D|--define-macro=)?(\w+(?:\([^)]*\))?)=(.*)")
_TIME_MACRO = re.compile(rb"__(?:DATE|TIME|TIMESTAMP)__")
# asm(".incbin \"table.bin\"") or asm(".include \"macros.s\"")
_ASSEMBLER_READ = re.compile(
    rb"""
      \.incbin \b
    | \.include [ \t]* \\? "    # inside a C string, the quote is escaped
    """,
    re.VERBOSE,
)
# puts("http://a"); /* one */ // two
_COMMENT_OR_STRING = re.compile(
    rb"""
      (?P<string> " (?: [^"\\\n] | \\. )* " )    # matched so that // in it starts no comment
    | // [^\n]*
    | /\* .*? \*/
    """,
    re.VERBOSE | re.DOTALL,
)


def reads_at_assembly(text: bytes) -> bool:
    """Whether `text` tells the assembler to read a file, which no depfile lists."""
    return b".inc" in text and _ASSEMBLER_READ.search(text) is not None


def is_volatile(text: bytes) -> bool:
    """Whether `text` uses the time or an untracked file, so that its result must not be cached."""
    if not (b"__DATE__" in text or b"__TIME" in text or reads_at_assembly(text)):
        return False
    without_comments = _COMMENT_OR_STRING.sub(rb"\g<string>", text)
    return reads_at_assembly(without_comments) or _TIME_MACRO.search(without_comments) is not None


def _one_line(directive: bytes) -> str:
    joined = re.sub(rb"\\\r?\n|\0", b"", directive)
    return os.fsdecode(_COMMENT_OR_STRING.sub(rb"\g<string>", joined)).strip()


class _Text:
    """One file's content. Each thing is looked for once, when it is first asked for."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._mentions: dict[str, list[str]] = {}

    @functools.cached_property
    def is_volatile(self) -> bool:
        return is_volatile(self._data)

    @functools.cached_property
    def included(self) -> set[str]:
        return set(map(os.fsdecode, _INCLUDED.findall(self._data)))

    @functools.cached_property
    def definitions(self) -> list[tuple[bytes, bytes]]:
        """The name of each macro, and its directive without the `#`."""
        return [(match[1], match[0]) for match in _DEFINED.finditer(self._data)]

    @functools.cached_property
    def named_in_macros(self) -> set[str]:
        lines = (_one_line(b"#" + directive) for _, directive in self.definitions)
        return {match[1] for match in map(_NAME_IN_MACRO.match, lines) if match}

    def mentions(self, word: str) -> list[str]:
        if word not in self._mentions:
            spelled = os.fsencode(word)
            directives = _DIRECTIVE.findall(self._data) if spelled in self._data else []
            self._mentions[word] = [_one_line(each) for each in directives if spelled in each]
        return self._mentions[word]


class _Group:
    """Some files, and the answers about them. For a large group, the store keeps those."""

    def __init__(self, paths: Sequence[str], text: Callable[[str], _Text], known: dict[str, Any]):
        self.paths = paths
        self.answers = known
        self._text = text

    def answer(self, question: str, find: Callable[[], Any]) -> Any:
        if question not in self.answers:
            self.answers[question] = find()
        return self.answers[question]

    @functools.cached_property
    def texts(self) -> list[_Text]:
        return [self._text(path) for path in self.paths]

    @functools.cached_property
    def _definitions(self) -> dict[bytes, list[bytes]]:
        by_name = defaultdict(list)
        for text in self.texts:
            for name, directive in text.definitions:
                by_name[name].append(directive)
        return by_name

    def is_volatile(self) -> bool:
        return bool(self.answer("volatile", lambda: any(t.is_volatile for t in self.texts)))

    def mentions(self, word: str) -> list[str]:
        def find() -> list[str]:
            return sorted({line for text in self.texts for line in text.mentions(word)})

        return list(self.answer(f"mentions {word}", find))

    def definitions(self, word: str) -> list[str]:
        def find() -> list[str]:
            return [_one_line(b"#" + each) for each in self._definitions.get(os.fsencode(word), ())]

        return list(self.answer(f"definitions {word}", find))


@dataclass(frozen=True)
class Unlisted:
    """What a step depends on besides the files in its depfile."""

    twins: list[str]  # files that the compiler skipped because of their content
    tested_names: set[str]  # a file that appears under one of these names may change the result
    cacheable: bool
    untracked: str  # what the user should be told keeps it from the cache, if anything


def _macro_arguments(words: Iterable[str]) -> list[str]:
    """The macros that a command defines, as directives."""
    items = (item for w in words for item in (w.split(",") if w.startswith("-Wp,") else [w]))
    matches = filter(None, map(_MACRO_ARGUMENT.fullmatch, items))
    return [f"#define {match[1]} {match[2]}" for match in matches]


class Scanner:
    """Reads each file at most once in a build, and a large set of unchanged ones only once ever."""

    def __init__(self, files: Files, store: Store) -> None:
        self._files = files
        self._store = store
        self._text = functools.cache(lambda path: _Text(files.read(path)[0]))
        self._likeness = functools.cache(_likeness)
        self._listings = functools.cache(self._list)

    def scan(self, step: Step, digests: Sequence[Mapping[str, str]]) -> Unlisted:
        """Scan the files that `step` read, which come in groups of digests by path."""
        root = str(step.cwd or "")
        keys = [
            fingerprint("unlisted", VERSION, root, each) if len(each) > LARGE_SET else None
            for each in digests
        ]
        stored = [(key and self._store.load(key)) or {} for key in keys]
        groups = [
            _Group(list(each), lambda path: self._text(under(root, path)), dict(known))
            for each, known in zip(digests, stored, strict=True)
        ]
        unlisted = self._scan(step, groups, {d for each in digests for d in each.values()})
        for key, known, group in zip(keys, stored, groups, strict=True):
            paths = (under(root, path) for path in group.paths)
            if key and group.answers != known and not self._files.changed(paths):
                self._store.save(key, group.answers)
        return unlisted

    def _scan(self, step: Step, groups: Sequence[_Group], digests: set[str]) -> Unlisted:
        words = [word for argv in step.commands for word in argv if isinstance(word, str)]
        given = _macro_arguments(words)
        # The headers that the command names, by -include or as a macro's value.
        forced = {name for flag, name in itertools.pairwise(words) if flag == "-include"}
        named = forced | {match[1] for match in map(_NAME_IN_MACRO.match, given) if match}

        def mentions(word: str) -> list[str]:
            in_files = (line for group in groups for line in group.mentions(word))
            return [*in_files, *(line for line in given if word in line)]

        def definitions(word: str) -> list[str]:
            in_files = (line for group in groups for line in group.definitions(word))
            starts = (f"#define {word} ", f"#define {word}(")
            return [*in_files, *(line for line in given if line.startswith(starts))]

        try:
            tested = macros.tested_names(mentions, definitions)
        except macros.Unresolvable as macro:
            return Unlisted([], set(), False, f"a __has_include through the macro {macro}")
        if "-E" not in words:  # the preprocessor alone uses no precompiled header
            small = [group for group in groups if len(group.paths) <= LARGE_SET]
            sources = [self._text(under(str(step.cwd or ""), path)) for path in step.reads]
            texts = [*sources, *(text for group in small for text in group.texts)]
            included = named.union(*(text.included for text in texts))
            precompiled = {name + ending for name in included for ending in _PRECOMPILED}
            beside = {os.path.dirname(path) for path in step.reads}
            beside |= {os.path.dirname(p) for group in small for p in group.paths if p[0] != "/"}
            folders = (".", *sorted(beside), *(step.search_dirs or ()))
            if found := self._existing(str(step.cwd or ""), folders, precompiled):
                return Unlisted([], set(), False, f"the precompiled header {min(found)}")
            tested |= precompiled
        twins = self._twins(step, groups, named, digests)
        return Unlisted(twins, tested, not any(group.is_volatile() for group in groups), "")

    def _list(
        self, root: str, folders: tuple[str, ...], below: str
    ) -> list[tuple[str, frozenset[str]]]:
        """Return the path and the entries of the subfolder `below`, wherever it exists."""
        prefixes = {below if each in ("", ".") else under(each, below) for each in folders}
        listings = ((each, self._files.listing(under(root, each) or ".")) for each in prefixes)
        return sorted(listing for listing in listings if listing[1])

    def _existing(self, root: str, folders: tuple[str, ...], names: Iterable[str]) -> set[str]:
        """Return the paths that these names have in any of the folders."""
        paths = set()
        for name in names:
            cut = name.rfind("/") + 1
            for prefix, entries in self._listings(root, folders, name[:cut]):
                if name[cut:] in entries:
                    paths.add(prefix + name[cut:])
        return paths

    def _twins(
        self, step: Step, groups: Sequence[_Group], named: set[str], digests: set[str]
    ) -> list[str]:
        """Return the files that an include names and that were not read, but equal one that was.

        gcc takes such a file for the same `#pragma once` header, and leaves it out of the depfile.
        """
        root, searched = str(step.cwd or ""), (".", *(step.search_dirs or ()))

        def reached(names_by_folder: Mapping[str, set[str]]) -> set[str]:
            """The files that the includes in each folder's files could mean."""
            paths = self._existing(root, searched, set().union(*names_by_folder.values()))
            for folder, names in names_by_folder.items():
                paths |= self._existing(root, (folder,), names)
            return paths

        def twins_among(paths: set[str]) -> list[str]:
            read = [path for group in groups for path in group.paths]
            unread = paths.difference(read)
            if not unread:
                return []
            same_files = set(map(os.path.normpath, read))
            likenesses = {self._likeness(under(root, path)) for path in read}
            return sorted(
                path
                for path in unread
                if self._likeness(under(root, path)) in likenesses
                and os.path.normpath(path) not in same_files
                and self._files.digest(under(root, path)) in digests
            )

        def of_group(group: _Group) -> list[str]:
            names: dict[str, set[str]] = defaultdict(set)
            for path, text in zip(group.paths, group.texts, strict=True):
                folder = os.path.dirname(path)
                names[folder] |= text.included
                if not path.startswith("/"):
                    names[folder] |= text.named_in_macros
            return twins_among(reached(names))

        question = f"twins {fingerprint(searched)}"
        found = twins_among(reached({os.path.dirname(source): named for source in step.reads}))
        for group in groups:
            found += group.answer(question, functools.partial(of_group, group))
        return found


def _likeness(path: str) -> tuple[int, int] | None:
    """The size and the mtime in seconds, which gcc compares before it compares content."""
    found = signature(path)
    return found and (found[1], found[2] // 10**9)
