"""Builds an extension again as written if narrowing cost it a definition that the link needed.

A shared library links with symbols unresolved, so neither the compiler nor the linker reports such
a loss. The finished library is therefore checked against what torch's libraries define.

The output may also be one object, as under the launcher, and what it needs may then be defined by
another. The build as written tells the two apart: it needs such a symbol too, but not a lost one.
That the other object does define it is the concern of `instantiations`.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence

from gpubuild.backends.plan import Plan
from gpubuild.engine import Blob, Engine, gather
from gpubuild.engine.pytool import code_identity
from gpubuild.engine.step import fingerprint
from gpubuild.narrowing.fallback import SourceOutcome
from gpubuild.narrowing.linkcheck import check_link
from gpubuild.narrowing.policy import narrowing_for
from gpubuild.narrowing.steps import Narrowing

# Compiles every source in the first of these ways that works, and combines the results. The text
# is the reason to report if there are no ways.
Build = Callable[[Sequence[Narrowing], str], Awaitable[tuple[list[SourceOutcome], Blob]]]


async def build_narrowed(plan: Plan, engine: Engine, build: Build) -> Blob:
    """The output of `build`, narrowed as far as that is allowed and proves to be safe."""
    ways = narrowing_for(plan.extension, plan.context)
    if isinstance(ways, str):
        _, output = await build([], ways)
        return output
    store, torch = engine.store, plan.context.machine.require_torch()
    commands, settings = [unit.command for unit in plan.units], repr(plan.extension.settings)
    key = fingerprint("narrow link", code_identity(), torch.version, commands, settings)
    # Without this record every edit would compile and link the extension twice.
    known = store.load(key) or {"lost": [], "lacking anyway": []}
    lost = set(known["lost"])
    if not lost:
        outcomes, output = await build(ways, "")
        if any(outcome.narrow_text for outcome in outcomes):
            lost = set(check_link(store, output, torch)) - set(known["lacking anyway"])
        if not lost:
            if plan.context.options.verify:
                await _verify(plan, engine, outcomes)
            return output
    what = "the object" if plan.extension.emit == "obj" else "the link"
    _, output = await build([], f"with narrow headers {what} left {min(lost)} unresolved")
    # What the build as written lacks too is no reason to do without narrowing next time.
    lacking = set(check_link(store, output, torch))
    store.save(key, {"lost": sorted(lost - lacking), "lacking anyway": sorted(lacking)})
    return output


async def _verify(plan: Plan, engine: Engine, outcomes: Sequence[SourceOutcome]) -> None:
    from gpubuild.narrowing.verify.check import verify  # most builds never need the comparison

    async def check(outcome: SourceOutcome) -> None:
        if (unit := outcome.narrow_unit) and outcome.narrow_text:
            plan.context.note(await verify(engine, unit, outcome.narrow_text, outcome.compiled))

    await gather(map(check, outcomes))
