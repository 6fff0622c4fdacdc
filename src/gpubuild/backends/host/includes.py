"""The project's headers that a source may include, whichever way its conditionals go.

A compiler that parses a source for the host and for each GPU lists only the host's headers.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from gpubuild.backends.context import Context
from gpubuild.flags.host import (
    grouped,
    search_option,
)

# A #define counts too, since `#include NAME` may follow.
_NAMED = re.compile(
    rb"""
    ^(?:\xef\xbb\xbf)?                                    # a byte order mark
    [ \t]* \# [ \t]* (?:include|import|embed|define[ \t]+\w+)
    [ \t]* [<"] ([^>"\n\0]+)                              # #include "a.h" or #define NAME <b.h>
    """,
    re.VERBOSE | re.MULTILINE,
)
_IN_MACRO = re.compile(r'-D\w+=[<"]([^>"]+)')  # -DCONFIG="config.h"
_PACKAGES = ("torch", "pybind11", "nanobind", "numpy", "nvidia")


def named_headers(text: bytes) -> list[str]:
    """The names that a source's directives may include, as it spells them."""
    return [os.fsdecode(name) for name in _NAMED.findall(text)]


class Includes:
    """Follows includes by their text. A path is absolute only if a flag spells it so."""

    def __init__(self, context: Context, flags: Sequence[str]) -> None:
        self._context = context
        groups = list(grouped(flags))
        searched = (found[1] for found in map(search_option, groups) if found)
        self.folders = [folder for folder in searched if self.is_own(folder)]
        self._forced = [group[1] for group in groups if group[0] in ("-include", "-imacros")]
        self._in_macros = [m[1] for group in groups if (m := _IN_MACRO.match("".join(group)))]

    def is_own(self, path: str) -> bool:
        """Whether it belongs to the project, as opposed to a toolkit or an installed package."""
        if not os.path.isabs(path):
            return True
        # A project may itself be installed, and compile its sources where they lie.
        trees = ["/usr/include"]
        for tree, label in self._context.installed.items():
            trees += (
                [f"{tree}/{name}" for name in _PACKAGES] if label == "site-packages" else [tree]
            )
        return not any(f"{path}/".startswith(f"{tree}/") for tree in trees)

    def _existing(self, name: str, beside: str) -> list[str]:
        paths = (os.path.normpath(os.path.join(each, name)) for each in (beside, *self.folders))
        return [p for p in paths if self.is_own(p) and os.path.isfile(self._context.root / p)]

    def reached_from(self, source: str) -> list[str]:
        """The project's own headers that `source` can include, directly or through others."""
        source = os.path.normpath(source)
        pending = [path for name in self._forced for path in self._existing(name, ".")]
        for name in self._in_macros:
            pending += self._existing(name, os.path.dirname(source))
        pending.append(source)
        found: set[str] = set()
        while pending:
            if (path := pending.pop()) not in found:
                found.add(path)
                for name in named_headers((self._context.root / path).read_bytes()):
                    pending += self._existing(name, os.path.dirname(path))
        return sorted(found - {source})
