"""Builds one extension: narrowed where that works, as written where it does not."""

from __future__ import annotations

from collections.abc import Sequence

from gpubuild.backends.base import Compiled, Context, Narrowing, Plan, TextUnit, Unit
from gpubuild.engine import Blob, Engine, gather
from gpubuild.engine.pytool import code_identity
from gpubuild.engine.step import fingerprint
from gpubuild.events import SourceFinished
from gpubuild.narrowing.fallback import NarrowCompile, Outcome
from gpubuild.narrowing.linkcheck import check_link, require_device_link
from gpubuild.narrowing.policy import narrowing_for
from gpubuild.narrowing.verify.check import verify
from gpubuild.pipeline.stamping import stamp_units


class ExtensionBuild:
    def __init__(self, plan: Plan, context: Context, engine: Engine) -> None:
        self._plan = plan
        self._context = context
        self._engine = engine
        self._narrowing = narrowing_for(plan.extension, context)
        self.compiled: list[Compiled] = []

    async def run(self) -> Blob:
        if isinstance(self._narrowing, str):
            _, output = await self._build([], self._narrowing)
        else:
            output = await self._build_narrowed(self._narrowing)
        if self._plan.extension.emit == "shared":
            require_device_link(self._engine.store, output, self._plan.extension.name)
        return output

    async def _build_narrowed(self, ways: Sequence[Narrowing]) -> Blob:
        """A shared library links with symbols unresolved, so a lost definition shows only here."""
        store, units = self._engine.store, self._plan.units
        key = self._link_memory_key()
        memory = store.load(key) or {"lost": [], "lacking anyway": []}
        if not memory["lost"]:
            outcomes, output = await self._build(ways, "")
            narrowed = [(u, o) for u, o in zip(units, outcomes, strict=True) if o.narrow_text]
            missing = (
                self._unresolved(output) - set(memory["lacking anyway"]) if narrowed else set()
            )
            if not missing:
                if self._context.options.verify:
                    await gather(self._verify(unit, outcome) for unit, outcome in narrowed)
                return output
            memory["lost"] = sorted(missing)
        reason = f"with narrow headers the link left {memory['lost'][0]} unresolved"
        _, output = await self._build([], reason)
        # What the build as written lacks too is no reason to do without narrowing next time.
        lacking = self._unresolved(output)
        lost = sorted(set(memory["lost"]) - lacking)
        store.save(key, {"lost": lost, "lacking anyway": sorted(lacking)})
        return output

    def _link_memory_key(self) -> str:
        plan, torch = self._plan, self._context.machine.require_torch()
        commands = [unit.command for unit in plan.units]
        settings = repr(plan.extension.settings)
        return fingerprint("narrow link", code_identity(), torch.version, commands, settings)

    async def _build(self, ways: Sequence[Narrowing], reason: str) -> tuple[list[Outcome], Blob]:
        outcomes = await gather(self._compile(unit, ways, reason) for unit in self._plan.units)
        self.compiled = [outcome.compiled for outcome in outcomes]
        stamp = await stamp_units(self._plan, self._context, self._engine)
        return outcomes, await self._plan.combine(self._engine, [*self.compiled, *stamp])

    async def _compile(self, unit: Unit, ways: Sequence[Narrowing], reason: str) -> Outcome:
        outcome = await NarrowCompile(self._context, self._engine, unit).run(ways, reason)
        path, narrowed = self._context.relative(unit.source.path), bool(outcome.narrow_text)
        name, log = self._plan.extension.name, outcome.compiled.log
        self._context.listener(SourceFinished(path, name, narrowed, outcome.reason, log))
        return outcome

    def _unresolved(self, output: Blob) -> set[str]:
        return set(check_link(self._engine.store, output, self._context.machine.require_torch()))

    async def _verify(self, unit: Unit, outcome: Outcome) -> None:
        assert isinstance(unit, TextUnit) and outcome.narrow_text
        self._context.note(await verify(self._engine, unit, outcome.narrow_text, outcome.compiled))
