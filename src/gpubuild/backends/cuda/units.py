"""Chooses how a CUDA source is compiled: deferred, step by step, or by plain nvcc."""

from __future__ import annotations

from gpubuild.backends.cuda.deferrable import obstacle
from gpubuild.backends.cuda.setup import Setup
from gpubuild.backends.cuda.split import SplitUnit
from gpubuild.backends.plan import Unit
from gpubuild.model import Source


def _is_deferred(setup: Setup) -> bool:
    context = setup.context
    if not (context.options.on_demand and context.may_defer):
        return False
    if why := obstacle(setup):
        context.note(f"kernels of {setup.extension.name} are compiled now: {why}")
    return not why


def cuda_unit(setup: Setup, source: Source) -> Unit:
    """The quickest kind of unit that the setup and the options allow."""
    if _is_deferred(setup):
        from gpubuild.backends.cuda.on_demand.unit import DeferredUnit

        return DeferredUnit(setup, source)
    if setup.recipe:
        return SplitUnit(setup, source)
    plain = setup.plain_nvcc(source)
    plain.check()
    return plain
