"""Notices a change to the headers that a narrowed compile relies on without reading them."""

from __future__ import annotations

import contextlib
import os

from gpubuild.engine.cache.files import signature
from gpubuild.engine.step import fingerprint
from gpubuild.narrowing.tool import torch_layout


def installation_state(root: str) -> str:
    """A value that changes when torch is reinstalled, or a header that may go unread is edited."""
    watched = ("", *torch_layout.FOLDERS, *torch_layout.OPERATOR_LISTS)
    newest = 0
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        # From a descriptor, each of the thousands of calls is spared the walk along the path.
        folder = os.open(f"{root}/{torch_layout.OPERATORS}", os.O_RDONLY)
        stack.callback(os.close, folder)
        times = (os.stat(name, dir_fd=folder).st_ctime_ns for name in os.listdir(folder))
        newest = max(times, default=0)
    return fingerprint(newest, [signature(os.path.join(root, name)) for name in watched])
