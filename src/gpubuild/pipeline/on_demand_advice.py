"""Mentions `--on-demand` after a long build that went mostly on device code."""

from __future__ import annotations

from collections.abc import Sequence

from gpubuild.backends.plan import Plan
from gpubuild.events import Listener, Note, StepFinished

# Below this, first launches that wait would cost more patience than the build does.
_WORTH_SECONDS = 60


def advise_on_demand(plans: Sequence[Plan], ran: Sequence[StepFinished], tell: Listener) -> None:
    """`ran` are the steps that missed the cache."""
    deferrable = {
        plan.context.relative(unit.source.path)
        for plan in plans
        if not (plan.context.options.on_demand or plan.context.for_shipping)
        for unit in plan.units
        if unit.can_be_deferred
    }
    on_device = (step for step in ran if step.tool in ("cicc", "ptxas"))
    seconds = sum(step.seconds for step in on_device if step.source in deferrable)
    total = sum(step.seconds for step in ran)
    if seconds > max(_WORTH_SECONDS, total / 2):
        tell(
            Note(
                f"kernels took {seconds / total:.0%} of this build; with --on-demand, each is"
                " compiled only if it is used"
            )
        )
