"""Notices that a module is older than its sources, and warns or builds it again.

gpubuild appends what follows the imports here to the guard of a module that it builds in place. The
guard then has two more facts:

    sources   "size:mtime in ns:digest" of each source and header, by its path from the root
    rebuild   None to warn, or else the variables to build with
"""

from __future__ import annotations

import importlib.util
import os
import sys
import warnings

from gpubuild.pyproject.guard_runtime import (
    _FACTS,
    _FOLDER,
    _import_error,
    _load,
    _rebuild_command,
    _variables_with,
)


def _is_edited(path: str, recorded: str) -> bool:
    """A file that was only touched is not edited. Nor is an absent one, as images omit sources."""
    try:
        stat = os.stat(path)
        if recorded.startswith(f"{stat.st_size}:{stat.st_mtime_ns}:"):
            return False
        import hashlib

        with open(path, "rb") as file:
            return not recorded.endswith(f":{hashlib.sha256(file.read()).hexdigest()[:32]}")
    except OSError:
        return False


def _build_again(root: str, cause: str) -> None:
    import subprocess

    if sys.stderr:
        print(f"gpubuild: building {__name__} again, as {cause}", file=sys.stderr)
    done = subprocess.run(
        [sys.executable, "-m", "gpubuild", "build", "--inplace", root],
        env=_variables_with(_FACTS["rebuild"]),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        problem = f"is out of date, and its build failed:\n{done.stdout.rstrip()}"
        raise _import_error(problem, "correct that, and ")


def _load_fresh() -> None:
    """As `_load`, after a look at the sources. The generated module ends with a call of this."""
    root = os.path.normpath(os.path.join(_FOLDER, _FACTS["root"]))
    states = _FACTS["sources"].items()
    edited = [path for path, state in states if _is_edited(os.path.join(root, path), state)]
    if edited:
        cause = f"{edited[0]} has changed since it was built"
        may_build = _FACTS["rebuild"] is not None and "_was_rebuilt" not in globals()
        if may_build and importlib.util.find_spec("gpubuild"):
            _build_again(root, cause)
            # The build has replaced this file, and the new one has the facts of the new binary.
            globals()["_was_rebuilt"] = True
            with open(__file__, "rb") as file:
                exec(compile(file.read(), __file__, "exec"), globals())
            return
        warnings.warn(
            f"{__name__} is out of date: {cause}\nfix: {_rebuild_command()}",
            RuntimeWarning,
            stacklevel=2,
        )
    _load()
