"""The flags that stand for the keys of `[tool.gpubuild.matrix]`."""

from __future__ import annotations

import functools
import re
from typing import Any

import click

from gpubuild.cli._shared import Command
from gpubuild.errors import UsageError
from gpubuild.pyproject.publishing.project import FLAGS

_RELEASE_LISTS = ("torch", "cuda", "python")
_LIST = {"multiple": True, "metavar": "LIST"}
_OPTIONS: dict[str, tuple[dict[str, Any], str]] = {
    "torch": (_LIST, "Releases of torch, such as 2.9,2.14."),
    "cuda": (_LIST, "Releases of CUDA, or cpu. Default: that of each torch's default wheel."),
    "python": (_LIST, "Releases of Python, such as 3.11,3.12."),
    "requires": (_LIST | {"metavar": "PACKAGE"}, "A package that the build needs, undeclared."),
    "import_binaries_only": ({"is_flag": True}, "Try a wheel without importing its packages."),
    "external_libraries": (_LIST | {"metavar": "GLOB"}, "A library that a wheel must not hold."),
    "torch_index": ({"metavar": "URL"}, "Where torch comes from with --cuda. Default: PyTorch's."),
}


def matrix_options(function: Command) -> Command:
    """Add a flag for each key. The command gets them as `matrix`, empty where not typed."""

    @functools.wraps(function)
    def command(**arguments: Any) -> None:
        matrix = {key: arguments.pop(key) for key in FLAGS}
        for key in _RELEASE_LISTS:
            typed, matrix[key] = matrix[key], tuple(re.findall(r"[^\s,;]+", " ".join(matrix[key])))
            if typed and not matrix[key]:  # as from a shell variable that is not set
                raise UsageError(f"{FLAGS[key]}: the list is empty")
        function(matrix=matrix, **arguments)

    decorated: Command = command
    for key, (form, help) in reversed(_OPTIONS.items()):
        decorated = click.option(FLAGS[key], key, help=help, **form)(decorated)
    return decorated
