"""Serves the setup.py that looks for nvcc by itself, perhaps before it imports torch."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError

_LOOKS_FOR_NVCC = re.compile(
    rb"""
      (?: which | find_executable | command\ -v ) \W+ nvcc \b   # shutil.which("nvcc")
    | nvcc ["',\s]+ (?: -V | --version )                      # ["nvcc", "--version"]
    """,
    re.VERBOSE,
)


def provide_nvcc() -> None:
    """Call this in a build backend's process, whose working folder is the project."""
    script = Path("setup.py")
    if script.is_file() and _LOOKS_FOR_NVCC.search(script.read_bytes()):
        from gpubuild.torch._fetch import project_has_cuda, provide_toolkit

        environment = Environment.current()
        if project_has_cuda(environment.cwd):
            with contextlib.suppress(GpubuildError):  # the build reports it
                provide_toolkit(environment)
