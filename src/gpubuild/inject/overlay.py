"""A temporary folder that gives child processes gpubuild, and the run of such a child."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO

from gpubuild.backends.cuda.fetch.request import FETCHER_VARIABLE, REQUEST
from gpubuild.backends.cuda.toolkit import default_toolkit
from gpubuild.environment import LAUNCHER_VARIABLE, Environment
from gpubuild.errors import UsageError
from gpubuild.inject.dependencies import lend
from gpubuild.inject.fetching import Fetcher
from gpubuild.inject.hook import DEPENDENCIES, FETCHED, INSTALLER_VARIABLE
from gpubuild.machine.fetched import FOLDER_VARIABLE, toolkit_dir
from gpubuild.machine.python import OWN_PYTHON_VARIABLE
from gpubuild.report.console import say
from gpubuild.report.relay import COMPILED, FILE_VARIABLE, STREAM_VARIABLE, stream_identity


def _child_path(environment: Environment, python: str | None, launcher: str | None) -> str:
    """PATH, with the programs that a project may look for there."""
    folders = environment.exec_path
    if launcher:
        folders.append(os.path.dirname(launcher))
    # A script quietly builds without its kernels if it finds no nvcc.
    if not environment.which("nvcc") and (toolkit := default_toolkit(environment, python)):
        folders.append(os.path.dirname(toolkit.nvcc))
    return os.pathsep.join(folders)


@contextlib.contextmanager
def overlay(
    environment: Environment, variables: Mapping[str, str], python: str | None = None
) -> Iterator[dict[str, str]]:
    """Make the folder, and give the variables of a child that uses it, with `variables` added."""
    if environment.get(FOLDER_VARIABLE):
        # The children run in other folders, and must find what this process fetches.
        variables = {**variables, FOLDER_VARIABLE: str(toolkit_dir(environment))}
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as name:
        folder = Path(name)
        (folder / "gpubuild").symlink_to(Path(__file__).parent.parent)
        lend(folder)
        shutil.copy(Path(__file__).with_name("_sitecustomize.py"), folder / "sitecustomize.py")
        yield {
            **environment.for_child(),
            **variables,
            "PATH": _child_path(environment, python, variables.get(LAUNCHER_VARIABLE)),
            "PYTHONPATH": os.pathsep.join(filter(None, [name, environment.get("PYTHONPATH")])),
            # Or another Python version would leave its bytecode in our site-packages.
            "PYTHONDONTWRITEBYTECODE": "1",
            FILE_VARIABLE: str(folder / "relay"),
            STREAM_VARIABLE: stream_identity(),
            OWN_PYTHON_VARIABLE: sys.executable,
        }


def fetched_folder(env: Mapping[str, str]) -> Path:
    """Where the children with this environment find the dependencies that could not be lent."""
    return Path(env[FILE_VARIABLE]).parent / DEPENDENCIES / FETCHED


def _follow(process: subprocess.Popen[bytes], relayed: IO[str]) -> Iterator[list[str]]:
    """The messages that children relay, as they arrive, until the process has ended."""
    pending = ""
    while True:
        if process.poll() is None:
            time.sleep(0.02)  # `wait` with a timeout would wake six times as often
        *lines, pending = (pending + relayed.read()).split("\n")
        yield from map(json.loads, lines)
        if process.returncode is not None:
            return


def run_child(
    argv: Sequence[str], env: Mapping[str, str], cwd: str | None = None, log: IO[str] | None = None
) -> tuple[int, bool]:
    """Run a command, and give its exit status and whether it used gpubuild but for the launcher.

    If its output goes to a `log`, only gpubuild's own lines are shown.
    """
    used, error, fetcher = False, None, Fetcher(env)
    if INSTALLER_VARIABLE in env:
        env = {**env, FETCHER_VARIABLE: str(os.getpid())}
    with open(env[FILE_VARIABLE], "w+", encoding="ascii") as relayed:
        try:
            process = subprocess.Popen(argv, env=env, cwd=cwd, stdout=log, stderr=log)
        except OSError as problem:
            raise UsageError(f"cannot run {argv[0]}: {problem.strerror}") from None
        try:
            for kind, text in _follow(process, relayed):
                used |= kind != COMPILED
                if kind == COMPILED and INSTALLER_VARIABLE in env:
                    say(f"gpubuild: compiled {text}")
                elif kind == "line":
                    say(text)
                elif kind == REQUEST and not fetcher.serve(text):
                    process.send_signal(signal.SIGINT)  # or it would install what it can
                error = text if kind == "error" else error
        except KeyboardInterrupt:
            try:
                process.wait(0.3)  # from a terminal, it has had the signal too
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGINT)
                process.wait()
            raise
    if fetcher.failure:
        raise fetcher.failure
    if process.returncode and error:
        say(f"gpubuild: error: {error}")
    return (process.returncode if process.returncode >= 0 else 128 - process.returncode), used
