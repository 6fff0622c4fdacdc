"""Says what `--arch native` would save, when a project names targets that no GPU here needs."""

from __future__ import annotations

from collections.abc import Sequence

from gpubuild.backends.plan import Plan
from gpubuild.backends.targets import Origin
from gpubuild.events import Event, Listener, Note, StepFinished
from gpubuild.model.archs import capability, parse_archs, runs_on


def _arch(code: str) -> str:
    """`90a` for `sm_90a` and for `compute_90a`, which share their steps. AMD's name stays."""
    return code.partition(":")[0].rpartition("_")[2]


def _needed_by_nvidia(plan: Plan) -> list[str] | None:
    minimums = [plan.extension.settings.min_arch, *(s.min_arch for s in plan.extension.sources)]
    floors = (parse_archs(text, "min-arch") for text in minimums if text)
    floor = max((capability(a) for each in floors for a in (*each.sass, *each.ptx)), default=0)
    needed = []
    for gpu in {device.capability for device in plan.context.machine.nvidia_gpus}:
        codes = (code.replace("lto_", "sm_") for code in plan.targets.codes)
        fitting = [_arch(code) for code in codes if runs_on(code, gpu)]
        if not fitting or gpu < floor:
            return None
        needed.append(max(fitting, key=lambda arch: (capability(arch), arch)))
    return needed


def _needed_by_amd(plan: Plan) -> list[str] | None:
    from gpubuild.backends.hip.toolkit import visible_gpus

    needed = set(map(_arch, visible_gpus(plan.context.environment)))
    return list(needed) if needed <= set(map(_arch, plan.targets.codes)) else None


def _unneeded(plan: Plan) -> list[str] | None:
    """The architectures that `native` would spare. None if the plan is not for the GPUs here."""
    needed = _needed_by_amd(plan) if plan.backend == "hip" else _needed_by_nvidia(plan)
    if not needed:
        return None
    archs = list(dict.fromkeys(map(_arch, plan.targets.codes)))
    # `native` gives each kind of GPU its own code, also where the project has one for several.
    return [arch for arch in archs if arch not in needed][: max(len(archs) - len(needed), 0)]


class NativeAdvice:
    """A listener that keeps the steps which ran, and passes every event on."""

    def __init__(self, plans: Sequence[Plan], listener: Listener) -> None:
        self._listener = listener
        self.ran: list[StepFinished] = []
        self._plans = [
            plan
            for plan in plans
            if plan.targets.origin in (Origin.FLAGS, Origin.PROJECT)
            and plan.backend in ("cuda", "hip")
            and not (plan.context.for_shipping or plan.extension.is_kernel_file)
        ]

    def __call__(self, event: Event) -> None:
        if isinstance(event, StepFinished) and event.status == "ran":
            self.ran.append(event)
        self._listener(event)

    def give(self) -> None:
        """Emit the note, if this build spent anything on targets that are not needed."""
        if not self.ran:
            return
        unneeded = [_unneeded(plan) for plan in self._plans]
        if None in unneeded:
            return  # an extension that is written for other GPUs may not compile for these
        timed: dict[int, StepFinished] = {}
        counted: list[str] = []
        for plan, archs in zip(self._plans, unneeded, strict=True):
            sources = plan.extension.sources
            # A source's own list beats --arch.
            paths = {plan.context.relative(s.path) for s in sources if s.backend and not s.archs}
            steps = [(n, step) for n, step in enumerate(self.ran) if step.source in paths]
            timed |= {n: step for n, step in steps if archs and _arch(step.arch or "") in archs}
            # These compilers make the code of all targets in one step.
            in_one_step = any(step.tool in ("nvcc", "hip") for _, step in steps)
            if archs and in_one_step and not any(source.archs for source in sources):
                counted += archs
        if counted:
            total = len({_arch(code) for plan in self._plans for code in plan.targets.codes})
            self._note(counted, f"{len(set(counted))} of the {total} targets")
        elif timed:
            saved, spent = (sum(s.seconds for s in each) for each in (timed.values(), self.ran))
            archs = sorted((_arch(step.arch or "") for step in timed.values()), key=capability)
            self._note(archs, f"{saved:.1f} s of the {spent:.1f} s that this build's steps took")

    def _note(self, archs: Sequence[str], saving: str) -> None:
        names = " ".join(a if a.startswith("gfx") else f"sm_{a}" for a in dict.fromkeys(archs))
        self._listener(
            Note(f"--arch native would save {saving}: no visible GPU needs the project's {names}")
        )
