"""Decides whether a compile error is the user's own, or may be caused by how gpubuild compiles.

gpubuild compiles preprocessed text, and narrows it by leaving out the parts of torch's headers that
a source does not use. When that fails, the source is compiled again as written, which is slow. This
module recognises the errors that would only recur, so that they can be reported at once.
"""

from __future__ import annotations

import re
from collections.abc import Sequence, Set
from dataclasses import replace
from pathlib import Path

from gpubuild.engine import StepFailed
from gpubuild.report.explain import first_error

# `a.cpp:12:3: error: ...` from gcc and clang, or `a.cu(12): error: ...` from NVIDIA's front end.
_ERROR = re.compile(
    r"""
    (?P<path> .+? )
    (?: : (?P<line> [0-9]+ ) : [0-9]+    # gcc and clang
      | \( [0-9]+ \)                     # NVIDIA
    )
    :\ (?: fatal\  | catastrophic\  )? error:\ (?P<message> .* )
    """,
    re.VERBOSE,
)
# The end of `unused variable 'x' [-Werror=unused-variable]`: a warning that a flag made an error.
# Compilers suppress some warnings because of a comment or a macro, which preprocessing removes.
_PROMOTED_WARNING = re.compile(r"\[-[Wf][^\]]*\]$")
# `'foo' was not declared` or `identifier "foo" is undefined`
_QUOTED = re.compile(
    r"""
    ['"\u2018]    # gcc writes curly quotes in a UTF-8 locale
    ( .*? )
    ['"\u2019]
    """,
    re.VERBOSE,
)


def is_plain_error(log: str) -> bool:
    """Whether the first error in `log` would also occur without separate preprocessing."""
    error = _ERROR.match(first_error(log))
    return bool(error and not _PROMOTED_WARNING.search(error["message"]))


def is_users_mistake(
    failure: StepFailed, root: Path, torch_dirs: Sequence[str], doubtful: Set[str]
) -> bool:
    """Whether a step that compiled narrowed text would also fail on the source as written.

    Narrowing keeps the declarations that the user's files name, so an error in one of those files
    is the user's. There are two exceptions: an error about an incomplete type, and one that quotes
    a `doubtful` word, which occurs both in the user's files and in text that was left out.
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
    quoted = " ".join(_QUOTED.findall(error["message"]))
    return doubtful.isdisjoint(re.findall(r"\w+", quoted))


def with_source_line(failure: StepFailed, root: Path) -> StepFailed:
    """Return the failure with the offending source line added to its log, if that is missing.

    gcc shows the line only if it can open the source, and it ran in a folder where it could not.
    """
    log = failure.outcome.log
    shown = first_error(log)
    error = _ERROR.match(shown)
    already_has_line = "\n" in shown
    if not error or not error["line"] or already_has_line:
        return failure
    source = root / error["path"]
    if not source.is_file():
        return failure
    number = int(error["line"])
    lines = source.read_text(errors="replace").split("\n")
    line = lines[number - 1] if 1 <= number <= len(lines) else ""
    log = log.replace(shown, f"{shown}\n{error['line']:>5} | {line}", 1)
    return StepFailed(failure.step, replace(failure.outcome, log=log))
