"""The archive inside a library, with all that its deferred sources need in order to be compiled.

Sources share most of their headers, so each text is cut into chunks where its content says, and a
chunk is stored once. Version 1 is:

    marker, version (u32), size of the index (u64), size of the chunks (u64)    little-endian
    the index     zlib of JSON: {"chunks": {id: [offset, size]}, "files": {name: [id, ...]}}
    the chunks    zlib of each

A file is a source's description, named `source/KEY`, or a text, named by its digest. `main` runs as
a build step, so this module may import only the standard library.
"""

from __future__ import annotations

import hashlib
import json
import mmap
import re
import struct
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

VERSION = 1
SOURCE_PREFIX = "source/"
_MARKER = b"\0@(#)gpubuild kernels\0"
_HEADER = struct.Struct("<IQQ")
_FILE_ENTERED = re.compile(rb'\n# 1 "[^\n]*" 1')
_FILES_PER_CHUNK = 8  # on average
_MAX_UNPACKED_BYTES = 2**30  # of one chunk, since `gpubuild inspect` may be given any file
_LEVEL = 3  # zlib's default takes twice as long, for a sixth less


class UnreadableArchive(Exception):
    """The message completes "the library's kernels cannot be read, as"."""


def _chunks(text: bytes) -> Iterator[bytes]:
    start = 0
    for marker in _FILE_ENTERED.finditer(text):
        if zlib.crc32(marker[0]) % _FILES_PER_CHUNK == 0:
            yield text[start : marker.start()]
            start = marker.start()
    yield text[start:]


def _unpacked(packed: bytes) -> bytes:
    stream = zlib.decompressobj()
    data = stream.decompress(packed, _MAX_UNPACKED_BYTES)
    if not stream.eof:
        raise zlib.error
    return data


def _joined(files: Mapping[str, Sequence[str]], chunks: Mapping[str, bytes]) -> bytes:
    places, size = {}, 0
    for name, packed in chunks.items():
        places[name] = [size, len(packed)]
        size += len(packed)
    index = zlib.compress(json.dumps({"chunks": places, "files": files}).encode())
    return b"".join([_MARKER, _HEADER.pack(VERSION, len(index), size), index, *chunks.values()])


class Archive:
    """Reads an archive that starts at an offset of `data`."""

    def __init__(self, data: bytes | mmap.mmap, start: int = 0) -> None:
        start += len(_MARKER)
        try:
            version, index_size, size = _HEADER.unpack_from(data, start)
            if version != VERSION:
                raise UnreadableArchive(f"they are in format {version}, from a newer gpubuild")
            start += _HEADER.size + index_size
            index = json.loads(_unpacked(data[start - index_size : start]))
            self._places: dict[str, list[int]] = dict(index["chunks"])
            self.files: dict[str, list[str]] = dict(index["files"])
        except (struct.error, zlib.error, ValueError, LookupError, TypeError, OverflowError):
            raise UnreadableArchive("their index is damaged") from None
        self._chunks = data[start : start + size]

    @classmethod
    def inside(cls, library: bytes | mmap.mmap) -> Archive | None:
        return next(cls.all_inside(library), None)

    @classmethod
    def all_inside(cls, data: bytes | mmap.mmap) -> Iterator[Archive]:
        start = -1
        while (start := data.find(_MARKER, start + 1)) >= 0:
            yield cls(data, start)

    def packed_chunk(self, name: str) -> bytes:
        offset, size = self._places[name]
        return self._chunks[offset : offset + size]

    def read(self, file: str) -> bytes:
        try:
            return b"".join(_unpacked(self.packed_chunk(each)) for each in self.files[file])
        except (zlib.error, ValueError, LookupError, TypeError):
            raise UnreadableArchive("their text is damaged") from None


def holds_archive(data: bytes | mmap.mmap) -> bool:
    return data.find(_MARKER) >= 0


def pack(files: Mapping[str, bytes]) -> bytes:
    lists: dict[str, list[str]] = {}
    chunks: dict[str, bytes] = {}
    for file, text in files.items():
        lists[file] = []
        for chunk in _chunks(text):
            name = hashlib.sha256(chunk).hexdigest()[:24]
            lists[file].append(name)
            if name not in chunks:
                chunks[name] = zlib.compress(chunk, _LEVEL)
    return _joined(lists, chunks)


def merge(archives: Sequence[Archive]) -> bytes:
    files = {file: names for each in archives for file, names in each.files.items()}
    holders = {name: each for each in archives for names in each.files.values() for name in names}
    return _joined(files, {name: each.packed_chunk(name) for name, each in holders.items()})


def main(action: str, output: str, *inputs: str) -> None:
    """`pack` files under the names that they have, or `merge` archives."""
    contents = {name: Path(name).read_bytes() for name in inputs}
    made = pack(contents) if action == "pack" else merge(list(map(Archive, contents.values())))
    Path(output).write_bytes(made)
