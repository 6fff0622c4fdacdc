"""Carries out the plan of one extension: compiles, stamps, links, and checks that it will load."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from dataclasses import replace

from gpubuild.backends.cuda.linkcheck import require_device_link
from gpubuild.backends.plan import CannotDefer, Compiled, Plan, Unit
from gpubuild.backends.registry import plan_again
from gpubuild.engine import Blob, Engine, StepFailed, gather
from gpubuild.events import Listener, SourceFinished
from gpubuild.narrowing.fallback import NarrowCompile, SourceOutcome
from gpubuild.narrowing.link_fallback import build_narrowed
from gpubuild.narrowing.steps import Narrowing
from gpubuild.pipeline.loading.faults import LoadFaults, load_faults
from gpubuild.pipeline.mends.extension import Mends
from gpubuild.pipeline.stamping import stamp_units


class ExtensionBuild:
    """One attempt at one plan."""

    def __init__(self, plan: Plan, engine: Engine, listener: Listener) -> None:
        self._first_plan = plan
        self._mends = Mends(plan, engine)
        self._engine = engine
        self._listener = listener
        self._faults: LoadFaults | None = None  # of the output that was linked last
        self.compiled: list[Compiled] = []  # what went into the output, once there is one

    @property
    def plan(self) -> Plan:
        return self._mends.plan

    async def run(self) -> Blob:
        try:
            output = await build_narrowed(self.plan, self._engine, self._build)
        except CannotDefer as obstacle:
            plan = self._first_plan
            plan.context.note(f"kernels of {plan.extension.name} are compiled now: {obstacle}")
            ordinary = plan_again(replace(plan, context=replace(plan.context, may_defer=False)))
            self._mends = Mends(ordinary, self._engine)
            output = await build_narrowed(self.plan, self._engine, self._build)
        if self.plan.extension.emit == "shared":
            require_device_link(self._engine.store, output, self.plan.extension.name)
        if self._faults:
            from gpubuild.pipeline.loading.verdict import require_loadable

            edit = self._mends.forgone_edit(self._faults)
            require_loadable(self.plan, self._engine.store.read(output), self._faults, edit)
        self._mends.finish()
        if self.plan.context.options.resource_usage:
            from gpubuild.pipeline.resource_usage import show_resource_usage

            await show_resource_usage(self.plan, self.compiled, self._engine, self._listener)
        return output

    async def _build(
        self, ways: Sequence[Narrowing], reason: str
    ) -> tuple[list[SourceOutcome], Blob]:
        """Compile and link, and do so again after each mend that the result calls for."""
        compiled_with = None
        while True:
            plan = self.plan
            commands = [unit.command for unit in plan.units]
            if commands != compiled_with:
                compiled_with = commands
                outcomes = await gather(self._compile(unit, ways, reason) for unit in plan.units)
                self.compiled = [outcome.compiled for outcome in outcomes]
            stamp = await stamp_units(plan, self._engine, self.compiled, self._mends.for_stamp())
            try:
                output = await plan.combine(self._engine, [*self.compiled, *stamp])
            except StepFailed as failure:
                if self._mends.mend_link(failure):
                    continue
                raise
            self._faults = load_faults(plan, self._engine.store, output)
            if not (self._faults and self._mends.mend_loading(self._faults)):
                return outcomes, output

    async def _compile(self, unit: Unit, ways: Sequence[Narrowing], reason: str) -> SourceOutcome:
        def attempt(mended: Unit) -> Awaitable[SourceOutcome]:
            return NarrowCompile(self.plan, self._engine, mended).run(ways, reason)

        outcome = await self._mends.sources.compile(self.plan, unit, attempt)
        finished = SourceFinished(
            self.plan.context.relative(unit.source.path),
            self.plan.extension.name,
            narrowed=outcome.narrow_text is not None,
            reason=outcome.reason,
            warnings=outcome.compiled.log,
        )
        self._listener(finished)
        return outcome
