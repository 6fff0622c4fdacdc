"""compile_commands.json, from which clangd and other editors' tools learn each source's flags."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpubuild.backends.cuda.for_clangd import clang_command
from gpubuild.backends.cuda.toolkit import CudaToolkit
from gpubuild.backends.plan import Plan, Unit
from gpubuild.engine.place import place
from gpubuild.pipeline.overwrites import check_database

_Entry = dict[str, Any]


def write_compile_commands(plans: Sequence[Plan], root: Path, path: Path) -> None:
    _write(plans, path, [_entry(plan, unit, root) for plan in plans for unit in plan.units])


def add_compile_commands(plans: Sequence[Plan], root: Path, path: Path) -> None:
    """Keep the entries of other sources, which a script may build in another call or by CMake."""
    ours = [_entry(plan, unit, root) for plan in plans for unit in plan.units]
    replaced = set(map(_source, ours))
    try:
        earlier = [each for each in json.loads(path.read_bytes()) if os.path.exists(_source(each))]
    except (OSError, ValueError, TypeError, KeyError):
        earlier = []
    others = [each for each in earlier if _source(each) not in replaced]
    _write(plans, path, sorted([*others, *ours], key=_source))


def _entry(plan: Plan, unit: Unit, root: Path) -> _Entry:
    arguments: Sequence[str] = unit.command
    if isinstance(plan.toolkit, CudaToolkit) and unit.source.language == "cuda":
        arguments = clang_command(unit.command, plan.toolkit)
    return {"directory": str(root), "file": str(root / unit.source.path), "arguments": arguments}


def _source(entry: _Entry) -> str:
    return os.path.normpath(Path(entry["directory"], entry["file"]))


def _write(plans: Sequence[Plan], path: Path, entries: Sequence[_Entry]) -> None:
    check_database(plans, path)
    place(f"{json.dumps(entries, indent=2)}\n".encode(), path, executable=False)
