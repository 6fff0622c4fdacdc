"""Finds the one way in which a narrowed object can lack a definition that another object needs.

`template struct at::Box<int>;` emits every member of the class, for other sources to call, and
narrowing removes the members that this source does not name. Only a link would show the loss. So
where somebody else runs the link, such a source is compiled as written.
"""

from __future__ import annotations

import os
import re

from gpubuild.backends.context import Context
from gpubuild.backends.host.markers import QUOTED_PATH, unquote
from gpubuild.engine import Blob

_INSTANTIATION = re.compile(
    r"""
    template \s+ (?: class | struct | union ) \b    # template struct
    [^;{<]*? (?P<name> \w+ ) \s* <                  #  at::Box<
    """,
    re.VERBOSE,
)
_EXTERN = re.compile(r"\bextern\s+\Z")
_LONGEST_EXTERN = 40  # characters, with the blanks after it
_MARKER = re.compile(rf'\n# [0-9]+ "({QUOTED_PATH})".*')  # # 12 "dir/a.h" 1 3


def instantiated_class(context: Context, text: Blob) -> str:
    """A class template of torch's that other code in `text` instantiates explicitly, if any."""
    store, include = context.machine.store, context.machine.require_torch().include_dirs[0]

    def find() -> str:
        code = store.read(text).decode("latin-1")
        if not _instantiated(_MARKER.sub("", code)):
            return ""  # as for most sources, which are then spared a look at each file's path
        torchs, others = _by_owner(code, include, context)
        for name in _instantiated(others):
            if re.search(rf"\b(?:class|struct|union)\b[^;{{}}<>]*\b{name}\b", torchs):
                return name
        return ""

    return store.memo("instantiated class", (text.digest, include, str(context.root)), find)


def _instantiated(code: str) -> list[str]:
    """The names of the class templates that `code` instantiates explicitly."""
    return [
        found["name"]
        for found in _INSTANTIATION.finditer(code)
        if not _EXTERN.search(code, max(found.start() - _LONGEST_EXTERN, 0), found.start())
    ]


def _by_owner(text: str, include: str, context: Context) -> tuple[str, str]:
    """The code that came from torch's `include` folder and all the rest, without line markers."""
    inside = os.path.join(os.path.realpath(include), "")
    # conda may leave links to torch's folders, so either spelling counts.
    prefixes = (inside, os.path.join(include, ""))

    def is_torchs(spelled: str) -> bool:
        path = unquote(spelled)
        label, _, rest = path.partition("/")
        labelled = (folder for folder, each in context.installed.items() if each == label)
        unlabelled = (f"{folder}/{rest}" for folder in labelled)
        paths = [os.path.normpath(os.path.join(context.root, each)) for each in (path, *unlabelled)]
        return any(p.startswith(prefixes) or os.path.realpath(p).startswith(inside) for p in paths)

    _, *parts = _MARKER.split("\n" + text)  # paths and the code after them alternate
    owners = {spelled: is_torchs(spelled) for spelled in set(parts[::2])}
    code: dict[bool, list[str]] = {True: [], False: []}
    for spelled, piece in zip(parts[::2], parts[1::2], strict=True):
        code[owners[spelled]].append(piece)
    return "".join(code[True]), "".join(code[False])
