"""Says how urgent a step is, so that the longest chain of steps starts first.

A step's priority is the seconds from its start to the end of its source's last step. They are
taken from the previous build of that source if there was one, and are estimated otherwise.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from gpubuild.engine.cache.store import Store
from gpubuild.engine.step import Step, fingerprint

_Source = tuple[str, str | None]  # its owner and its path


class _Finished(NamedTuple):
    number: int
    step: Step
    needs: Sequence[int]


def _record_key(source: _Source) -> str:
    """The record maps each `_place` to its own seconds, and to those of its chain."""
    return fingerprint("chain times 1", source)


def _place(step: Step) -> str:
    return f"{step.tool} {step.arch} {' '.join(step.outputs)}"


class Priorities:
    """Serves one attempt at a build."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._finished: dict[_Source, list[_Finished]] = defaultdict(list)
        self._seconds: dict[_Source, dict[int, float]] = defaultdict(dict)  # of those that ran

    def _earlier(self, source: _Source) -> dict[str, list[float]]:
        return self._store.load(_record_key(source)) or {}

    def of(self, step: Step, will_wait: bool) -> float:
        """A step that asks for no priority gets none. Only one that will wait is worth reading."""
        if step.priority and (times := self._earlier((step.owner, step.source)).get(_place(step))):
            return times[1]
        if step.estimate is None or not will_wait:
            return step.priority
        name, seconds_for = step.estimate
        return step.priority + seconds_for(self._store.read(step.inputs[name]))

    def note_run(self, number: int, step: Step, seconds: float) -> None:
        self._seconds[step.owner, step.source][number] = seconds

    def note_result(self, number: int, step: Step, needs: Sequence[int]) -> None:
        """Record a step that has its result, after those that it `needs`."""
        self._finished[step.owner, step.source].append(_Finished(number, step, needs))

    def save(self) -> None:
        """A step that was cached counts with the time that it took when it last ran."""
        for source, ran in self._seconds.items():
            earlier = self._earlier(source)
            times: dict[str, list[float]] = {}
            after: dict[int, float] = defaultdict(float)
            for number, step, needs in reversed(self._finished[source]):
                place = _place(step)
                own = ran.get(number, earlier.get(place, [0.0])[0])
                chain = own + after[number]
                times[place] = max(times.get(place, []), [round(own, 2), round(chain, 2)])
                for each in needs:
                    after[each] = max(after[each], chain)
            self._store.save(_record_key(source), earlier | times)
