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
_HELP = {
    "torch": ("LIST", "Releases of torch, such as 2.9,2.14."),
    "cuda": ("LIST", "Releases of CUDA, or cpu. Default: that of each torch's default wheel."),
    "python": ("LIST", "Releases of Python, such as 3.11,3.12."),
    "requires": ("PACKAGE", "A package that the build needs and does not declare."),
    "imports": ("MODULE", "Import this from each wheel, in the place of its packages."),
    "external_libraries": ("GLOB", "A shared library that a wheel uses and must not hold."),
    "torch_index": ("URL", "Where torch comes from if --cuda is given. Default: PyTorch's."),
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
    for key, (metavar, help) in reversed(_HELP.items()):
        is_list = key != "torch_index"
        option = click.option(FLAGS[key], key, multiple=is_list, metavar=metavar, help=help)
        decorated = option(decorated)
    return decorated
