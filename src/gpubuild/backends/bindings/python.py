"""Python's own headers, pybind11 and nanobind."""

from __future__ import annotations

import os
import re
from dataclasses import replace
from pathlib import Path

from gpubuild.backends.context import Context
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.model import Extension, Settings, Source

# An extension with its binding's settings, and a context with the labels of the binding's folders.
Bound = tuple[Extension, Context]


def parse_release(text: str, what: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]+)\.([0-9]+)", text)
    if not match:
        raise UsageError(f"{what}: {text!r} is not a release", "write one such as 3.10 or 2.10")
    return int(match[1]), int(match[2])


def has_python_headers(context: Context) -> bool:
    return os.path.exists(f"{context.machine.python.include_dirs[0]}/Python.h")


def without_abi3_note(name: str) -> str:
    return (
        f"{name} is built without abi3, for this Python alone:"
        " a free-threaded Python cannot load modules of that ABI"
    )


def with_possible_abi(extension: Extension, context: Context) -> Extension:
    """Take `abi3` out of the settings on a free-threaded Python, whose headers refuse it."""
    if not (extension.settings.abi3 and context.machine.python.free_threaded):
        return extension
    context.note(without_abi3_note(extension.name))
    return replace(extension, settings=replace(extension.settings, abi3=None))


def with_python(settings: Settings, context: Context) -> Settings:
    """Add Python's headers, and the macro that selects its stable ABI."""
    python = context.machine.python
    if not has_python_headers(context):
        release = ".".join(map(str, python.version))
        raise ToolchainError(
            f"Python.h is not in {python.include_dirs[0]}",
            f"install Python's headers: apt install python{release}-dev",
        )
    macros = settings.macros
    if settings.abi3:
        major, minor = parse_release(settings.abi3, "abi3")
        if (major, minor) > python.version:
            raise UsageError(
                f"abi3 is {settings.abi3}, which is newer than {python.executable}",
                f"build with Python {settings.abi3} or later",
            )
        macros = (*macros, f"Py_LIMITED_API=0x{major:02X}{minor:02X}0000")
    return replace(
        settings, include_dirs=(*settings.include_dirs, *python.include_dirs), macros=macros
    )


def _package(context: Context, name: str) -> Path:
    python, header = context.machine.python, f"include/{name}/{name}.h"
    folder = python.find_build_package(name, header)
    if folder is None:
        raise ToolchainError(
            f"{name} is not installed for {python.executable}",
            f"{python.install_command} {name}",
        )
    return folder


def _with_library(extension: Extension, context: Context, *include_dirs: Path) -> Extension:
    settings = with_python(extension.settings, context)
    # Both libraries need their symbols hidden, or two modules in one process would share them.
    settings = replace(
        settings,
        include_dirs=(*settings.include_dirs, *map(str, include_dirs)),
        macros=(*settings.macros, f"GPUBUILD_EXTENSION_NAME={extension.module}"),
        host_flags=("-fvisibility=hidden", *settings.host_flags),
    )
    return replace(extension, settings=settings)


def bind_pybind11(extension: Extension, context: Context, backend: str) -> Bound:
    if extension.settings.abi3:
        raise UsageError(
            f"{extension.name}: pybind11 cannot build for Python's stable ABI",
            "remove abi3, or use nanobind",
        )
    package = _package(context, "pybind11")
    extension = _with_library(extension, context, package / "include")
    return extension, context.with_installed({str(package.parent): "site-packages"})


def bind_nanobind(extension: Extension, context: Context, backend: str) -> Bound:
    abi3 = extension.settings.abi3
    if abi3 and parse_release(abi3, "abi3") < (3, 12):
        raise UsageError(
            f"{extension.name}: nanobind cannot build for the stable ABI of Python {abi3}",
            'remove abi3, or set `abi3 = "3.12"` and build with Python 3.12 or later',
        )
    package = _package(context, "nanobind")
    folders = (package / "include", package / "ext/robin_map/include")
    extension = _with_library(extension, context, *folders)
    if extension.emit == "shared":
        runtime = Source(str(package / "src/nb_combined.cpp"), flags=("-fno-strict-aliasing",))
        extension = replace(extension, sources=(*extension.sources, runtime))
    return extension, context.with_installed({str(package.parent): "site-packages"})
