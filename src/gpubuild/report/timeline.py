"""Computes two figures for a build's report from its steps: the critical path and memory use."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gpubuild.events import StepFinished


def critical_path(steps: Sequence[StepFinished]) -> list[int]:
    """Return the ids of the slowest chain of dependent steps, which more cores would not shorten.

    `steps` must be in the order in which they finished, so each comes after those that it needs.
    """
    chain_seconds: dict[int, float] = {}  # of the slowest chain that ends with each step
    predecessor: dict[int, int | None] = {}  # the step before it in that chain
    for step in steps:
        finished_needs = [need for need in step.needs if need in chain_seconds]
        slowest = max(finished_needs, key=chain_seconds.__getitem__, default=None)
        predecessor[step.id] = slowest
        chain_seconds[step.id] = step.seconds + (0 if slowest is None else chain_seconds[slowest])
    # Walk back from the end of the slowest chain. Of equal ones, take the last to finish. Stop
    # where only cache hits remain, since they took no time.
    path = []
    current = max(reversed(chain_seconds), key=chain_seconds.__getitem__, default=None)
    while current is not None and chain_seconds[current]:
        path.append(current)
        current = predecessor[current]
    return path[::-1]


def memory_over_time(steps: Sequence[StepFinished]) -> list[tuple[float, int]]:
    """Return (seconds, MB) for each moment when a step started or ended.

    The figure is an upper bound, because each step counts with its peak for as long as it ran.
    """
    ran = [step for step in steps if step.seconds]
    changes = [(step.started, step.memory_mb) for step in ran]
    changes += [(step.started + step.seconds, -step.memory_mb) for step in ran]
    changes.sort()
    totals = itertools.accumulate(change for _, change in changes)
    return [(moment, total) for (moment, _), total in zip(changes, totals, strict=True)]
