"""Compiles a source again with the mends that its errors call for, and remembers them."""

from __future__ import annotations

import os
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from gpubuild import __version__
from gpubuild.backends.plan import Compiled, Plan, Unit
from gpubuild.backends.registry import plan_again
from gpubuild.engine import Engine, StepFailed
from gpubuild.engine.cache.files import under
from gpubuild.engine.step import fingerprint
from gpubuild.narrowing.fallback import SourceOutcome
from gpubuild.report.explain import first_error

if TYPE_CHECKING:
    from gpubuild.pipeline.mends.table import SourceMend

_FORMAT = "source mends 1"
_LABEL = "gpubuild-mends"
_MAX_REMEMBERED = 2000


def _mended(plan: Plan, unit: Unit, mends: Sequence[SourceMend]) -> Unit:
    if not mends:
        return unit
    from gpubuild.pipeline.mends.table import HEADERS

    flags = (*unit.source.flags, *(flag for mend in mends for flag in mend.flags))
    labelled = replace(plan, context=plan.context.with_installed({HEADERS: _LABEL}))
    return plan_again(labelled, sources=(replace(unit.source, flags=flags),)).units[0]


def _is_in_our_header(failure: StepFailed) -> bool:
    """Such an error is not the user's, whose own came before the mend."""
    from gpubuild.pipeline.mends.table import HEADERS

    return first_error(failure.outcome.log).startswith((HEADERS, _LABEL))


class SourceMender:
    """The mends of one extension's sources.

    A source's mends are remembered for as long as its command stays the same, and so do the lines
    of the project's files that a permanent fix would change. An edit to a kernel then compiles
    once, and the permanent fix ends the mend. The table is imported only where it is needed.
    """

    def __init__(self, plan: Plan, engine: Engine) -> None:
        self.applied: dict[str, list[SourceMend]] = {}  # by the source's path
        self._plan = plan
        self._engine = engine
        self._is_on = not plan.context.options.no_mend
        torch = plan.context.machine.torch_for(plan.extension.binding)
        tools = [plan.compiler.program.identity, plan.toolkit and plan.toolkit.title]
        name = plan.extension.name
        self._key = fingerprint(_FORMAT, __version__, name, tools, torch and torch.version)
        self._remembered = (engine.store.load(self._key) if self._is_on else None) or {}

    async def compile(
        self, plan: Plan, unit: Unit, attempt: Callable[[Unit], Awaitable[SourceOutcome]]
    ) -> SourceOutcome:
        """The outcome of `attempt` on `unit`, or on a mended copy if that fails."""
        mends = self._recall(unit)
        failures: list[StepFailed] = []
        while True:
            try:
                outcome = await attempt(_mended(plan, unit, mends))
                break
            except StepFailed as failure:
                failures.append(failure)
                if not (more := self._further_mends(failure, mends)):
                    raise (failures[0] if _is_in_our_header(failure) else failure) from None
                mends = [*mends, *more]
        if failures:
            files = self._own_files(unit, outcome.compiled)
            if any(self._is_configured(mend, files) for mend in mends):
                raise failures[0]
            self._remember(unit, mends, files)
        if mends:
            self.applied[self._plan.context.relative(unit.source.path)] = mends
        return outcome

    def _further_mends(self, failure: StepFailed, mends: Sequence[SourceMend]) -> list[SourceMend]:
        from gpubuild.pipeline.mends.matching import mends_for_log

        called_for = mends_for_log(failure.outcome.log) if self._is_on else []
        return [mend for mend in called_for if mend not in mends]

    def _recall(self, unit: Unit) -> list[SourceMend]:
        entry = self._remembered and self._remembered.get(fingerprint(unit.command))
        if not entry:
            return []
        from gpubuild.pipeline.mends.table import SOURCE_MENDS

        by_name = {mend.name: mend for mend in SOURCE_MENDS}
        mends = [by_name[name] for name in entry["mends"] if name in by_name]
        return mends if entry["lines"] == self._digest(mends, entry["files"]) else []

    def _remember(self, unit: Unit, mends: Sequence[SourceMend], files: list[str]) -> None:
        self._remembered[fingerprint(unit.command)] = {
            "mends": [mend.name for mend in mends],
            "files": files,
            "lines": self._digest(mends, files),
        }
        newest = list(self._remembered.items())[-_MAX_REMEMBERED:]
        self._engine.store.save(self._key, dict(newest))

    @cached_property
    def _installed_folders(self) -> tuple[str, ...]:
        from gpubuild.pipeline.mends.table import HEADERS

        context = self._plan.context
        folders = [HEADERS, *context.toolkit_headers, *self._plan.compiler.include_dirs]
        if torch := context.machine.torch_for(self._plan.extension.binding):
            folders += [*torch.include_dirs, str(torch.root.parent / "nvidia")]
        folders += context.machine.python.include_dirs
        return tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)

    def _own_files(self, unit: Unit, compiled: Compiled) -> list[str]:
        """The source, and the headers that it read and that are not part of the toolchain."""
        context = self._plan.context
        read = {path for step in compiled.readers for path in self._engine.dependencies(step)}
        paths = (under(str(context.root), path) for path in read)
        own = (p for p in paths if not os.path.realpath(p).startswith(self._installed_folders))
        return sorted(set(map(context.relative, [unit.source.path, *own])))

    def _lines(self, files: Iterable[str]) -> Iterator[str]:
        for name in files:
            path = self._plan.context.root / name
            if path.is_file():
                yield from path.read_text(encoding="utf-8-sig", errors="replace").splitlines()

    def _digest(self, mends: Sequence[SourceMend], files: Iterable[str]) -> str:
        """A digest of the lines that a permanent fix would change, and of every directive."""
        # A source need not spell the namespace: thrust::(?:sort) is looked for as (?:sort).
        words = (mend.lines or rf"\b(?:{mend.undeclared.rpartition('::')[2]})\b" for mend in mends)
        concerns = re.compile("|".join([r"^\s*#(?!\s*pragma)", *words]))
        return fingerprint([line for line in self._lines(files) if concerns.search(line)])

    def _is_configured(self, mend: SourceMend, files: Iterable[str]) -> bool:
        if not mend.configured_by:
            return False
        # A macro with parameters, such as CUB_CHECK(call), is the project's own and no setting.
        setting = re.compile(rf"\s*#\s*(?:define|undef)\s+(?:{mend.configured_by})(?![\w(])")
        return any(map(setting.match, self._lines(files)))
