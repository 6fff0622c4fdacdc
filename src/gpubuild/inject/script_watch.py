"""Brings the drop-in to a build script that asks torch about GPUs before it imports the builder."""

from __future__ import annotations

import importlib
import sys

from gpubuild.machine.build_script import AfterImport, running_script


def _watch_if_building() -> None:
    # Any other program keeps its torch untouched.
    if running_script():
        importlib.import_module("gpubuild.torch._gpu_questions").watch_script()


def watch_for_torch() -> None:
    sys.meta_path.insert(0, AfterImport("torch", _watch_if_building))
