"""One run of setup.py, with setup() and torch's builder replaced by what records their use."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import json
import os
import runpy
import sys
from collections.abc import Callable
from types import FrameType, ModuleType
from typing import Any, NoReturn

import setuptools
from setuptools.command.build_ext import build_ext

from .distribution import describe
from .effects import ACTIONS, EFFECTS, ROOT, watch
from .gpu import PretendedGpu

_BUILDERS = ("torch.utils.cpp_extension", "gpubuild.torch")
_KINDS = {"CppExtension": "cpu", "CUDAExtension": "cuda", "SyclExtension": "sycl"}
# Packages whose command classes are ordinary, as opposed to a project's own customisation.
_STANDARD_PACKAGES = ("torch", "gpubuild", "setuptools", "distutils", "pybind11")
# Each builder module's attributes and COMMON_NVCC_FLAGS, from before the script could change them.
_original_builders: dict[ModuleType, tuple[dict[str, Any], list[str]]] = {}


def _bare_extension(kind: str, name: str, sources: Any, *args: Any, **kwargs: Any) -> Any:
    """Replaces CppExtension and its kin, so that only what the script passed is recorded.

    The real ones add torch's folders and libraries, which the table's binding supplies instead.
    """
    link = [f"-l{library}" for library in kwargs.pop("dlink_libraries", None) or ()]
    device_link = ["-dlink", *link, "-dlto"] if kwargs.pop("dlink", False) or link else []
    extension = setuptools.Extension(name, list(map(os.fspath, sources)), *args, **kwargs)
    vars(extension).update(torch_kind=kind, device_link=device_link)
    return extension


def _refuse_to_compile(*args: Any, **kwargs: Any) -> NoReturn:
    sys.exit("setup.py compiles with torch's load(), which a table cannot express")


def _patch_builder(module: Any) -> None:
    """Make torch's builder module, or gpubuild's drop-in for it, record instead of build."""
    for name, kind in _KINDS.items():
        setattr(module, name, functools.partial(_bare_extension, kind))
    module.load = module.load_inline = _refuse_to_compile

    def with_options(cls: type, /, **options: Any) -> type:
        return type(cls.__name__, (cls,), {"recorded_options": options, "__module__": "torch"})

    module.BuildExtension.with_options = classmethod(with_options)
    _original_builders[module] = dict(vars(module)), list(module.COMMON_NVCC_FLAGS)


class _PatchOnImport:
    """An import hook that patches a module if and when the script imports it.

    Importing torch up front would cost seconds, also for scripts that do not use it.
    """

    def __init__(self, patches: dict[str, Callable[[ModuleType], None]]) -> None:
        self._waiting = dict(patches)
        for name in patches.keys() & sys.modules.keys():
            self._waiting.pop(name)(sys.modules[name])

    def find_spec(self, name: str, *_: Any) -> Any:
        if name not in self._waiting:
            return None
        patch = self._waiting.pop(name)  # first, because `find_spec` below calls this hook again
        spec: Any = importlib.util.find_spec(name)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module: ModuleType) -> None:
            execute(module)
            patch(module)

        spec.loader.exec_module = execute_and_patch
        return spec


def _builder_changes() -> dict[str, list[str]]:
    """Return the attributes that the script replaced in a builder, and its edits of nvcc flags."""
    changes: dict[str, list[str]] = {"replaced": [], "nvcc_removed": [], "nvcc_added": []}
    for module, (original_attributes, flags_before) in _original_builders.items():
        for name, value in vars(module).items():
            if name == "COMMON_NVCC_FLAGS" or name.startswith("__"):
                continue
            if original_attributes.get(name) is not value and not isinstance(value, ModuleType):
                changes["replaced"].append(name)
        flags_after = module.COMMON_NVCC_FLAGS
        changes["nvcc_removed"] += [flag for flag in flags_before if flag not in flags_after]
        changes["nvcc_added"] += [flag for flag in flags_after if flag not in flags_before]
    return changes


def _to_json(value: Any) -> Any:
    return list(value) if isinstance(value, set) else str(value)


def _current_line_of_script() -> int:
    """Return the line that the outermost frame of setup.py is at, or 0 if there is none."""
    frame: FrameType | None = sys._getframe()
    line = 0
    while frame:
        if frame.f_code.co_filename == f"{ROOT}setup.py":
            line = frame.f_lineno
        frame = frame.f_back
    return line


def _custom_commands(commands: dict[str, Any]) -> dict[str, str]:
    """For each command in `cmdclass` that has a class of the project's own, name that class."""
    custom = {}
    for name, command in commands.items():
        for cls in getattr(command, "__mro__", [type(command)]):
            if cls is not object and not cls.__module__.startswith(_STANDARD_PACKAGES):
                custom[name] = f"{cls.__module__}.{cls.__name__}"
                break
    return custom


def _record_and_exit(output_path: str, arguments: dict[str, Any]) -> NoReturn:
    """Write the recording, given the keyword arguments of setup()."""
    commands = arguments.pop("cmdclass", None) or {}
    extensions = arguments.pop("ext_modules", None) or ()
    ext_package = arguments.pop("ext_package", None)
    build_options = getattr(commands.get("build_ext"), "recorded_options", {})
    recording = {
        "root": ROOT,
        "extensions": [
            {key: value for key, value in vars(each).items() if value and not key.startswith("_")}
            for each in extensions
        ],
        "ext_package": ext_package,
        "package": describe(arguments),
        "commands": _custom_commands(commands),
        "plain_names": bool(build_options.get("no_python_abi_suffix")),
        "uses_ninja": bool(build_options.get("use_ninja", True)),
        "line": _current_line_of_script(),
        **EFFECTS,
        "actions": sorted(ACTIONS),
        **_builder_changes(),
    }
    text = json.dumps(recording, default=_to_json)
    with open(output_path, "w", encoding="utf-8") as file:
        file.write(text)
    # The script could catch a SystemExit, and go on as if the build had failed.
    os._exit(0)


def record(request: dict[str, Any]) -> None:
    """Run the script as `request` says. If it calls setup(), write the answer and exit."""
    gpu = PretendedGpu(**request["gpu"]) if request["gpu"] else None

    def setup(**arguments: Any) -> NoReturn:
        _record_and_exit(request["answer"], arguments)

    def run_build_ext(command: Any) -> NoReturn:
        # Some scripts run a build_ext command themselves, and never call setup().
        commands = {"build_ext": type(command)}
        setup(ext_modules=command.distribution.ext_modules, cmdclass=commands)

    def patch_builder(module: ModuleType) -> None:
        if gpu:
            gpu.patch_builder(module)
        _patch_builder(module)

    for name, value in request["variables"].items():
        os.environ.pop(name, None)
        if value is not None:
            os.environ[name] = value
    for module in (setuptools, importlib.import_module("distutils.core")):
        vars(module)["setup"] = setup
    build_ext.run = run_build_ext  # type: ignore[method-assign, assignment]
    patches: dict[str, Callable[[ModuleType], None]] = dict.fromkeys(_BUILDERS, patch_builder)
    if gpu:
        gpu.patch_process()
        patches["torch"] = gpu.patch_torch
    sys.meta_path.insert(0, _PatchOnImport(patches))
    sys.argv = ["setup.py", "build_ext"]
    watch(request["allowed"])
    runpy.run_path(f"{ROOT}setup.py", run_name="__main__")
