"""The back ends by name."""

from __future__ import annotations

import importlib
from dataclasses import replace
from typing import Any

from gpubuild.backends.base import Backend
from gpubuild.backends.plan import Plan
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.model.project import GPU_BACKENDS

_PACKAGES = {"cpu": "host"} | {name: name for name in GPU_BACKENDS}
NAMES = tuple(_PACKAGES)
_TORCH_NAMES = {"rocm": "hip", "xpu": "sycl", "mps": "metal"}


def check_name(name: str) -> str:
    if name not in NAMES:
        meant = _TORCH_NAMES.get(name.lower(), name.lower())
        fix = f"write {meant}" if meant in NAMES else f"choose from {', '.join(NAMES)}"
        raise UsageError(f"there is no back end called {name!r}", fix)
    return name


def open_backend(name: str) -> Backend:
    """Each back end is imported only when it is asked for, to keep a build's start short."""
    package = _PACKAGES[check_name(name)]
    backend: Backend = importlib.import_module(f"gpubuild.backends.{package}.backend").BACKEND
    return backend


def plan_again(plan: Plan, **changes: Any) -> Plan:
    """The plan for the same extension with some of its fields changed."""
    assert plan.requested
    extension = replace(plan.requested, **changes)
    again = open_backend(plan.backend).plan(extension, plan.context)
    return replace(again, requested=extension, response_files=plan.response_files)


def steering_variables(environment: Environment) -> list[str]:
    """Every variable that was read so far, and the usual ones of each back end even if unread.

    A flag can hide a variable from one build, and a fault can end a check before it is read.
    """
    backends = map(open_backend, NAMES)
    usual = (name for each in backends for name in (*each.arch_variables, *each.tool_variables))
    return sorted({*environment.names_read, *usual})
