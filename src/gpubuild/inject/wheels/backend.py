"""Calls a project's build backend in a cell's Python, with the drop-in and the launcher."""

from __future__ import annotations

import json
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from gpubuild.environment import COMMAND_VARIABLE, SHIPPING_VARIABLE, Environment
from gpubuild.errors import BuildError, UsageError
from gpubuild.events import StepFinished
from gpubuild.inject.hook import INSTALLER_VARIABLE
from gpubuild.inject.launchers import launching
from gpubuild.inject.overlay import overlay, run_child
from gpubuild.inject.wheels.environments import KeptEnvironment
from gpubuild.model.read_options import read_options
from gpubuild.pyproject.publishing.project import Publication
from gpubuild.pyproject.publishing.tools import cause_in
from gpubuild.pyproject.shipping.setuptools_hooks import extra_config
from gpubuild.report.recording import read_recordings

_FIRST_ERROR = re.compile(
    r"""
      ^(?: gpubuild:\ )? error:\ (?P<rest>)     # the hooks' and the drop-in's last words
    | ^CMake\ Error
    | ^\S+:\ (?: fatal\ )? error\b              # a compiler's, as in a.cpp:3:1: error
    """,
    re.VERBOSE | re.MULTILINE,
)
_SHOWN_LINES = 20


def _failure(log: Path) -> BuildError:
    """A build tool's last lines only say that something before them has failed."""
    output = log.read_text(errors="replace")
    said = cause_in(output)
    if first := _FIRST_ERROR.search(output):
        start = first.start() if first["rest"] is None else first.end()
        said = "\n".join(output[start:].strip().splitlines()[:_SHOWN_LINES])
    error = BuildError(f"the build failed: {said}")
    error.log = str(log)
    return error


def _fresh_build_folder(kept: KeptEnvironment, environment: Environment) -> str:
    """A file of settings for setuptools. Its usual folder would hold another torch's binaries.

    The new one has the same path in each run, since the launcher's keys hold full paths.
    """
    folder, path = kept.folder / "build", kept.folder / "setuptools.cfg"
    shutil.rmtree(folder, ignore_errors=True)
    with path.open("w", encoding="utf-8") as file:
        extra_config(environment, folder).write(file)
    return str(path)


def _call_hook(publication: Publication, env: dict[str, str], folder: Path, log: Path) -> Path:
    def run(
        cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
    ) -> None:
        with log.open("w") as file:
            status, _ = run_child(cmd, {**env, **(extra_environ or {})}, cwd, file)
        if status:
            raise _failure(log)

    backend, backend_path = publication.backend
    python = f"{env['VIRTUAL_ENV']}/bin/python"
    try:
        hooks = BuildBackendHookCaller(
            str(publication.tree.root), backend, backend_path, run, python
        )
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # pyproject_hooks repeats the backend's here
            return folder / hooks.build_wheel(str(folder))
    except (BackendUnavailable, ValueError) as error:
        raise UsageError(f"the build backend {backend} cannot be used: {error}") from None


def build_wheel(
    publication: Publication, kept: KeptEnvironment, environment: Environment, folder: Path
) -> tuple[Path, Counter[str] | None]:
    """Build into `folder`. Also give how many steps of each tool ran, if any went through us."""
    variables = {
        SHIPPING_VARIABLE: "1",
        # Or a script would ask torch about this machine's GPUs, and build for those alone.
        "CUDA_VISIBLE_DEVICES": "",
        "DIST_EXTRA_CONFIG": _fresh_build_folder(kept, environment),
        INSTALLER_VARIABLE: json.dumps([str(environment.cwd), *kept.installer]),
    }
    with (
        launching(environment, read_options(environment), hidden=True) as launchers,
        overlay(environment, variables | launchers.variables, kept.python.executable) as env,
    ):
        wheel = _call_hook(publication, env, folder, kept.folder / "build.log")
        recordings = read_recordings(launchers.variables[COMMAND_VARIABLE])
        launchers.builder_was_used = not all(each.is_launcher for each in recordings)
    steps = [e for each in recordings for _, e in each.events if isinstance(e, StepFinished)]
    return wheel, Counter(step.tool for step in steps if step.status == "ran") if steps else None
