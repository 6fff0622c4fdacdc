"""A text tool that makes a cubin the same however many threads ptxas had.

ptxas writes its options into a note, and that digit is all that `--split-compile` changes.
"""

from __future__ import annotations

import re
from pathlib import Path

_THREADS = re.compile(rb"(\0ptxas\0[^\0]*\0Build [^\0]*\0[^\0]*-split-compile )[0-9]\b")


def main(path: str) -> None:
    cubin = Path(path)
    cubin.write_bytes(_THREADS.sub(rb"\g<1>1", cubin.read_bytes()))
