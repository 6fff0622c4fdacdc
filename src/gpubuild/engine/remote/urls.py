"""URLs as they may be shown."""

from __future__ import annotations

import re


def redact(url: str) -> str:
    """`url` without the user, password and query, any of which may be a credential."""
    prefix = re.match(r"(?:[\w+]+::)*[\w+]+://", url)
    scheme = prefix[0] if prefix else ""
    before, _, location = url[len(scheme) :].rpartition("@")
    if not scheme and url.startswith(("/", ".", "~")):
        return url
    # After a "?", the "@" may be the query's own.
    return scheme + ("..." if "?" in before else re.split("[?#]", location)[0])
