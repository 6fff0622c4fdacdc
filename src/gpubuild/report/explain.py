"""Turns the output of a failed step into a cause, and a fix where one is known."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from gpubuild.engine import Step, StepFailed
from gpubuild.engine.messages import is_error
from gpubuild.errors import BuildError

if TYPE_CHECKING:
    from gpubuild.report.wording import Wording

_SNIPPET = re.compile(r"\s")
_SNIPPET_LINES = 4


@dataclass(frozen=True)
class ToolkitFacts:
    """What advice has to know of the toolkit that a failed step was planned with."""

    cuda_release: str | None = None
    install_hint: str = "install a whole toolkit of one release"
    is_rocm: bool = False


def errors_in(log: str) -> Iterator[str]:
    """Each error, with the indented lines that show its place."""
    lines = log.splitlines()
    for index, line in enumerate(lines):
        if is_error(line):
            shown = [line]
            for following in lines[index + 1 : index + 1 + _SNIPPET_LINES]:
                if not _SNIPPET.match(following):
                    break
                shown.append(following)
            yield "\n".join(each[:1000] for each in shown)


def first_error(log: str) -> str:
    """The first error, or the end of a log in which none is recognised."""
    return next(errors_in(log), None) or "\n".join(log.splitlines()[-_SNIPPET_LINES:])


def explain_failure(failure: StepFailed, toolkit: ToolkitFacts, wording: Wording) -> BuildError:
    step, outcome = failure.step, failure.outcome
    where = f"{step.tool} failed on {step.source}" + (f" for {step.arch}" if step.arch else "")
    if outcome.starved:
        return BuildError(
            f"{where}: it was killed or ran out of memory, even when run alone",
            "give the build more memory, or split that source",
        )
    error = first_error(outcome.log) or f"exit status {outcome.status}"
    # A linker gives its reason last, after every place that it concerns.
    evidence = error + outcome.log[-2000:] if step.tool.endswith("link") else error
    return BuildError(f"{where}:\n{error}", _fix(evidence, step, toolkit, wording))


def _fix(error: str, step: Step, toolkit: ToolkitFacts, wording: Wording) -> str | None:
    from gpubuild.report.known_errors import Facts, known_fix  # only a failed build needs these

    target = re.fullmatch(r"(?:sm|compute)_([0-9]+)[af]?", step.arch or "")
    capability = int(target[1]) if target else None
    sources = wording.extension.sources
    device_sources = {wording.root / each.path for each in sources if each.is_device_code}
    facts = Facts(
        toolkit.cuda_release,
        toolkit.install_hint,
        capability,
        toolkit.is_rocm,
        wording,
        in_device_source=wording.root / (step.source or "") in device_sources,
    )
    return known_fix(error, facts)
