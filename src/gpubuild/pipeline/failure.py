"""The error that a build ends with when one of its steps fails."""

from __future__ import annotations

from gpubuild.backends.plan import Plan
from gpubuild.backends.registry import open_backend
from gpubuild.engine import StepFailed
from gpubuild.errors import BuildError
from gpubuild.pipeline.advice import wording_for
from gpubuild.pipeline.mends.matching import mends_for_error
from gpubuild.report.explain import explain_failure, first_error
from gpubuild.report.wording import Wording


def error_for(failure: StepFailed, plan: Plan, wording: Wording | None = None) -> BuildError:
    facts = open_backend(plan.backend).toolkit_facts(plan)
    error = explain_failure(failure, facts, wording or wording_for(plan))
    error.messages = failure.outcome.log
    # The mend was switched off, or was not exact for this source. Its edit still applies.
    if mends := mends_for_error(first_error(failure.outcome.log)):
        error.fix = mends[0].edit
    return error
