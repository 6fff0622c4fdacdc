"""Runs at the start of each child Python. It imports nothing until torch's builder is asked for."""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from gpubuild.inject.compiler_calls import catch_compilers
from gpubuild.inject.deferred_torch import defer_torch
from gpubuild.inject.script_watch import watch_for_torch

# As JSON, the user's folder and the command that fetches packages. Only `install` sets it.
INSTALLER_VARIABLE = "_GPUBUILD_INSTALLER"
# Only `run` sets these two: the same, but for an older setuptools alone, and gpubuild's Python.
LENDER_VARIABLE = "_GPUBUILD_LENDER"
RUNNER_VARIABLE = "_GPUBUILD_RUNNER"
# As in gpubuild.environment and gpubuild.engine.slots, which take too long to import here.
_LAUNCHER_VARIABLE = "_GPUBUILD_LAUNCHER"
_IN_STEP_VARIABLE = "_GPUBUILD_IN_STEP"
# Set for the children of `setup.py develop`.
_DEVELOP_VARIABLE = "_GPUBUILD_DEVELOP"
# The overlay's folder of gpubuild's own dependencies, and the folders in it.
DEPENDENCIES = "dependencies"
FETCHED = "fetched"
ANY_PYTHON = "any"
STABLE_ABI = "abi3"
_REPLACED = "torch.utils.cpp_extension"
_PIP_OF_DEVELOP = ["-m", "pip", "install", "-e", "."]


def abi_folders(extension_suffix: str) -> list[str]:
    """The folders of dependencies that a Python with this suffix can import, the best first."""
    # As in `.cpython-314t-x86_64-linux-gnu.so`. Such a Python would try abi3 modules, and crash.
    free_threaded = extension_suffix.partition("-")[2].lstrip("0123456789").startswith("t")
    return [FETCHED, ANY_PYTHON, extension_suffix, *([] if free_threaded else [STABLE_ABI])]


class _Redirect:
    """An import finder and loader that answers for torch's builder with the drop-in."""

    def __init__(self, dependencies: Sequence[str]) -> None:
        self._dependencies = dependencies

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        is_ours = name == _REPLACED or name.startswith("gpubuild.")
        if is_ours:
            # Last on the path, so that the environment's own packages stay in force.
            sys.path += [folder for folder in self._dependencies if folder not in sys.path]
        return importlib.machinery.ModuleSpec(name, self) if name == _REPLACED else None  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # The very same object, so that what a script assigns to it reaches the build.
        sys.modules[_REPLACED] = importlib.import_module("gpubuild.torch")


def _is_build_backend() -> bool:
    """Whether pip or uv started this process to call a hook of a project's build backend.

    Neither says so, and this goes by their command lines. The tests in tests/inject run the newest
    release of each, and fail if it changes.
    """
    arguments = sys.orig_argv[1:]
    # python .../pyproject_hooks/_in_process/_in_process.py build_wheel /tmp/tmpk2x
    by_pip = any(argument.endswith("_in_process.py") for argument in arguments[:2])
    # python -c "... import setuptools.build_meta as backend ..."
    by_uv = "-c" in arguments and "as backend" in arguments[-1]
    return by_pip or by_uv


def install(overlay: str) -> None:
    """Put the drop-in in the place of torch's builder, and supply what a build backend needs."""
    at_start = dict(os.environ)  # noqa: TID251
    names = abi_folders(importlib.machinery.EXTENSION_SUFFIXES[0])
    sys.meta_path.insert(0, _Redirect([os.path.join(overlay, DEPENDENCIES, n) for n in names]))
    watch_for_torch()
    if sys.platform == "linux":
        defer_torch()
    if (launcher := at_start.get(_LAUNCHER_VARIABLE)) and _IN_STEP_VARIABLE not in at_start:
        catch_compilers(launcher)
    installer = os.environ.get(INSTALLER_VARIABLE)  # noqa: TID251
    if installer and _is_build_backend():
        from gpubuild.inject.nvcc_seekers import provide_nvcc
        from gpubuild.inject.source_builds import SourceBuilds
        from gpubuild.inject.supply import supply

        SourceBuilds(overlay).enter_backend()
        supply(overlay, installer)
        provide_nvcc()
    _serve_old_scripts(overlay, installer, at_start)


def _serve_old_scripts(overlay: str, installer: str | None, at_start: dict[str, str]) -> None:
    """Help a script that expects an older setuptools. `at_start` has the process's variables."""
    is_script = os.path.basename(sys.argv[0]) == "setup.py"
    if is_script or _is_build_backend():
        from gpubuild.inject.old_setuptools import OldSetuptools

        OldSetuptools(overlay, installer or at_start.get(LENDER_VARIABLE), at_start).stand_by()
    if is_script and "develop" in sys.argv and RUNNER_VARIABLE in at_start:
        os.environ[_DEVELOP_VARIABLE] = "1"  # noqa: TID251
    elif _DEVELOP_VARIABLE in at_start and sys.orig_argv[1:6] == _PIP_OF_DEVELOP:
        _become_gpubuild_install(overlay, at_start)


def _become_gpubuild_install(overlay: str, variables: dict[str, str]) -> None:
    """Take the place of the pip that `develop` starts, which would isolate the build from torch."""
    runner = variables.pop(RUNNER_VARIABLE)
    del variables[_DEVELOP_VARIABLE]
    entries = variables.get("PYTHONPATH", "").split(os.pathsep)
    variables["PYTHONPATH"] = os.pathsep.join(e for e in entries if not e.startswith(overlay))
    options = [word for word in sys.orig_argv[6:] if word != "--use-pep517"]
    command = ["-m", "gpubuild", "install", "--python", sys.executable, "-e", ".", "--", *options]
    os.execve(runner, [runner, *command], variables)
