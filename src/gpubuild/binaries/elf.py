"""ELF files, read without loading them. No size or offset in the file is trusted."""

from __future__ import annotations

import contextlib
import io
import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Data = bytes | mmap.mmap
MAGIC = b"\x7fELF"

_GLOBAL = 1
_NEEDED, _RPATH, _RUNPATH = 1, 15, 29
_WEAK_VERSION = 2
_MAX_ENTRIES = 2**12  # of a dynamic section or a list of versions


class Damaged(Exception):
    """A file breaks the rules of its own format."""


@dataclass(frozen=True)
class Symbols:
    defined: set[bytes]
    needed: set[bytes]  # weak references aside, since they may stay unresolved


@dataclass(frozen=True)
class Linkage:
    """What the loader reads."""

    processor: str
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    runpath: tuple[str, ...]
    needed_versions: tuple[tuple[str, str], ...]  # as ("libc.so.6", "GLIBC_2.34")
    versions: frozenset[str]


@contextlib.contextmanager
def mapped(path: str | Path) -> Iterator[Data]:
    """A file's content. Libraries reach gigabytes, and only a little of each is read."""
    with open(path, "rb") as file:
        if not file.read(1):
            yield b""
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


@contextlib.contextmanager
def _parsing() -> Iterator[None]:
    from elftools.common.exceptions import ELFError
    from elftools.construct import ConstructError

    try:
        yield
    except (
        ELFError,
        ConstructError,
        struct.error,
        ValueError,
        OverflowError,
        LookupError,
    ) as error:
        raise Damaged(f"its ELF tables cannot be read ({error})") from None


class _Names:
    """A string table. Names may share their ends, but not so much that they fill the memory."""

    def __init__(self, table: bytes) -> None:
        self._table = table
        self._room = 2**24 + 8 * len(table)

    def whole(self) -> list[bytes]:
        return self._table.split(b"\0")

    def __getitem__(self, offset: int) -> bytes:
        name = self._table[offset : self._table.index(0, offset)]
        self._room -= len(name)
        if self._room < 0:
            raise Damaged("its names overlap")
        return name


class Elf:
    """pyelftools reads the headers. Its objects for each of torch's symbols would take seconds."""

    def __init__(self, data: Data) -> None:
        from elftools.elf.elffile import ELFFile

        self._data = data
        with _parsing():
            stream: Any = io.BytesIO(data) if isinstance(data, bytes) else data
            file: Any = ELFFile(stream)
            self.header = file.header
            self._order = "<" if file.little_endian else ">"
            self._wide = file.elfclass == 64
            layout = file.structs.Elf_Shdr
            size = layout.sizeof()
            table = self._slice(self.header["e_shoff"], file.num_sections() * size)
            if not table:
                raise Damaged("it has no section table")
            self._sections = [layout.parse(table[i : i + size]) for i in range(0, len(table), size)]
            names = _Names(self._content(self._sections[file.get_shstrndx()]))
            self._named = {names[each["sh_name"]]: each for each in self._sections}
        self.processor = str(self.header["e_machine"]).removeprefix("EM_").lower()

    def _span(self, start: int, size: int) -> range:
        if start + size > len(self._data):
            raise Damaged("it is cut short")
        return range(start, start + size)

    def _slice(self, start: int, size: int) -> bytes:
        return self._data[start : self._span(start, size).stop]

    def _content(self, section: Any) -> bytes:
        return self._slice(section["sh_offset"], section["sh_size"])

    def span(self, name: str) -> range:
        """Where a section lies in the file. Empty if there is none."""
        section = self._named.get(name.encode())
        if section is None or section["sh_type"] == "SHT_NOBITS":
            return range(0)
        return self._span(section["sh_offset"], section["sh_size"])

    def section_names(self) -> list[str]:
        return [name.decode(errors="replace") for name in self._named]

    def _table(self, kind: str) -> tuple[bytes, _Names]:
        """The first section of a kind, and the names that it refers to."""
        section = next((each for each in self._sections if each["sh_type"] == kind), None)
        if section is None:
            return b"", _Names(b"")
        return self._content(section), _Names(self._content(self._sections[section["sh_link"]]))

    def symbols(self) -> Symbols:
        symbols = Symbols(set(), set())
        layout = self._order + ("IBxH16x" if self._wide else "I8xBxH")
        with _parsing():
            is_object = self.header["e_type"] == "ET_REL"
            table, names = self._table("SHT_SYMTAB" if is_object else "SHT_DYNSYM")
            for offset, info, section in struct.iter_unpack(layout, table):
                binding = info >> 4
                if binding and (section or binding == _GLOBAL):
                    (symbols.defined if section else symbols.needed).add(names[offset])
        return symbols

    def dynamic_names(self) -> list[bytes]:
        """What it defines or needs, but for names that are the end of another. This is quick."""
        with _parsing():
            return self._table("SHT_DYNSYM")[1].whole()

    def _chain(self, table: bytes, start: int, layout: str) -> Iterator[tuple[int, ...]]:
        """The offset and fields of linked records. The last field is the step to the next."""
        for _ in range(_MAX_ENTRIES if table else 0):
            *fields, step = struct.unpack_from(self._order + layout, table, start)
            yield start, *fields
            if not step:
                return
            start += step

    def _needed_versions(self) -> Iterator[tuple[bytes, bytes]]:
        table, names = self._table("SHT_GNU_verneed")
        room = len(table) // 16
        for start, library, first in self._chain(table, 0, "4xIII"):
            for _, flags, version in self._chain(table, start + first, "4xH2xII"):
                if (room := room - 1) < 0:
                    raise Damaged("its lists of symbol versions overlap")
                if not flags & _WEAK_VERSION:
                    yield names[library], names[version]

    def _versions(self) -> Iterator[bytes]:
        table, names = self._table("SHT_GNU_verdef")
        for start, first in self._chain(table, 0, "12xII"):
            yield names[struct.unpack_from(self._order + "I", table, start + first)[0]]

    def linkage(self) -> Linkage:
        def text(name: bytes) -> str:
            return name.decode(errors="surrogateescape")

        tags: dict[int, list[str]] = {_NEEDED: [], _RPATH: [], _RUNPATH: []}
        layout = struct.Struct(self._order + ("qQ" if self._wide else "iI"))
        with _parsing():
            table, names = self._table("SHT_DYNAMIC")
            for tag, value in layout.iter_unpack(table[: _MAX_ENTRIES * layout.size]):
                if tag in tags:
                    name = text(names[value])
                    tags[tag] += [name] if tag == _NEEDED else name.split(":")
            return Linkage(
                self.processor,
                tuple(tags[_NEEDED]),
                tuple(tags[_RPATH]),
                tuple(tags[_RUNPATH]),
                tuple((text(library), text(name)) for library, name in self._needed_versions()),
                frozenset(map(text, self._versions())),
            )
