"""The names by which an #include could have asked for the headers that a step read.

A depfile says that the compiler read /usr/include/sys/types.h, but not how the source spelled it.
It may have been <types.h>, <sys/types.h>, <include/sys/types.h> or any other suffix of the path.
`headers.py` looks for all of them in each include folder, to notice a header that shadows another.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

# A place in the path of one folder of headers: the path's parts, the index of the next part to
# match, and the names of the headers in that folder.
_Cursor = tuple[list[str], int, Iterable[str]]


class SpellingTree:
    """A trie of every suffix of some headers' paths, with an edge for each folder name.

    For sys/types.h the root has the file types.h and the subfolder sys, which has types.h again.
    A node's children are built when they are first asked for, since most are not on disk.
    """

    def __init__(self, cursors: list[_Cursor]) -> None:
        self._cursors = cursors

    @classmethod
    def of(cls, folders: Iterable[tuple[str, Iterable[str]]]) -> SpellingTree:
        """Build the root from pairs of a folder and the names of the headers in it."""
        cursors: list[_Cursor] = []
        for folder, names in folders:
            parts = [part for part in folder.split("/") if part]
            cursors += [(parts, start, names) for start in range(len(parts) + 1)]
        return cls(cursors)

    @functools.cached_property
    def file_names(self) -> set[str]:
        """The names of the files that an include could ask for at this node."""
        at_end = (names for parts, index, names in self._cursors if index == len(parts))
        return set().union(*at_end)

    @functools.cached_property
    def subfolders(self) -> dict[str, SpellingTree]:
        """The child node for each folder name that an include could continue with."""
        groups = defaultdict(list)
        for parts, index, names in self._cursors:
            if index < len(parts):
                groups[parts[index]].append((parts, index + 1, names))
        return {name: SpellingTree(cursors) for name, cursors in groups.items()}

    def paths(self, folder: str) -> Iterator[str]:
        """Yield every path that an include could ask for, if this node is at `folder`."""
        yield from (f"{folder}/{name}" for name in self.file_names)
        for name, subtree in self.subfolders.items():
            yield from subtree.paths(f"{folder}/{name}")
