"""Which blobs the cache compresses, and the names under which it keeps them.

Nine tenths of a build's output is preprocessed text, which zlib shrinks to a sixth. A long text is
first cut into pieces, each a blob of its own. The content decides where, so texts that include the
same headers share most of their pieces, and only the first of them pays for compressing those.

Binary files stay as they are: each link reads every object, and each build reads the library.
"""

from __future__ import annotations

import zlib

from gpubuild.engine.step import Blob, digest_of

PIECE_BYTES = 1 << 20
_SHORTEST_PIECE_BYTES = 1 << 18
# Part of one line marker in a hundred, such as `# 300 "vector"`. Two texts that agree from some
# point on soon come to be cut at the same one, and then at all the same ones.
_LANDMARK = b'00 "'
SMALLEST_BYTES = 4096  # a file takes a block of the disk, however short it is
_LEVEL = 2  # as quick as level 1, and level 6 takes three times as long to save a fifth


def is_worthwhile(data: bytes) -> bool:
    return len(data) >= SMALLEST_BYTES and b"\0" not in data[:SMALLEST_BYTES]


def compress(data: bytes) -> bytes:
    return zlib.compress(data, _LEVEL)


def decompress(stored: bytes, blob: Blob) -> bytes:
    """The content that `stored` stands for, or nothing if it is damaged."""
    try:
        return zlib.decompressobj().decompress(stored, blob.size + 1)
    except zlib.error:
        return b""


def cut(data: bytes) -> list[memoryview]:
    pieces, start = [], 0
    while start < len(data):
        landmark = data.find(_LANDMARK, start + _SHORTEST_PIECE_BYTES, start + PIECE_BYTES)
        end = landmark if landmark >= 0 else start + PIECE_BYTES
        pieces.append(memoryview(data)[start:end])
        start = end
    return pieces


# These names look like any other, so a release that cannot read the files still trims them. It
# never opens one, since no content has such a digest. Each holds the version of its format.


def compressed_name(blob: Blob) -> str:
    return digest_of(f"zlib 1 {blob.digest}".encode())


def pieces_key(blob: Blob) -> str:
    """The key of the record that lists the digest and size of each piece."""
    return digest_of(f"pieces 1 {blob.digest}".encode())
