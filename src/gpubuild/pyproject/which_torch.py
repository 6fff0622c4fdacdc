"""The torch to build against: that of the environment being installed into, and no guess."""

from __future__ import annotations

import sys

from gpubuild.errors import ToolchainError
from gpubuild.machine.machine import Machine
from gpubuild.machine.python import is_temporary
from gpubuild.pyproject.table.read import lookup
from gpubuild.pyproject.table.source_tree import Tree


def _isolation_fix(tree: Tree) -> str:
    return (
        "name the Python that has torch, and run the same command again:\n"
        '    export GPUBUILD_PYTHON="$(command -v python)"\n'
        "or, with `uv sync`, add this to pyproject.toml:\n"
        "    [tool.uv.extra-build-dependencies]\n"
        f'    "{tree.name}" = [{{ requirement = "torch", match-runtime = true }}]'
    )


def _follows_runtime(tree: Tree) -> bool:
    extras = lookup(tree.document, "tool.uv.extra-build-dependencies")
    listed = extras.get(tree.name) if isinstance(extras, dict) else None
    return any(lookup(each, "match-runtime") for each in listed or ())


def check_torch(tree: Tree, machine: Machine, required: bool) -> None:
    """Stop unless the torch found is the one that will run. An optional build may have none."""
    python, torch = machine.python, machine.torch
    hidden = is_temporary(python.site_packages)
    if torch is None and hidden:
        raise ToolchainError(
            "this build is isolated from the environment being installed into, and from its torch",
            _isolation_fix(tree),
        )
    install_first = f"install torch first: {python.install_command} torch"
    if torch is None and required:
        raise ToolchainError(
            f"torch is not installed for {python.executable}, and {tree.name} is built against it",
            f"{install_first}\nor set GPUBUILD_PYTHON to the Python that has it",
        )
    if torch is None or not is_temporary(torch.root) or python.executable != sys.executable:
        return
    asked = tree.requirement("build-system.requires", "torch")
    if asked is None or any(pin.operator in ("==", "===") for pin in asked.specifier):
        return
    if not (hidden and _follows_runtime(tree)):
        raise ToolchainError(
            f"torch {torch.version} was fetched as a build requirement, and need not be the"
            " torch that the module will run with",
            "remove torch from [build-system] requires; then "
            + (_isolation_fix(tree) if hidden else install_first),
        )
