"""Files and a few facts as one string of bytes, for another machine. Data only, never code.

A bundle is the SHA-256 of the rest, a newline, a line of JSON, and each file deflated in turn.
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
    files: Mapping[str, bytes]
    log: str = ""
    seconds: float = 0.0  # that it took to make the files

    def pack(self, key: str) -> bytes:
        deflated = {name: zlib.compress(data, 1) for name, data in self.files.items()}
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
        """The bundle of exactly the files `names`."""
        checksum, _, body = packed.partition(b"\n")
        if digest_of(body).encode() != checksum:
            raise DamagedBundle(key)
        line, _, payload = body.partition(b"\n")
        try:
            header, files, offset = json.loads(line), {}, 0
            listed = sorted(name for name, _, _ in header["files"])
            if (header["version"], header["key"], listed) != (VERSION, key, sorted(set(names))):
                raise DamagedBundle(key)
            for name, size, length in header["files"]:
                files[name] = _inflate(payload[offset : offset + length], size)
                offset += length
            return cls(files, str(header["log"]), float(header["seconds"]))
        except (ValueError, TypeError, KeyError, RecursionError, zlib.error) as error:
            raise DamagedBundle(key) from error


def _inflate(deflated: bytes, size: int) -> bytes:
    if not 0 <= size <= _LARGEST_FILE:
        raise ValueError(size)
    data = zlib.decompressobj().decompress(deflated, size + 1)
    if len(data) != size:
        raise ValueError(size)
    return data
