"""`--resource-usage`: a table of what each kernel uses, and of what changed since the last table.

The figures are ptxas's own. It records its flags in the cubin, so the run that makes the code stays
as it is, and a second, verbose run gives the figures. That is a step too, so a cache hit has them.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpubuild.backends.plan import Compiled, Plan
from gpubuild.binaries.ptxas_log import Resources, read_resources
from gpubuild.engine import Engine, Step, gather
from gpubuild.engine.messages import LEFT_OUT
from gpubuild.engine.step import fingerprint
from gpubuild.events import Listener, Note
from gpubuild.machine.kernel_names import readable_names

_FORMAT = "resource usage 1"
_HEADINGS = ("registers", "spill stores", "spill loads", "stack", "shared", "kernel")


async def show_resource_usage(
    plan: Plan, compiled: Sequence[Compiled], engine: Engine, listener: Listener
) -> None:
    """Emit a note for each source and target. `compiled` is in the order of the plan's units."""
    steps = [step for each in compiled for step in each.ptxas_steps]
    results = await gather(engine.run(_verbose(step)) for step in steps)
    for step, result in zip(steps, results, strict=True):
        if table := _table_for(plan, step, result.log, engine):
            listener(Note(table))
    unmeasured = [
        plan.context.relative(unit.source.path)
        for unit, each in zip(plan.units, compiled, strict=True)
        if unit.source.is_device_code and not each.ptxas_steps
    ]
    if unmeasured:
        listener(Note(f"no resource usage for {', '.join(unmeasured)}: {_why_unmeasured(plan)}"))


def _verbose(ptxas: Step) -> Step:
    (command,) = ptxas.commands
    return replace(ptxas, commands=((*command, "--verbose"),), outputs=(), threaded=())


def _why_unmeasured(plan: Plan) -> str:
    if plan.backend != "cuda":
        return "it is known only for CUDA"
    if plan.context.options.on_demand:
        return "with --on-demand, a kernel has no machine code until its first use"
    if not any(code.startswith("sm_") for code in plan.targets.codes):
        return "no target is machine code"
    return "ptxas does not run as a step of its own with link-time optimisation or plain nvcc"


def _table_for(plan: Plan, step: Step, log: str, engine: Engine) -> str | None:
    """Compare with the last table of this source and target, and keep this one in its place."""
    # Inline sources have another root after every edit.
    root = None if plan.extension.front_door == "load" else str(plan.context.root)
    key = fingerprint(_FORMAT, root, step.owner, step.source, step.arch)
    current, saved = read_resources(log), engine.store.load(key)
    previous = current if saved is None else {name: Resources(*saved[name]) for name in saved}
    if saved is None or previous != current:
        engine.store.save(key, current)
    names = list(previous | current)
    if not names:
        return None
    readable = readable_names(names, engine.environment)
    lines = [f"resource usage of {step.source} for {step.arch}, with memory in bytes"]
    lines += _aligned([_HEADINGS, *_rows(previous, current, readable)])
    if LEFT_OUT in log:
        lines.append("  Some kernels are missing, as ptxas said more than a build keeps.")
    return "\n".join(lines)


def _rows(
    previous: Mapping[str, Resources], current: Mapping[str, Resources], readable: Mapping[str, str]
) -> list[list[str]]:
    rows = []
    for name, title in readable.items():
        if name not in current:
            rows.append([*("-" for _ in Resources._fields), f"{title} (gone)"])
        elif name not in previous:
            rows.append([*map(_cell, current[name]), f"{title} (new)"])
        else:
            rows.append([*map(_cell, current[name], previous[name]), title])
    return sorted(rows, key=lambda row: row[-1])


def _cell(value: int | None, before: int | None = None) -> str:
    if value is None:
        return "-"
    return str(value) if before is None or before == value else f"{value} ({value - before:+})"


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """The names come last and are not padded, as a template's can be very long."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(["", *map(str.rjust, row[:-1], widths), row[-1]]) for row in rows]
