"""Tells a mistake in the user's code from an error that a shortcut of ours could have caused."""

from __future__ import annotations

import re
from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from gpubuild.engine import StepFailed
from gpubuild.report.explain import first_error

# `a.cpp:12:3: error: ...` from gcc and clang, or `a.cu(12): error: ...` from NVIDIA's front end.
_ERROR = re.compile(
    r"""(?P<path>.+?) (?: :(?P<line>[0-9]+):[0-9]+ | \([0-9]+\) ):\ (?:fatal\ |catastrophic\ )?
        error:\ (?P<message>.*)""",
    re.X,
)
# A warning that a flag made an error. Comments and macros excuse some, but not once preprocessed.
_PROMOTED_WARNING = re.compile(r"\[-[Wf][^\]]*\]$")
_QUOTED = re.compile(r"['\"\u2018](.*?)['\"\u2019]")


def is_plain_error(log: str) -> bool:
    """Whether the first error is one that compiling the source itself would give too."""
    error = _ERROR.match(first_error(log))
    return bool(error and not _PROMOTED_WARNING.search(error["message"]))


def is_users_mistake(
    failure: StepFailed, root: Path, torch_dirs: Sequence[str], doubtful: Set[str]
) -> bool:
    """Every name in the user's files finds what it would as written, so an error there is theirs.

    The exception is a `doubtful` word, which only text that was left out shares with those files.
    """
    if failure.step.tool == "ptxas":
        return True
    error = _ERROR.match(first_error(failure.outcome.log))
    if not error or not is_plain_error(failure.outcome.log) or "incomplete" in error["message"]:
        return False
    path = root / error["path"]
    is_own = error["path"] == failure.step.source or path.is_relative_to(root)
    if not (is_own and path.is_file()) or any(map(path.is_relative_to, torch_dirs)):
        return False
    return doubtful.isdisjoint(re.findall(r"\w+", " ".join(_QUOTED.findall(error["message"]))))


def with_source_line(failure: StepFailed, root: Path) -> StepFailed:
    """gcc quotes the line of an error only if it finds the file, and it ran in another folder."""
    log = failure.outcome.log
    shown = first_error(log)
    error = _ERROR.match(shown)
    if not error or not error["line"] or "\n" in shown or not (root / error["path"]).is_file():
        return failure
    lines = (root / error["path"]).read_text(errors="replace").split("\n")
    quoted = "".join(lines[int(error["line"]) - 1 : int(error["line"])])
    log = log.replace(shown, f"{shown}\n{error['line']:>5} | {quoted}", 1)
    return StepFailed(failure.step, replace(failure.outcome, log=log))
