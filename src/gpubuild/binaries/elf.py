"""Reads the sections, symbols and dynamic linking information of ELF files, without loading them.

This is the project's only use of pyelftools, which parses the file and section headers here. The
tables are unpacked with `struct`, since pyelftools takes seconds over the symbols of torch's
libraries. `gpubuild inspect` may be given any file, so no size or offset in one is trusted.
"""

from __future__ import annotations

import contextlib
import io
import mmap
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Data = bytes | mmap.mmap
MAGIC = b"\x7fELF"

# These constants are named as in <elf.h>.
_STB_LOCAL, _STB_GLOBAL, _STB_WEAK, _STB_GNU_UNIQUE = 0, 1, 2, 10
_SHN_UNDEF = 0
_DT_NEEDED, _DT_RPATH, _DT_RUNPATH = 1, 15, 29
_VER_FLG_WEAK = 2

# The `struct` formats of the records that are read. Padding skips the fields that are not needed.
_SYMBOL_64, _SYMBOL_32 = "IBxH16x", "I8xBxH"  # st_name, st_info, st_shndx
_ST_INFO_OFFSET_64, _ST_INFO_OFFSET_32 = 4, 12
_DYNAMIC_64, _DYNAMIC_32 = "qQ", "iI"  # d_tag, d_val
_VERNEED = "4xIII"  # vn_file, vn_aux, vn_next
_VERNAUX = "4xH2xII"  # vna_flags, vna_name, vna_next
_VERNAUX_BYTES = 16
_VERDEF = "12xII"  # vd_aux, vd_next
_VERDAUX = "I"  # vda_name

_MAX_ENTRIES = 2**12  # the most that are read from a dynamic section or a list of versions


class Damaged(Exception):
    """A file breaks the rules of its own format."""


@dataclass(frozen=True)
class Symbols:
    """The symbols that a file offers to others, and those that it needs from them."""

    defined: set[bytes]
    needed: set[bytes]  # without weak references, which may stay unresolved


@dataclass(frozen=True)
class Linkage:
    """What the dynamic loader reads from a file, to find and check the libraries that it needs."""

    processor: str
    needed: tuple[str, ...]
    rpath: tuple[str, ...]
    runpath: tuple[str, ...]
    needed_versions: tuple[tuple[str, str], ...]  # such as ("libc.so.6", "GLIBC_2.34")
    versions: frozenset[str]  # the symbol versions that it defines


@contextlib.contextmanager
def mapped(path: str | Path) -> Iterator[Data]:
    """Map a file into memory. Libraries reach gigabytes, and only a little of each is read."""
    with open(path, "rb") as file:
        if not file.read(1):
            yield b""  # mmap refuses an empty file
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            yield data


@contextlib.contextmanager
def _parsing() -> Iterator[None]:
    """Turn the many errors that parsing a malformed file can raise into `Damaged`."""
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


class _StringTable:
    """A section of NUL-terminated names, which other sections refer to by offset.

    Names may overlap, so a small malformed file could name gigabytes of text. There is therefore a
    limit on the total length of the names that are looked up.
    """

    def __init__(self, table: bytes) -> None:
        self._table = table
        self._bytes_left = 2**24 + 8 * len(table)

    def split(self) -> list[bytes]:
        return self._table.split(b"\0")

    def __getitem__(self, offset: int) -> bytes:
        name = self._table[offset : self._table.index(0, offset)]
        self._bytes_left -= len(name)
        if self._bytes_left < 0:
            raise Damaged("its names overlap")
        return name


class Elf:
    """One ELF file. The constructor and the methods raise `Damaged` if it is malformed."""

    def __init__(self, data: Data) -> None:
        from elftools.elf.elffile import ELFFile

        self._data = data
        with _parsing():
            stream: Any = io.BytesIO(data) if isinstance(data, bytes) else data
            file: Any = ELFFile(stream)
            self.header = file.header
            self._byte_order = "<" if file.little_endian else ">"
            self._is_64_bit = file.elfclass == 64
            layout = file.structs.Elf_Shdr
            size = layout.sizeof()
            table = self._slice(self.header["e_shoff"], file.num_sections() * size)
            if not table:
                raise Damaged("it has no section table")
            self._sections = [layout.parse(table[i : i + size]) for i in range(0, len(table), size)]
            names = _StringTable(self._content(self._sections[file.get_shstrndx()]))
            self._sections_by_name = {names[each["sh_name"]]: each for each in self._sections}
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
        """Return the offsets that a section takes up in the file, or an empty range if none."""
        section = self._sections_by_name.get(name.encode())
        if section is None or section["sh_type"] == "SHT_NOBITS":
            return range(0)
        return self._span(section["sh_offset"], section["sh_size"])

    def section_names(self) -> list[str]:
        return [name.decode(errors="replace") for name in self._sections_by_name]

    def _first_section(self, kind: str) -> Any:
        return next((each for each in self._sections if each["sh_type"] == kind), None)

    def _table(self, kind: str) -> tuple[bytes, _StringTable]:
        """Return the content of the first section of a kind, and the string table that it uses."""
        section = self._first_section(kind)
        if section is None:
            return b"", _StringTable(b"")
        content = self._content(section)
        strings = self._content(self._sections[section["sh_link"]])
        return content, _StringTable(strings)

    def symbols(self) -> Symbols:
        """Return the symbols that linking sees in an object, or that loading sees in a library."""
        symbols = Symbols(defined=set(), needed=set())
        layout = self._byte_order + (_SYMBOL_64 if self._is_64_bit else _SYMBOL_32)
        with _parsing():
            is_object = self.header["e_type"] == "ET_REL"
            table, names = self._table("SHT_SYMTAB" if is_object else "SHT_DYNSYM")
            for name_offset, info, section_index in struct.iter_unpack(layout, table):
                binding = info >> 4
                if section_index == _SHN_UNDEF:
                    if binding == _STB_GLOBAL:
                        symbols.needed.add(names[name_offset])
                elif binding != _STB_LOCAL:
                    symbols.defined.add(names[name_offset])
        return symbols

    def dynamic_names(self) -> list[bytes]:
        """Return the names in the dynamic string table, which is much quicker than `symbols`.

        Defined and needed symbols are mixed. A name that is stored as the end of a longer one is
        left out.
        """
        with _parsing():
            _, names = self._table("SHT_DYNSYM")
            return names.split()

    def with_unique_symbols_weakened(self, chosen: Callable[[bytes], bool]) -> bytes:
        """Return a copy of the file in which the `chosen` STB_GNU_UNIQUE symbols are STB_WEAK."""
        patched = bytearray(self._data)
        section = self._first_section("SHT_DYNSYM")
        if section is None:
            return bytes(patched)
        info_offset = _ST_INFO_OFFSET_64 if self._is_64_bit else _ST_INFO_OFFSET_32
        table = self._span(section["sh_offset"], section["sh_size"])
        with _parsing():
            _, names = self._table("SHT_DYNSYM")
            for position in range(table.start + info_offset, table.stop, section["sh_entsize"]):
                binding, symbol_type = patched[position] >> 4, patched[position] & 0xF
                if binding != _STB_GNU_UNIQUE:
                    continue
                (name,) = struct.unpack_from(
                    f"{self._byte_order}I", patched, position - info_offset
                )
                if chosen(names[name]):
                    patched[position] = (_STB_WEAK << 4) | symbol_type
        return bytes(patched)

    def _linked_records(self, table: bytes, start: int, layout: str) -> Iterator[tuple[int, ...]]:
        """Yield the offset and then the fields of each record in a linked list.

        The last field of `layout` is the distance to the next record, and is not yielded.
        """
        if not table:
            return
        for _ in range(_MAX_ENTRIES):
            *fields, distance = struct.unpack_from(self._byte_order + layout, table, start)
            yield start, *fields
            if not distance:
                return
            start += distance

    def _needed_versions(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield each library and symbol version that the file cannot load without."""
        table, names = self._table("SHT_GNU_verneed")
        # More records than fit in the table means that the libraries' lists share records.
        records_left = len(table) // _VERNAUX_BYTES
        for start, library, first_version in self._linked_records(table, 0, _VERNEED):
            for _, flags, version in self._linked_records(table, start + first_version, _VERNAUX):
                records_left -= 1
                if records_left < 0:
                    raise Damaged("its lists of symbol versions overlap")
                if not flags & _VER_FLG_WEAK:
                    yield names[library], names[version]

    def _defined_versions(self) -> Iterator[bytes]:
        table, names = self._table("SHT_GNU_verdef")
        for start, first_name in self._linked_records(table, 0, _VERDEF):
            (version,) = struct.unpack_from(self._byte_order + _VERDAUX, table, start + first_name)
            yield names[version]

    def linkage(self) -> Linkage:
        def text(name: bytes) -> str:
            return name.decode(errors="surrogateescape")

        needed: list[str] = []
        rpath: list[str] = []
        runpath: list[str] = []
        layout = struct.Struct(self._byte_order + (_DYNAMIC_64 if self._is_64_bit else _DYNAMIC_32))
        with _parsing():
            table, names = self._table("SHT_DYNAMIC")
            for tag, value in layout.iter_unpack(table[: _MAX_ENTRIES * layout.size]):
                if tag == _DT_NEEDED:
                    needed.append(text(names[value]))
                elif tag == _DT_RPATH:
                    rpath += text(names[value]).split(":")
                elif tag == _DT_RUNPATH:
                    runpath += text(names[value]).split(":")
            return Linkage(
                processor=self.processor,
                needed=tuple(needed),
                rpath=tuple(rpath),
                runpath=tuple(runpath),
                needed_versions=tuple(
                    (text(library), text(version)) for library, version in self._needed_versions()
                ),
                versions=frozenset(map(text, self._defined_versions())),
            )
