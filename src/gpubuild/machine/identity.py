"""Identities of tools: digests of their files, equal on every machine with the same release."""

from __future__ import annotations

import time
from pathlib import Path

from gpubuild.engine.cache.files import signature, touched_since
from gpubuild.engine.cache.store import Store
from gpubuild.engine.step import digest_of, fingerprint


def identify(store: Store, *paths: str) -> str:
    return fingerprint([_digest(store, path) for path in paths])


def _digest(store: Store, path: str) -> str:
    # Compilers are large, so their digests are kept for as long as inode and ctime hold.
    key = fingerprint("file digest", path, signature(path))
    digest: str | None = store.load(key)
    if digest is None:
        now = time.time_ns()
        try:
            digest = digest_of(Path(path).read_bytes())
        except OSError:
            return ""
        if not touched_since(path, now):
            store.save(key, digest)
    return digest
