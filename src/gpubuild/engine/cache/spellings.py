"""The ways that an #include could have spelled a header: every tail of its path."""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Iterable, Iterator

# The parts of a folder's path, how many of them are behind, and the files in that folder.
_Position = tuple[list[str], int, Iterable[str]]


class Tails:
    """A tree of folder names, built only as far as it is walked. Most branches are not on disk."""

    def __init__(self, positions: list[_Position]) -> None:
        self._positions = positions

    @classmethod
    def of(cls, folders: Iterable[tuple[str, Iterable[str]]]) -> Tails:
        positions: list[_Position] = []
        for folder, names in folders:
            parts = [part for part in folder.split("/") if part]
            positions += [(parts, start, names) for start in range(len(parts) + 1)]
        return cls(positions)

    @functools.cached_property
    def names(self) -> set[str]:
        """The files that an include could ask for here."""
        return set().union(*(names for parts, at, names in self._positions if at == len(parts)))

    @functools.cached_property
    def below(self) -> dict[str, Tails]:
        """The folders that it could go on into."""
        groups = defaultdict(list)
        for parts, at, names in self._positions:
            if at < len(parts):
                groups[parts[at]].append((parts, at + 1, names))
        return {part: Tails(positions) for part, positions in groups.items()}

    def paths(self, folder: str) -> Iterator[str]:
        yield from (f"{folder}/{name}" for name in self.names)
        for part, tails in self.below.items():
            yield from tails.paths(f"{folder}/{part}")
