"""gpubuild's own text tools, run as steps so that they use every core."""

from __future__ import annotations

import functools
import sys
from pathlib import Path

from gpubuild.engine import Program
from gpubuild.engine.step import fingerprint

_PACKAGE = Path(__file__).absolute().parent.parent
# The code that runs as steps. A file that is missing here would leave stale results in the cache.
TOOL_SOURCES = (
    "narrowing/tool/**/*.py",
    "backends/host/lexing.py",
    "backends/host/markers.py",
    "backends/cuda/kernel_bodies.py",
    "backends/cuda/movable_lines.py",
    "backends/cuda/ptxas_note.py",
    "backends/cuda/on_demand/archive.py",
    "backends/cuda/on_demand/bodies.py",
    "backends/hip/hipify_tool.py",
)
_START = (
    "import importlib, sys; sys.path.append(sys.argv[1]);"
    " importlib.import_module(sys.argv[2]).main(*sys.argv[3:])"
)


@functools.cache
def code_identity() -> str:
    """The tools import each other, so a change to one is a change to all."""
    files = (file for pattern in TOOL_SOURCES for file in sorted(_PACKAGE.glob(pattern)))
    return fingerprint([file.read_text("utf-8") for file in files])


def python_tool(module: str) -> tuple[str | Program, ...]:
    """The command that calls `main` of a module or package of ours, with no site-packages."""
    code = Program(str(_PACKAGE.parent), code_identity())
    return Program(sys.executable, "python"), "-ISB", "-c", _START, code, module
