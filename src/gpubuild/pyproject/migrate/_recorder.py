"""Runs ./setup.py as far as its call of setup(), and writes what it saw to the file in argv.

A script for the project's own Python, so it imports nothing from gpubuild.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import os
import runpy
import sys
from types import FrameType, ModuleType
from typing import Any, NoReturn

import setuptools
from setuptools.command.build_ext import build_ext

_ROOT = os.getcwd() + os.sep
_BUILDERS = ("torch.utils.cpp_extension", "gpubuild.torch")
_KINDS = {"CppExtension": "cpu", "CUDAExtension": "cuda", "SyclExtension": "sycl"}
_seen: dict[str, dict[str, Any]] = {"reads": {}, "sets": {}, "runs": {}, "writes": {}}
_untouched: dict[ModuleType, tuple[dict[str, Any], list[str]]] = {}


def _is_own(path: str | None) -> bool:
    return bool(path and path.startswith(_ROOT) and "site-packages" not in path[len(_ROOT) :])


def _own_caller(*through: str) -> str | None:
    """The project's file that is calling, directly or by way of these modules."""
    frame: FrameType | None = sys._getframe(2)
    while frame and frame.f_globals.get("__name__") in through:
        frame = frame.f_back
    return frame.f_code.co_filename if frame and _is_own(frame.f_code.co_filename) else None


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event == "os.putenv" and _own_caller("os", "collections.abc"):
        _seen["sets"][os.fsdecode(args[0])] = os.fsdecode(args[1])
    elif event in ("subprocess.Popen", "os.system") and _own_caller("subprocess", "os"):
        by_shell = event != "os.system" and args[0] == "/bin/sh"
        command = args[1][-1] if by_shell else args[0]
        _seen["runs"][os.path.basename([*os.fsdecode(command).split(), ""][0])] = True
    elif event == "open" and not isinstance(args[0], int) and args[2] & (os.O_WRONLY | os.O_RDWR):
        path = os.path.abspath(os.fsdecode(args[0]))
        if _is_own(path):
            _seen["writes"][path[len(_ROOT) :]] = True


def _watch_variables() -> None:
    read = os._Environ.__getitem__

    def watched(self: Any, name: Any) -> Any:
        if caller := _own_caller("os", "collections.abc"):
            _seen["reads"][os.fsdecode(name)] = caller
        return read(self, name)

    os._Environ.__getitem__ = watched  # type: ignore[method-assign]


def _bare_extension(kind: str, name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
    """Without torch's own folders and libraries, which the table's binding supplies."""
    link = [f"-l{library}" for library in kwargs.pop("dlink_libraries", None) or ()]
    device_link = ["-dlink", *link, "-dlto"] if kwargs.pop("dlink", False) or link else []
    extension = setuptools.Extension(name, list(map(os.fspath, sources)), *args, **kwargs)
    vars(extension).update(torch_kind=kind, device_link=device_link)
    return extension


def _refuse_to_compile(*args: Any, **kwargs: Any) -> NoReturn:
    sys.exit("setup.py compiles with torch's load(), which a table cannot express")


def _patch_builder(module: Any) -> None:
    for name, kind in _KINDS.items():
        setattr(module, name, functools.partial(_bare_extension, kind))
    module.load = module.load_inline = _refuse_to_compile

    def with_options(cls: type, /, **options: Any) -> type:
        return type(cls.__name__, (cls,), {"recorded_options": options, "__module__": "torch"})

    module.BuildExtension.with_options = classmethod(with_options)
    _untouched[module] = dict(vars(module)), list(module.COMMON_NVCC_FLAGS)


class _PatchOnImport:
    """Importing torch takes seconds, so leave it to the scripts that want it."""

    def __init__(self) -> None:
        self._waiting = set(_BUILDERS)

    def find_spec(self, name: str, *_: Any) -> Any:
        if name not in self._waiting:
            return None
        self._waiting.remove(name)
        spec: Any = importlib.util.find_spec(name)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            _patch_builder(module)

        spec.loader.exec_module = execute_and_patch
        return spec


def _builder_changes() -> dict[str, list[str]]:
    changes: dict[str, list[str]] = {"replaced": [], "nvcc_removed": [], "nvcc_added": []}
    for module, (names, before) in _untouched.items():
        after = module.COMMON_NVCC_FLAGS
        changed = [
            name
            for name, value in vars(module).items()
            if names.get(name) is not value and not isinstance(value, ModuleType)
        ]
        changes["replaced"] += [n for n in changed if n != "COMMON_NVCC_FLAGS" and n[:2] != "__"]
        changes["nvcc_removed"] += [flag for flag in before if flag not in after]
        changes["nvcc_added"] += [flag for flag in after if flag not in before]
    return changes


def _plain(value: Any) -> Any:
    return list(value) if isinstance(value, set) else str(value)


def _finish(answer: str, arguments: dict[str, Any]) -> NoReturn:
    frame: FrameType | None = sys._getframe()
    line = 0
    while frame:
        line = frame.f_lineno if frame.f_code.co_filename == f"{_ROOT}setup.py" else line
        frame = frame.f_back
    commands = arguments.pop("cmdclass", None) or {}
    builder = commands.get("build_ext")
    extensions = arguments.pop("ext_modules", None) or ()
    recording = {
        "root": _ROOT,
        "extensions": [
            {key: value for key, value in vars(each).items() if value and key[0] != "_"}
            for each in extensions
        ],
        "ext_package": arguments.pop("ext_package", None),
        "arguments": list(arguments),
        "commands": {
            name: f"{kind.__module__}.{kind.__name__}"
            for name, command in commands.items()
            for kind in reversed(getattr(command, "__mro__", [type(command)]))
            if kind is not object
            and not kind.__module__.startswith(
                ("torch", "gpubuild", "setuptools", "distutils", "pybind11")
            )
        },
        "plain_names": bool(getattr(builder, "recorded_options", {}).get("no_python_abi_suffix")),
        "uses_ninja": bool(getattr(builder, "recorded_options", {}).get("use_ninja", True)),
        "line": line,
        **_seen,
        **_builder_changes(),
    }
    text = json.dumps(recording, default=_plain)
    with open(answer, "w", encoding="utf-8") as file:
        file.write(text)
    os._exit(0)  # no handler in the script may carry on as if the build had failed


def _main(answer: str) -> None:
    def setup(**arguments: Any) -> NoReturn:
        _finish(answer, arguments)

    def run_by_hand(command: Any) -> NoReturn:
        commands = {"build_ext": type(command)}
        setup(ext_modules=command.distribution.ext_modules, cmdclass=commands)

    for module in (setuptools, importlib.import_module("distutils.core")):
        vars(module)["setup"] = setup
    build_ext.run = run_by_hand  # type: ignore[method-assign, assignment]
    sys.meta_path.insert(0, _PatchOnImport())
    sys.path[0], sys.argv = os.getcwd(), ["setup.py", "build_ext"]
    _watch_variables()
    sys.addaudithook(_audit)
    runpy.run_path(f"{_ROOT}setup.py", run_name="__main__")


if __name__ == "__main__":
    _main(sys.argv[1])
