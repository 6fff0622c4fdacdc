"""The format in which a step's files travel to and from the shared cache and cluster workers.

A packed bundle has three parts: a line with the SHA-256 of all that follows, a line of JSON that
lists the files, and the files themselves, each compressed with zlib. It comes from another machine,
so it holds only data (nothing is unpickled), and unpacking checks every size and name.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass

from gpubuild.engine.step import digest_of

VERSION = 1
_LARGEST_FILE = 4 << 30


class DamagedBundle(Exception):
    """The bytes are not a whole bundle for this key."""


@dataclass(frozen=True)
class Bundle:
    """The inputs or the outputs of one step, by file name."""

    files: Mapping[str, bytes]
    log: str = ""
    seconds: float = 0.0  # how long the step took to make the files

    def pack(self, key: str) -> bytes:
        """Serialize the bundle. It holds the step's cache key, so it cannot pass for another's."""
        deflated = {name: zlib.compress(data, level=1) for name, data in self.files.items()}
        # Each file is listed with its name, its real size and its compressed size.
        index = [[name, len(self.files[name]), len(data)] for name, data in deflated.items()]
        header = {
            "version": VERSION,
            "key": key,
            "log": self.log,
            "seconds": self.seconds,
            "files": index,
        }
        body = b"".join([json.dumps(header).encode(), b"\n", *deflated.values()])
        return digest_of(body).encode() + b"\n" + body

    @classmethod
    def unpack(cls, key: str, packed: bytes, names: tuple[str, ...]) -> Bundle:
        """Raises `DamagedBundle` unless `packed` is whole, is for `key`, and holds just `names`."""
        checksum, _, body = packed.partition(b"\n")
        if digest_of(body).encode() != checksum:
            raise DamagedBundle(key)
        line, _, payload = body.partition(b"\n")
        try:
            header = json.loads(line)
            listed = sorted(name for name, _, _ in header["files"])
            if header["version"] != VERSION or header["key"] != key or listed != sorted(set(names)):
                raise DamagedBundle(key)
            files = {}
            offset = 0
            for name, size, compressed_size in header["files"]:
                files[name] = _inflate(payload[offset : offset + compressed_size], size)
                offset += compressed_size
            return cls(files, str(header["log"]), float(header["seconds"]))
        except (ValueError, TypeError, KeyError, RecursionError, zlib.error) as error:
            raise DamagedBundle(key) from error


def _inflate(deflated: bytes, size: int) -> bytes:
    """Decompress exactly `size` bytes. Data that expands further is refused, and not expanded."""
    if not 0 <= size <= _LARGEST_FILE:
        raise ValueError(size)
    data = zlib.decompressobj().decompress(deflated, size + 1)
    if len(data) != size:
        raise ValueError(size)
    return data
