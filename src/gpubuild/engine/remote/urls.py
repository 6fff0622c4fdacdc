"""Removes credentials from the URL of a shared cache or a cluster before it is printed."""

from __future__ import annotations

import re

# `s3://`, or fsspec's chained form `simplecache::s3://`
_SCHEME = re.compile(
    r"""
    (?: [\w+]+ :: )*    # any protocols that wrap the last one
    [\w+]+ ://
    """,
    re.VERBOSE,
)


def redact(url: str) -> str:
    """Return `url` without its user, password, query and fragment. Any may be a credential."""
    match = _SCHEME.match(url)
    scheme = match[0] if match else ""
    if not scheme and url.startswith(("/", ".", "~")):
        return url  # a local path
    before_at, _, after_at = url.removeprefix(scheme).rpartition("@")
    if "?" in before_at:
        # Either the password holds a "?", or the query holds the "@". Neither side is safe to show.
        return f"{scheme}..."
    host_and_path = re.split("[?#]", after_at)[0]
    return scheme + host_and_path
