"""Gives the advice on a failed build what it has to know of the plan."""

from __future__ import annotations

from gpubuild.backends.plan import Plan
from gpubuild.report.wording import Wording


def wording_for(plan: Plan) -> Wording:
    python = plan.context.machine.python
    return Wording(
        plan.extension,
        plan.backend,
        plan.context.root,
        plan.targets.codes,
        python.install_command,
        (python.site_packages, *python.search_path),
    )
