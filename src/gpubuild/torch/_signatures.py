"""Gives a function the signature that it has in the installed torch.

Releases add parameters in the middle (2.7 did for SYCL), so a position means what it means there.
"""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from gpubuild.machine.python import find_python
from gpubuild.machine.torch import find_torch
from gpubuild.torch._paths import script_environment

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def _torchs_parameters(name: str) -> list[str]:
    torch = find_torch(find_python(script_environment()))
    # Parsing the whole module would take longer than a cached load.
    # This matches from `def load(name,` to `keep_intermediates=True) -> ModuleType:`.
    head = torch and re.search(rf"(?ms)^def {name}\(.*?\)( -> [^\n]+)?:$", torch.builder_source)
    if not head:
        return []
    (function,) = ast.parse(f"{head[0]} ...").body
    assert isinstance(function, ast.FunctionDef)
    return [argument.arg for argument in function.args.args]


class _Adapted:
    """A class, so that torch is looked for at the first use and not at import."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function)
        self._function = function

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        ours = inspect.signature(self._function)
        names = _torchs_parameters(self._function.__name__) or ours.parameters
        return ours.replace(parameters=[ours.parameters[n] for n in names if n in ours.parameters])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # Keywords of other releases are taken too, as they cannot be mistaken.
        return self._function(**self.__signature__.bind_partial(*args).arguments, **kwargs)


def as_in_installed_torch(
    function: Callable[_Parameters, _Result],
) -> Callable[_Parameters, _Result]:
    return _Adapted(function)
