"""Reads the descriptions in a library's archive. The file may be anybody's, so they are checked."""

from __future__ import annotations

import json
import re

import msgspec

from gpubuild.backends.cuda.on_demand.archive import SOURCE_PREFIX, Archive, UnreadableArchive
from gpubuild.backends.cuda.on_demand.description import Description

# Keys and targets become paths in the cache.
_KEY = re.compile(r"[0-9a-f]{32}")
_CODE = re.compile(r"(?:sm|compute)_[0-9]{2,3}[af]?")


def read_description(archive: Archive, key: str) -> Description:
    damaged = UnreadableArchive("their description is damaged")
    try:
        # A path that is not UTF-8 has escapes that only the standard library reads.
        source = msgspec.convert(json.loads(archive.read(SOURCE_PREFIX + key)), Description)
    except (ValueError, RecursionError):
        raise damaged from None
    names_are_plain = _KEY.fullmatch(key) and all(map(_CODE.fullmatch, source.targets))
    if not (names_are_plain and {"cicc", "fatbinary"} <= set(source.tools)):
        raise damaged
    return source


def read_descriptions(archive: Archive | None) -> dict[str, Description]:
    """Every source of the archive, by its key."""
    if archive is None:
        return {}
    names = (name for name in archive.files if name.startswith(SOURCE_PREFIX))
    keys = (name.removeprefix(SOURCE_PREFIX) for name in names)
    return {key: read_description(archive, key) for key in keys}
