"""What the user asks an installer for: packages, requirements files, constraints and options.

The installer still reads all of it. This reading only decides what goes in first and what is built
again, so whatever is not understood here is left for the installer to accept or to report.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import sys
import urllib.request
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from http.client import HTTPException
from pathlib import Path
from urllib.parse import parse_qs, unquote, urljoin, urlsplit

from packaging.markers import Marker
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.machine.python import Python

_FILES = ("-r", "--requirement", "--requirements")
_CONSTRAINTS = ("-c", "--constraint", "--constraints")
_EDITABLES = ("-e", "--editable")
_FIND_LINKS = ("-f", "--find-links")
# These name packages in files of other formats, as uv's `-r` can too.
_OTHER_LISTS = ("--group", "--extra", "--requirements-from-script")
_OTHER_FORMATS = (".toml", ".py", ".cfg")
# These concern the command as a whole. With `--exact`, a part of it would remove the other parts.
_WHOLE_SWITCHES = ("--exact", "--all-extras", "--force-reinstall", "--reinstall", "--check")
# A word that follows one of these is a package. After any other option it is taken for the value.
_SWITCHES = (
    *("-U", "--upgrade", "--no-deps", "--no-index", "--pre", "--user", "--require-hashes"),
    *("-v", "--verbose", "-q", "--quiet", "--no-build-isolation", "--no-cache-dir", "--no-cache"),
    *_WHOLE_SWITCHES,
)
_ARCHIVES = (".whl", ".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_URL_SCHEMES = ("http://", "https://", "file:")


@dataclass(frozen=True)
class Wanted:
    """One requirement. A folder or a URL may have no name until it is built."""

    line: str  # as a requirements file holds it, with its hashes and unexpanded variables
    name: str | None = None
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    location: str | None = None  # a path or a URL
    marker: Marker | None = None
    is_typed: bool = False  # it is on the command line, and not in a file

    @property
    def is_source(self) -> bool:
        """Whether this is a folder, a repository or an sdist. A bare name may be an sdist too."""
        return self.location is not None and not _file_name(self.location).endswith(".whl")

    def applies_to(self, python: Python) -> bool:
        version = "{}.{}".format(*python.version)
        facts = {"python_version": version, "python_full_version": f"{version}.0", "extra": ""}
        try:
            return self.marker is None or self.marker.evaluate(facts)
        except ValueError:  # a comparison that has no meaning
            return True

    @property
    def as_constraint(self) -> str:
        """The line of a constraints file, which takes no extras and needs no hashes."""
        return f"{self.name}{self.specifier}" + (f" ; {self.marker}" if self.marker else "")


@dataclass
class Request:
    """One install command, with its requirements files read."""

    arguments: list[str] = field(default_factory=list)  # all of it, for the installer
    options: list[str] = field(default_factory=list)  # those that suit any part of it too
    file_options: list[str] = field(default_factory=list)  # lines such as `--index-url URL`
    wanted: list[Wanted] = field(default_factory=list)
    constraints: list[Wanted] = field(default_factory=list)
    option_words: list[str] = field(default_factory=list)  # both kinds, with variables expanded

    def has_option(self, *names: str) -> bool:
        return any(split_option(word)[0] in names for word in self.option_words)

    def values_of(self, name: str) -> list[str]:
        return [value for option, value, _ in _grouped(self.option_words) if option == name]

    @property
    def has_hashes(self) -> bool:
        return self.has_option("--require-hashes") or any("--hash" in w.line for w in self.wanted)


def split_option(word: str) -> tuple[str, str | None]:
    """An option's name and the value that is attached to it, as in `-rFILE` and `--cert=FILE`."""
    if word.startswith("--"):
        name, equals, value = word.partition("=")
        return name, value if equals else None
    return word[:2], word[2:].removeprefix("=") or None


def _grouped(words: Sequence[str]) -> Iterator[tuple[str | None, str, list[str]]]:
    """Each option's name, its value and its words. A package has None for a name."""
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        if not word.startswith("-"):
            yield None, word, [word]
            continue
        name, value = split_option(word)
        has_next = bool(remaining) and (remaining[0] == "-" or not remaining[0].startswith("-"))
        if value is None and has_next and name not in _SWITCHES:
            value = remaining.pop(0)
            yield name, value, [word, value]
        else:
            yield name, value or "", [word]


def _file_name(location: str) -> str:
    return unquote(re.split("[#?]", location)[0].rpartition("/")[2])


def _logical_lines(content: bytes) -> Iterator[str]:
    """The lines of a requirements file, joined where they are continued and without comments."""
    # JSON may have the same byte order marks. PowerShell's `pip freeze >` writes UTF-16.
    text = content.decode(json.detect_encoding(content), "replace")
    lines = ("" if line.lstrip().startswith("#") else line for line in text.splitlines())
    for line in ("\n".join(lines) + "\n").replace("\\\n", "").splitlines():
        if stripped := re.sub(r"\s#.*", "", line).strip():
            yield stripped


def _parse(line: str, text: str, is_typed: bool, is_editable: bool = False) -> Wanted:
    """Describe the requirement `text`, which is `line` without its options."""
    try:
        found = Requirement(text)
    except InvalidRequirement:
        pass
    else:
        if found.url or not (is_editable or found.name.endswith(_ARCHIVES)):
            name = canonicalize_name(found.name)
            return Wanted(line, name, found.specifier, found.url, found.marker, is_typed)
    location = re.sub(r"\[[^/]*\]$", "", text.partition(";")[0].strip())
    file = _file_name(location)
    egg = parse_qs(location.partition("#")[2]).get("egg", [""])[0].partition("[")[0]
    named = file.partition("-")[0] if file.endswith(".whl") else egg
    return Wanted(line, canonicalize_name(named) or None, location=location, is_typed=is_typed)


class _Reader:
    """Fills a `Request`. `inside` is always the chain of files that led to the words in hand."""

    def __init__(self, environment: Environment, scratch: Path) -> None:
        self.request = Request()
        self._environment = environment
        self._scratch = scratch

    def _expanded(self, text: str) -> str:
        return re.sub(r"\$\{([A-Z0-9_]+)\}", lambda m: self._environment.get(m[1]) or m[0], text)

    def _rereadable(self, name: str) -> str:
        """The name itself, or that of a copy if it is a pipe, which can be read only once."""
        path = Path(self._environment.absolute(name))
        if name != "-" and not path.is_fifo():
            return name
        copy = self._scratch / f"piped-{len(self.request.arguments)}.txt"
        copy.write_bytes(sys.stdin.buffer.read() if name == "-" else path.read_bytes())
        return str(copy)

    def command_line(self, words: Sequence[str]) -> None:
        request = self.request
        for name, value, group in _grouped(words):
            if name in (*_FILES, *_CONSTRAINTS) and value:
                group = [name, self._rereadable(value)]
                self._file(group[1], name in _CONSTRAINTS, ())
            elif name is None or name in _EDITABLES:
                is_editable = name is not None
                request.wanted.append(self._typed(value, is_editable))
            elif name not in (*_OTHER_LISTS, *_WHOLE_SWITCHES):
                request.options += group
                request.option_words += group
            request.arguments += group

    def _typed(self, text: str, is_editable: bool) -> Wanted:
        """A path is written as a URL, since a line of a file could not hold every path."""
        path = Path(self._environment.absolute(text))
        is_path = is_editable or os.sep in text or text.startswith(".") or text.endswith(_ARCHIVES)
        if is_path and os.path.exists(path):
            text = path.as_uri()
        return _parse(f"-e {text}" if is_editable else text, text, True, is_editable)

    def _file(self, name: str, is_constraints: bool, inside: tuple[str, ...]) -> None:
        if inside and inside[-1].startswith(_URL_SCHEMES):
            name = urljoin(inside[-1], name)
        elif not name.startswith(_URL_SCHEMES):
            folder = os.path.dirname(inside[-1]) if inside else ""
            name = self._environment.absolute(os.path.join(folder, name))
        if name in inside or name.endswith(_OTHER_FORMATS):
            return
        for line in _logical_lines(_content(name)):
            with contextlib.suppress(
                ValueError
            ):  # such as an open quote, which the installer judges
                self._line(line, is_constraints, (*inside, name))

    def _line(self, line: str, is_constraints: bool, inside: tuple[str, ...]) -> None:
        request, text = self.request, self._expanded(line)
        listed = request.constraints if is_constraints else request.wanted
        if not text.startswith("-"):
            listed.append(_parse(line, re.split(r"\s+--(?=[a-z])", text)[0], is_typed=False))
            return
        words = shlex.split(text)
        name, value, _ = next(_grouped(words))
        beside = Path(os.path.dirname(inside[-1]), value)
        if name in (*_FILES, *_CONSTRAINTS):
            self._file(value, is_constraints or name in _CONSTRAINTS, inside)
        elif name in _EDITABLES:
            listed.append(_parse(line, value, is_typed=False, is_editable=True))
        elif name in _FIND_LINKS and os.path.exists(beside):
            request.file_options.append(f"--find-links {beside.as_uri()}")
            request.option_words += ["--find-links", str(beside)]
        else:
            request.file_options.append(line)
            request.option_words += words


def _content(name: str) -> bytes:
    if urlsplit(name).scheme:
        try:
            with urllib.request.urlopen(name, timeout=15) as response:
                return bytes(response.read())
        except (OSError, ValueError, HTTPException):
            return b""  # the installer may have a password or a certificate for it
    try:
        return Path(name).read_bytes()
    except OSError as error:
        raise UsageError(
            f"the requirements file {name} cannot be read: {error.strerror}", "correct its path"
        ) from None


def read_request(words: Sequence[str], environment: Environment, scratch: Path) -> Request:
    """Read the arguments of `pip install`. `scratch` must last until the installer has run."""
    reader = _Reader(environment, scratch)
    reader.command_line(words)
    return reader.request
