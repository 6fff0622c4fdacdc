"""Bindings add what a kind of module needs, such as Python's and torch's headers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from gpubuild.backends.bindings.python import (
    Bound,
    bind_nanobind,
    bind_pybind11,
    has_python_headers,
    with_possible_abi,
    with_python,
)
from gpubuild.backends.bindings.torch import bind_torch
from gpubuild.backends.context import Context
from gpubuild.errors import UsageError
from gpubuild.model import Extension


def _bind_nothing(extension: Extension, context: Context, backend: str) -> Bound:
    # The code may still use Python's C API by hand, so offer the headers where they exist.
    if extension.defaults.adds_binding and has_python_headers(context):
        extension = replace(extension, settings=with_python(extension.settings, context))
    return extension, context


_BINDERS: dict[str, Callable[[Extension, Context, str], Bound]] = {
    "torch": bind_torch,
    "pybind11": bind_pybind11,
    "nanobind": bind_nanobind,
    "none": _bind_nothing,
}


def bind(extension: Extension, context: Context, backend: str) -> Bound:
    """Add the headers, macros and libraries of the extension's binding on this back end."""
    if extension.binding not in _BINDERS:
        raise UsageError(
            f"there is no binding called {extension.binding!r}",
            f"choose from {', '.join(_BINDERS)}",
        )
    context = context.with_installed({context.machine.python.include_dirs[0]: "python/include"})
    if extension.settings.include_packages:
        from gpubuild.backends.bindings.packages import with_packages

        extension, context = with_packages(extension, context)
    return _BINDERS[extension.binding](with_possible_abi(extension, context), context, backend)
