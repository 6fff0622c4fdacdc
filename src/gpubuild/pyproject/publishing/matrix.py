"""The cells of a matrix: which wheels to build, and which combinations each of them serves."""

from __future__ import annotations

import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from gpubuild.errors import UsageError
from gpubuild.pyproject.publishing.project import Publication
from gpubuild.pyproject.table.schema import ExclusionTable, MatrixTable

LIST_VERSION = 1
CPU = "cpu"
_OLDEST_PYTHON = (3, 10)
# The CUDA of the default wheels of torch 2.N. This only predicts which cells a stable ABI folds,
# with no download. Whether a wheel serves a combination is decided by the torch that arrives.
_DEFAULT_CUDA: dict[tuple[int, ...], str] = {(2, 9): "12.8", (2, 10): "12.8"}
_DEFAULT_CUDA |= {(2, minor): "13.0" for minor in range(11, 15)}
_DEFAULT_CUDA |= {(2, minor): "13.2" for minor in (15, 16)}


def numbers(release: str | None) -> tuple[int, ...]:
    """(2, 10) for "2.10", so that it sorts after "2.9"."""
    return tuple(map(int, re.findall(r"[0-9]+", release or "")))


def index_folder(cuda: str) -> str:
    """torch's own name for a flavour: cu130 for "13.0", and cpu for "cpu"."""
    return CPU if cuda == CPU else f"cu{cuda.replace('.', '')}"


@dataclass(frozen=True)
class Combination:
    """One item of each list of the matrix. A list that is not given has the item None."""

    torch: str | None
    cuda: str | None
    python: str

    @property
    def group(self) -> str:
        """The name of all the combinations that differ only in Python, and so share device code."""
        parts = (self.torch and f"torch{self.torch}", self.cuda and index_folder(self.cuda))
        return "-".join(filter(None, parts))

    @property
    def name(self) -> str:
        return f"{self.group}-py{self.python}".removeprefix("-")

    @property
    def free_threaded(self) -> bool:
        return self.python.endswith("t")


@dataclass(frozen=True)
class Cell:
    """One wheel. It is built in the first combination, and then imported in each."""

    combinations: tuple[Combination, ...]

    @property
    def name(self) -> str:
        return self.combinations[0].name

    @property
    def group(self) -> str:
        return self.combinations[0].group or "all"


def _is_excluded(combination: Combination, exclusion: ExclusionTable) -> bool:
    keys = ExclusionTable.__struct_fields__
    return all(getattr(exclusion, key) in (None, getattr(combination, key)) for key in keys)


def _ascending(releases: Iterable[str]) -> Sequence[Any]:
    return sorted(set(releases), key=lambda release: (numbers(release), release)) or [None]


def _combinations(matrix: MatrixTable) -> list[Combination]:
    """The oldest come first, since a wheel for a stable ABI serves later releases."""
    pythons = matrix.python or ["{}.{}".format(*sys.version_info)]
    lists = map(_ascending, (matrix.torch, matrix.cuda, pythons))
    every = list(itertools.starmap(Combination, itertools.product(*lists)))
    return [each for each in every if not any(_is_excluded(each, x) for x in matrix.exclude)]


def _refuse_too_old(combination: Combination, publication: Publication) -> None:
    python = numbers(combination.python)
    if python < _OLDEST_PYTHON:
        raise UsageError(
            f"the matrix has Python {combination.python}, and gpubuild needs 3.10 or later",
            "leave that release out",
        )
    for extension in publication.tree.table.extensions:
        for what, release, floor in (
            ("Python", combination.python, extension.abi3),
            ("torch", combination.torch, extension.torch_stable_abi),
        ):
            if release and numbers(release) < numbers(floor):
                raise UsageError(
                    f"the matrix has {what} {release}, but {extension.name} is for the stable ABI"
                    f" of {what} {floor} and later",
                    "leave that release out, or name an older ABI",
                )


def _what_a_wheel_depends_on(combination: Combination, publication: Publication) -> object:
    """Combinations for which this is equal can share a wheel, as far as the table tells."""
    if not publication.has_table:
        return combination
    extensions = publication.tree.table.extensions
    is_abi3 = all(each.abi3 for each in extensions) and not combination.free_threaded
    python = None if is_abi3 or not extensions else combination.python
    cuda = combination.cuda or _DEFAULT_CUDA.get(numbers(combination.torch)[:2])
    is_stable = all(each.torch_stable_abi for each in extensions if each.binding == "torch")
    return (None if is_stable and cuda else combination.torch), cuda, python


def cells_of(publication: Publication) -> list[Cell]:
    matrix = publication.matrix
    if not (matrix.torch or matrix.cuda or matrix.python) or (
        publication.needs_torch and not matrix.torch
    ):
        lacking = "torch" if publication.needs_torch else "torch, CUDA or Python"
        raise UsageError(
            f"no release of {lacking} is named to build {publication.tree.name} for",
            'pass --torch 2.14 --python 3.12, or put torch = ["2.14"] and python = ["3.12"] under'
            " [tool.gpubuild.matrix]",
        )
    folded: dict[object, list[Combination]] = {}
    for combination in _combinations(matrix):
        _refuse_too_old(combination, publication)
        key = _what_a_wheel_depends_on(combination, publication)
        folded.setdefault(key, []).append(combination)
    if not folded:
        raise UsageError("the matrix's `exclude` leaves nothing to build")
    return [Cell(tuple(combinations)) for combinations in folded.values()]


def only(cells: Sequence[Cell], names: Sequence[str]) -> list[Cell]:
    """The cells with one of these names or in one of these groups. With no names, all."""

    def answers_to(cell: Cell, name: str) -> bool:
        return name == cell.group or any(name == each.name for each in cell.combinations)

    for name in names:
        if not any(answers_to(cell, name) for cell in cells):
            known = dict.fromkeys([*(cell.name for cell in cells), *(cell.group for cell in cells)])
            raise UsageError(f"no cell is called {name!r}", f"choose from {', '.join(known)}")
    return [cell for cell in cells if not names or any(answers_to(cell, n) for n in names)]


def listing(cells: Sequence[Cell]) -> dict[str, Any]:
    """What `--list` prints."""
    described = [
        {
            "name": cell.name,
            "group": cell.group,
            **asdict(cell.combinations[0]),
            "also_serves": [asdict(each) for each in cell.combinations[1:]],
        }
        for cell in cells
    ]
    return {"version": LIST_VERSION, "cells": described}
