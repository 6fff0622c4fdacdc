"""Runs the real launcher in a `Workspace`, and reads what it wrote."""

import os
import shlex
import sys
from pathlib import Path

from gpubuild.engine.cache.depfile import parse_depfile

LAUNCHER = (sys.executable, "-m", "gpubuild.launcher")
EXPLAIN = {"GPUBUILD_EXPLAIN": "1"}


def launch(work, *argv, env=None, status=0):
    """The launcher's standard error."""
    done = work.run(*LAUNCHER, *argv, env=env, status=status)
    assert "Traceback" not in done.stderr, done.stderr
    return done.stderr


def sessions():
    """How many runs were more than a replay. Each such run leaves a log in the cache."""
    return len(list(Path(os.environ["GPUBUILD_CACHE_DIR"]).glob("*/logs/*")))


def listed(work, depfile):
    """The files that a depfile lists, by their real paths."""
    names = parse_depfile((work.root / depfile).read_text())
    return {os.path.realpath(work.root / name) for name in names}


def answer(work, *objects):
    """Link the objects into a library, load it, and call its `answer`."""
    work.run("g++", "-shared", *objects, "-o", "answer.so")
    return work.call("answer.so")


def write_script(work, name, text):
    path = work.write(name, f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


def install_launcher(work):
    """Give a PATH with a `gpubuild-launcher` that runs this checkout."""
    script = write_script(work, "bin/gpubuild-launcher", f'exec {shlex.join(LAUNCHER)} "$@"')
    return f"{script.parent}{os.pathsep}{os.environ['PATH']}"
