"""Runs at the start of each child Python. It imports nothing until torch's builder is asked for."""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType

from gpubuild.inject.script_watch import watch_for_torch

# As JSON, the user's folder and the command that fetches packages.
INSTALLER_VARIABLE = "_GPUBUILD_INSTALLER"
# The Python that runs gpubuild. It is set under `run`, and not under `install`.
RUNNER_VARIABLE = "_GPUBUILD_RUNNER"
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
    names = abi_folders(importlib.machinery.EXTENSION_SUFFIXES[0])
    sys.meta_path.insert(0, _Redirect([os.path.join(overlay, DEPENDENCIES, n) for n in names]))
    watch_for_torch()
    variables = os.environ  # noqa: TID251
    installer, runner = variables.get(INSTALLER_VARIABLE), variables.get(RUNNER_VARIABLE)
    is_script = os.path.basename(sys.argv[0]) == "setup.py"
    if is_script or _is_build_backend():
        _prepare_build(overlay, installer, is_supplied=not runner and not is_script)
    if runner and is_script and "develop" in sys.argv:
        variables[_DEVELOP_VARIABLE] = "1"
    elif runner and _DEVELOP_VARIABLE in variables and sys.orig_argv[1:6] == _PIP_OF_DEVELOP:
        _become_gpubuild_install(overlay, runner)


def _prepare_build(overlay: str, installer: str | None, is_supplied: bool) -> None:
    """Under `install` a backend gets its requirements. Any build may get an older setuptools."""
    from gpubuild.inject.old_setuptools import OldSetuptools
    from gpubuild.inject.source_builds import SourceBuilds

    old_setuptools = OldSetuptools(overlay, installer)
    if installer and is_supplied:
        from gpubuild.inject.nvcc_seekers import provide_nvcc
        from gpubuild.inject.supply import supply

        SourceBuilds(overlay).enter_backend()
        supply(overlay, installer)
        provide_nvcc()
    old_setuptools.stand_by()


def _become_gpubuild_install(overlay: str, runner: str) -> None:
    """Take the place of the pip that `develop` starts, which would isolate the build from torch."""
    variables = dict(os.environ)  # noqa: TID251
    del variables[RUNNER_VARIABLE], variables[_DEVELOP_VARIABLE]
    entries = variables.get("PYTHONPATH", "").split(os.pathsep)
    variables["PYTHONPATH"] = os.pathsep.join(e for e in entries if not e.startswith(overlay))
    options = [word for word in sys.orig_argv[6:] if word != "--use-pep517"]
    command = ["-m", "gpubuild", "install", "--python", sys.executable, "-e", ".", "--", *options]
    os.execve(runner, [runner, *command], variables)
