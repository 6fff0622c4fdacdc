"""Carries out the plan of one extension: compiles its units, adds the stamp and links."""

from __future__ import annotations

from collections.abc import Sequence

from gpubuild.backends.cuda.linkcheck import require_device_link
from gpubuild.backends.plan import Compiled, Plan, Unit
from gpubuild.engine import Blob, Engine, gather
from gpubuild.events import Listener, SourceFinished
from gpubuild.narrowing.fallback import NarrowCompile, SourceOutcome
from gpubuild.narrowing.link_fallback import build_narrowed
from gpubuild.narrowing.steps import Narrowing
from gpubuild.pipeline.stamping import stamp_units


class ExtensionBuild:
    """One attempt at one plan."""

    def __init__(self, plan: Plan, engine: Engine, listener: Listener) -> None:
        self.plan = plan
        self._engine = engine
        self._listener = listener
        self.compiled: list[Compiled] = []  # what went into the output, once there is one

    async def run(self) -> Blob:
        output = await build_narrowed(self.plan, self._engine, self._build)
        if self.plan.extension.emit == "shared":
            require_device_link(self._engine.store, output, self.plan.extension.name)
        return output

    async def _build(
        self, ways: Sequence[Narrowing], reason: str
    ) -> tuple[list[SourceOutcome], Blob]:
        outcomes = await gather(self._compile(unit, ways, reason) for unit in self.plan.units)
        self.compiled = [outcome.compiled for outcome in outcomes]
        stamp = await stamp_units(self.plan, self._engine)
        return outcomes, await self.plan.combine(self._engine, [*self.compiled, *stamp])

    async def _compile(self, unit: Unit, ways: Sequence[Narrowing], reason: str) -> SourceOutcome:
        outcome = await NarrowCompile(self.plan, self._engine, unit).run(ways, reason)
        finished = SourceFinished(
            self.plan.context.relative(unit.source.path),
            self.plan.extension.name,
            narrowed=outcome.narrow_text is not None,
            reason=outcome.reason,
            warnings=outcome.compiled.log,
        )
        self._listener(finished)
        return outcome
