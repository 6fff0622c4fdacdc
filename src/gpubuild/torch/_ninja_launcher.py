"""Puts the launcher into the build.ninja of torch's own builder, or of a script's copy of it."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from gpubuild.environment import LAUNCHER_VARIABLE, Environment

_COMPILER = re.compile(
    rb"""
    ^ (?P<variable> (?: cxx | nvcc\w* ) \ =\ )      # nvcc_from_env = /usr/local/cuda/bin/nvcc
    (?= \S+ (?: \ -.* )? $ )                        # but not: cxx = ccache c++
    """,
    re.VERBOSE | re.MULTILINE,
)


def add_launcher(text: bytes, launcher: str) -> bytes:
    word = os.fsencode(shlex.quote(launcher).replace("$", "$$"))
    return _COMPILER.sub(lambda match: match["variable"] + word + b" ", text)


@contextlib.contextmanager
def launcher_for_torch(module: ModuleType) -> Iterator[None]:
    """Under `run` or `install`, have `module`, torch's builder, compile through the launcher.

    The file is edited just before ninja runs, so it does not matter who wrote it.
    """
    launcher = Environment.current().get(LAUNCHER_VARIABLE)
    before = dict(vars(module))

    def run_ninja(build_directory: str, *arguments: Any, **options: Any) -> Any:
        path = Path(build_directory, "build.ninja")
        path.write_bytes(add_launcher(path.read_bytes(), launcher))
        return before["_run_ninja_build"](build_directory, *arguments, **options)

    def unwrapped(compiler: str | list[str]) -> list[str]:
        """torch adds any ccache that it finds on PATH, which is no choice of the user's."""
        return [compiler] if isinstance(compiler, str) else compiler

    ours = {"_run_ninja_build": run_ninja, "_wrap_compiler": unwrapped} if launcher else {}
    replaced = ours.keys() & before.keys()
    vars(module).update({name: ours[name] for name in replaced})
    try:
        yield
    finally:
        vars(module).update({name: before[name] for name in replaced})
