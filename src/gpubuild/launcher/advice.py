"""Words the advice on known errors for a command that another build system writes."""

from __future__ import annotations

import shlex

from gpubuild.backends.plan import Plan
from gpubuild.engine import StepFailed
from gpubuild.pipeline.advice import wording_for
from gpubuild.pipeline.failure import error_for
from gpubuild.report.wording import Change, Wording

_FLAG_FOR_EACH = {"include_dirs": "-I", "library_dirs": "-L"}


class _InFlags(Wording):
    """No setting of gpubuild's reaches a launched command, so each change is given as flags."""

    @property
    def is_torchs_interface(self) -> bool:
        return True  # which also has only raw flags, and so is offered no setting

    def change(self, change: Change, in_device_source: bool = False) -> str:
        field, value = change
        if field == "rdc":
            return "add `-rdc=true` to the source's flags, and link the device code with nvcc"
        if field == "std":
            flags = [f"-std=c++{value}"]
        elif field == "simd":
            field, flags = "host_flags", ["-mavx2", "-mfma"]
        else:
            assert isinstance(value, tuple)
            flags = [_FLAG_FOR_EACH.get(field, "") + item for item in value]
        if field == "host_flags" and in_device_source:
            flags = [flag if flag.startswith("-std") else f"-Xcompiler={flag}" for flag in flags]
        return f"add `{shlex.join(flags)}` to the source's flags"

    def arch(self, archs: str) -> str:
        return f"have the build system compile for {archs}"

    def binding(self, name: str) -> str:
        return f"put the headers of {name} on the source's include path"

    def cuda_toolkit(self) -> str:
        return "put the toolkit's headers on the source's include path"


def known_fix(failure: StepFailed, plan: Plan) -> str | None:
    return error_for(failure, plan, _InFlags(**vars(wording_for(plan)))).fix
