"""What a build's steps add up to."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gpubuild.events import StepFinished


def critical_path(steps: Sequence[StepFinished]) -> list[int]:
    """The ids of the longest chain of dependent steps. More cores would not shorten it."""
    length: dict[int, float] = {}
    before: dict[int, int | None] = {}
    for step in steps:  # in the order of finishing, so after all that each needs
        known = [each for each in step.needs if each in length]
        previous = before[step.id] = max(known, key=length.__getitem__, default=None)
        length[step.id] = step.seconds + (0 if previous is None else length[previous])
    path = []
    last = max(reversed(length), key=length.__getitem__, default=None)
    while last is not None and length[last]:
        path.append(last)
        last = before[last]
    return path[::-1]


def memory_over_time(steps: Sequence[StepFinished]) -> list[tuple[float, int]]:
    """From each moment on, the sum of the peaks of the steps that were running."""
    ran = [step for step in steps if step.seconds]
    changes = [(step.started, step.memory_mb) for step in ran]
    changes += [(step.started + step.seconds, -step.memory_mb) for step in ran]
    changes.sort()
    totals = itertools.accumulate(change for _, change in changes)
    return [(moment, total) for (moment, _), total in zip(changes, totals, strict=True)]
