"""Runs in a cell's Python, which has no gpubuild, and loads what a wheel has installed.

Each part is loaded in a fork of its own, so that torch is imported once, a crash has a name, and
two libraries that register the same operators do not meet.
"""

import ctypes
import importlib
import importlib.util
import json
import os
import sys
import tempfile
import traceback
from collections.abc import Callable
from functools import partial


def _failure_of(load: Callable[[], object]) -> str | None:
    with tempfile.TemporaryFile("w+", errors="replace") as messages:
        if (child := os.fork()) == 0:
            os.dup2(messages.fileno(), 2)
            try:
                load()
            except BaseException:
                traceback.print_exc()
                sys.stderr.flush()
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        messages.seek(0)
        crash = f"it ended with signal {-status}" if status < 0 else ""
        return messages.read() + crash if status else None


def _load_alone(path: str, module: str | None) -> None:
    """Load a binary without its package, which may load another that it cannot be beside."""
    if module and (spec := importlib.util.spec_from_file_location(module, path)) and spec.loader:
        sys.modules[module] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[module])
    else:
        ctypes.CDLL(path)


def _load_after_package(path: str, package: str, module: str | None) -> None:
    if module or package:
        importlib.import_module(module or package)
    if not module:
        ctypes.CDLL(path)


def _require(what: str, load: Callable[[], object], otherwise: Callable[[], object] | None) -> None:
    failure = _failure_of(load)
    if failure is not None and (otherwise is None or _failure_of(otherwise) is not None):
        sys.exit(f"{failure.rstrip()}\n(while loading {what})")


def main() -> None:
    job = json.loads(sys.argv[1])
    if job["torch"]:
        importlib.import_module("torch")
    for stub in job["stubs"]:
        ctypes.CDLL(stub)
    for name in job["packages"]:
        _require(name, partial(importlib.import_module, name), None)
    for path, package, module in job["binaries"]:
        usual = partial(_load_after_package, path, package, module)
        _require(os.path.basename(path), usual, partial(_load_alone, path, module))


if __name__ == "__main__":
    main()
