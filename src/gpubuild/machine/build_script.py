"""Whether this process runs a build script, and which of its calls are that script's own.

Every child of `gpubuild run` imports this at its start, so it imports next to nothing itself.
"""

from __future__ import annotations

import importlib.machinery
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, ModuleType

_BUILDERS = {"setuptools", "distutils.core"}
_COMMANDS = {
    *("build", "build_ext", "install", "develop", "sdist"),
    *("egg_info", "dist_info", "bdist_wheel", "editable_wheel"),
}
_INSTALLED = {"site-packages", "dist-packages"}


def _outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def file_of(frame: FrameType) -> str:
    """setuptools runs a script's text, so only `__file__` says where that came from."""
    return str(frame.f_globals.get("__file__") or "")


def _is_script(frame: FrameType) -> bool:
    """One sign is not enough: a program that trains may import setuptools, or be a setup.py."""
    if frame.f_globals.get("__name__") != "__main__" or frame.f_code.co_name != "<module>":
        return False
    name, has_command = os.path.basename(file_of(frame)), not _COMMANDS.isdisjoint(sys.argv[1:])
    if _BUILDERS.isdisjoint(frame.f_code.co_names):
        return name == "setup.py" and has_command
    return name in ("setup.py", "build.py") or has_command


def running_script() -> FrameType | None:
    """The top level of the build script that led to this call, if one did."""
    return next(filter(_is_script, _outwards(sys._getframe())), None)


def is_installed(frame: FrameType) -> bool:
    return not _INSTALLED.isdisjoint(file_of(frame).split(os.sep))


def is_scripts_call(caller: FrameType) -> bool:
    """Whether the code in `caller` works for a build script.

    torch and gpubuild never do. Nor does an installed package while it is being imported, since it
    then prepares itself for running. A function of such a package that the script calls does.
    """
    if str(caller.f_globals.get("__name__")).partition(".")[0] in ("torch", "gpubuild"):
        return False
    for frame in _outwards(caller):
        if _is_script(frame):
            return True
        if frame.f_code.co_name == "<module>" and is_installed(frame):
            return False
    return False


class AfterImport:
    """An import finder that calls `action` as soon as the module `name` has been imported."""

    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name = name
        self._action = action
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != self._name or self._is_searching:
            return None
        from importlib.util import find_spec

        self._is_searching = True  # the search comes back to this finder
        try:
            spec = find_spec(name)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_act(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == name:  # a loader may serve other modules too
                self._action()

        spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec
