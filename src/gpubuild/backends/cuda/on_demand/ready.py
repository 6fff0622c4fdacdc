"""Code that is ready to load, in the form that the run-time part reads (runtime/code.cpp).

Libraries that are already built look for exactly this, so none of it may change. A record is:

    "GBK1", CRC-32 of the rest (u32), size of the label (u64), size of the fatbin (u64)
    the label     "KEY TARGET KERNEL", where an empty KERNEL stands for the whole source
    the fatbin

Each is a file of the cache, v1/kernels/KEY/TARGET-CRC, with the CRC-32 of the kernel's name or
`all`. The reply to a first use is GREETING, and then a record for each target, or a message.
"""

from __future__ import annotations

import os
import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from gpubuild.engine.cache.store import write_atomically

WHOLE = ""  # in place of a kernel's name
GREETING = b"gpubuild\n"
_MAGIC = b"GBK1"
_HEADER = struct.Struct("=4sIQQ")


@dataclass(frozen=True)
class Slot:
    """The place of one kernel's code for one target."""

    key: str
    target: str
    kernel: str

    @property
    def _label(self) -> bytes:
        return os.fsencode(f"{self.key} {self.target} {self.kernel}")

    def path(self, cache: Path) -> Path:
        ending = f"{zlib.crc32(os.fsencode(self.kernel)):08x}" if self.kernel else "all"
        return cache / "v1" / "kernels" / self.key / f"{self.target}-{ending}"

    def record(self, fatbin: bytes) -> bytes:
        body = self._label + fatbin
        return _HEADER.pack(_MAGIC, zlib.crc32(body), len(self._label), len(fatbin)) + body

    def read(self, cache: Path) -> bytes | None:
        """The record in the cache, if it is there and intact."""
        try:
            record = self.path(cache).read_bytes()
        except OSError:
            return None
        return record if record == self.record(record[_HEADER.size + len(self._label) :]) else None

    def write(self, cache: Path, record: bytes) -> None:
        write_atomically(str(self.path(cache)), record)
