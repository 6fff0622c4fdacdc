"""A line with a spinner and a clock for each running step."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID


class LiveProgress:
    """Loads rich only once a step runs, so that a build with nothing to do stays quick."""

    def __init__(self, write_plainly: Callable[[str], None]) -> None:
        self._write_plainly = write_plainly
        self._progress: Progress | None = None
        self._tasks: dict[int, TaskID] = {}

    def write(self, text: str) -> None:
        if self._progress:
            self._progress.console.out(text, highlight=False)
        else:
            self._write_plainly(text)

    def start(self, step: int, description: str) -> None:
        if self._progress is None:
            from rich.console import Console
            from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

            label = TextColumn("{task.description}", markup=False)
            columns = (SpinnerColumn(), TimeElapsedColumn(), label)
            self._progress = Progress(
                *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._progress.start()
        self._tasks[step] = self._progress.add_task(description, total=None)

    def finish(self, step: int) -> None:
        if self._progress and step in self._tasks:
            self._progress.remove_task(self._tasks.pop(step))

    def close(self) -> None:
        if self._progress:
            self._progress.stop()
