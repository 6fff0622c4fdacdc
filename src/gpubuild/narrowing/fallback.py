"""Compiles one source with narrow headers, and falls back where that is narrowing's fault."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gpubuild.backends.host.preprocess import TEXT
from gpubuild.backends.plan import Compiled, Plan, Text, TextUnit, Unit
from gpubuild.engine import Engine, StepFailed
from gpubuild.engine.pytool import code_identity
from gpubuild.engine.step import fingerprint
from gpubuild.narrowing.instantiations import instantiated_class
from gpubuild.narrowing.linkcheck import trapped_symbols
from gpubuild.narrowing.steps import REPORT, Narrowing
from gpubuild.narrowing.tool.trap import TRAP
from gpubuild.report.blame import is_users_mistake, with_source_line
from gpubuild.report.explain import first_error

_PYTHON_TRACEBACK = "Traceback (most recent call last):"


@dataclass(frozen=True)
class SourceOutcome:
    """A compiled source, and why it was or was not narrowed."""

    compiled: Compiled
    reason: str
    narrow_text: Text | None = None  # None if it was compiled as written
    narrow_unit: TextUnit | None = None  # the unit that made that text


@dataclass(frozen=True)
class _Failure:
    """An attempt with narrow headers that failed, and was not the user's mistake."""

    reason: str
    needs_a_body: bool = False  # only then can another attempt with narrow headers do better


class NarrowCompile:
    """Tries each way of narrowing in turn, and remembers those that failed for the next build."""

    def __init__(self, plan: Plan, engine: Engine, unit: Unit) -> None:
        self._context = plan.context
        self._tools = [plan.compiler.program.identity, plan.toolkit and plan.toolkit.title]
        self._is_linked_elsewhere = plan.extension.emit == "obj"
        self._engine = engine
        self._unit = unit
        self._new_failures: dict[str, _Failure] = {}

    async def run(self, ways: Sequence[Narrowing], reason: str) -> SourceOutcome:
        """If there are no `ways` the source is compiled as written, and `reason` says why."""
        unit = self._unit
        if not ways:
            return SourceOutcome(await unit.compile(self._engine), reason)
        if not isinstance(unit, TextUnit) or unit.source.language == "c" or _keeps_comments(unit):
            reason = "its language or flags rule that out"
            return SourceOutcome(await unit.compile(self._engine), reason)
        if not await unit.is_worth_narrowing(self._engine):
            return SourceOutcome(await unit.compile(self._engine), "little of its text is torch's")
        # Under LTO no trap would spring before the link.
        has_lto = any("-flto" in word for word in unit.command)
        for way in (each for each in ways if not (has_lto and each.empties_bodies)):
            outcome = await self._attempt(unit, way)
            if isinstance(outcome, SourceOutcome) or not outcome.needs_a_body:
                break
        if isinstance(outcome, _Failure):
            outcome = SourceOutcome(await unit.compile_after_failure(self._engine), outcome.reason)
        # Only now is it certain that the fault was not the source's own.
        for key, failure in self._new_failures.items():
            self._engine.store.save(key, [failure.reason, failure.needs_a_body])
        return outcome

    async def _attempt(self, unit: TextUnit, narrowing: Narrowing) -> SourceOutcome | _Failure:
        engine = self._engine
        try:
            text = await unit.preprocess(engine, narrowing)
        except StepFailed as failure:
            return self._judge(failure, [])
        reports = [json.loads(engine.store.read(v[REPORT])) for v in text.views.values()]
        if not any(report["declarations"] for report in reports):
            return await self._without_torch(unit, text)
        host = text.views.get("host") if self._is_linked_elsewhere else None
        if host and (name := instantiated_class(self._context, host[TEXT])):
            return _Failure(f"it instantiates torch's {name}, whose members other objects may need")
        # An edit that leaves the selection alone would fail in the same way.
        selections = sorted({report.get("selection", "") for report in reports})
        key = fingerprint("narrowing", code_identity(), self._tools, unit.command, selections)
        if remembered := engine.store.load(key):
            return _Failure(*remembered)
        try:
            compiled = await unit.compile_text(engine, text)
            trapped = [s for each in compiled.objects for s in trapped_symbols(engine.store, each)]
            if self._context.options.verify and not trapped:
                # Unoptimised code can call more than the object does.
                assembly = engine.store.read(await unit.host_assembly(engine, text))
                trapped = [TRAP] if TRAP.encode() in assembly else []
            if not trapped:
                return SourceOutcome(compiled, _summary(reports), text, unit)
            found = _Failure(f"it uses a function that was emptied: {trapped[0]}", True)
        except StepFailed as failure:
            found = self._judge(failure, reports)
        self._new_failures[key] = found
        return found

    async def _without_torch(self, unit: TextUnit, text: Text) -> SourceOutcome:
        reason = "it includes no header of torch's"
        try:
            return SourceOutcome(await unit.compile_text(self._engine, text), reason)
        except StepFailed as failure:
            if failure.outcome.starved:
                raise
        return SourceOutcome(await unit.compile_after_failure(self._engine), reason)

    def _judge(self, failure: StepFailed, reports: list[dict[str, Any]]) -> _Failure:
        """Raise a failure that the build as written would have too."""
        log, context = failure.outcome.log, self._context
        if failure.outcome.starved:
            raise failure
        if failure.step.tool == "preprocess" and _PYTHON_TRACEBACK in log:
            context.note(
                f"narrowing crashed on {failure.step.source} ({log.strip().splitlines()[-1]}), so"
                " it is compiled as written, which is slower; please report this as a bug",
                warning=True,
            )
        error = first_error(log).partition("\n")[0]
        doubtful = {word for report in reports for word in report.get("doubtful", ())}
        torchs = context.machine.require_torch().include_dirs
        if TRAP not in error and is_users_mistake(failure, context.root, torchs, doubtful):
            raise with_source_line(failure, context.root)
        return _Failure(f"with narrow headers {failure.step.tool} failed: {error}", TRAP in error)


def _keeps_comments(unit: Unit) -> bool:
    """Whether comments survive preprocessing. The narrowing tool would read them as code."""
    return any(part in ("-C", "-CC") for word in unit.command for part in word.split(","))


def _summary(reports: list[dict[str, Any]]) -> str:
    host = reports[0]
    summary = f"{host.get('kept', 0)} of torch's {host['declarations']} declarations are needed"
    if emptied := host.get("emptied"):
        summary += f", less the bodies of {emptied} unused functions"
    if late := sorted({name for each in reports for name in each.get("not_shortlisted", ())}):
        summary += f"; it was preprocessed twice, for the operators {', '.join(late)}"
    return summary
