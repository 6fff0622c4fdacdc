"""What the guard of a module that is built in place must know, to notice an edited source.

`freshness_runtime.py` is the code that reads these facts, and it lists them.
"""

from __future__ import annotations

import os
from typing import Any

from gpubuild.backends.registry import open_backend
from gpubuild.engine.cache.files import read_file
from gpubuild.engine.step import digest_of
from gpubuild.model.read_options import as_variables
from gpubuild.pipeline import Built
from gpubuild.pyproject.own_files import own_files
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import Switches

# The options that decide what is built. Of the others, a URL may hold a password.
_OPTIONS = (
    *("backend", "arch", "debug", "on_demand"),
    *("no_narrow", "no_mend", "no_fetch", "allow_unsupported_compiler"),
)
_HOST_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS")


def freshness_facts(
    built: Built, tree: Tree, switches: Switches, started_ns: int
) -> dict[str, Any]:
    """`started_ns` is a time before the build read its first source."""
    paths = [*own_files(built.plan, built.dependencies), str(tree.root / "pyproject.toml")]
    inside = f"{tree.root}/"
    sources = {path.removeprefix(inside): _state(path, started_ns) for path in paths}
    rebuild = _variables(built, tree, switches) if tree.table.rebuild_on_import else None
    return {"sources": sources, "rebuild": rebuild}


def _state(path: str, started_ns: int) -> str:
    """A file's size, time and digest. One that the build may not have seen so matches no file."""
    try:
        data, _ = read_file(path)
        stat = os.stat(path)
    except OSError:
        return "unknown"
    if stat.st_ctime_ns > started_ns:
        return "unknown"
    return f"{stat.st_size}:{stat.st_mtime_ns}:{digest_of(data)[:32]}"


def _variables(built: Built, tree: Tree, switches: Switches) -> dict[str, str]:
    """The variables under which a plain `gpubuild build` makes the same choices as this build."""
    environment, backend = switches.environment, open_backend(built.plan.backend)
    switched: list[Any] = [each for entry in tree.table.extensions for each in (entry, *entry.when)]
    names = {name for each in switched for name in (each.switch, each.skip_switch) if name}
    names |= {*_HOST_VARIABLES, *backend.arch_variables, *backend.tool_variables}
    # Which GPUs a process sees is for that process to say.
    kept = {name: environment.get(name) for name in names if "VISIBLE_DEVICES" not in name}
    given = {name: getattr(built.plan.context.options, name) or None for name in _OPTIONS}
    enabled, disabled = (
        set().union(*switches.listed(option, tree.table)) for option in ("enable", "disable")
    )
    disabled -= switches.listed("enable", tree.table)[0]  # what is typed beats a variable
    given |= {"enable": ",".join(sorted(enabled)), "disable": ",".join(sorted(disabled))}
    variables = kept | as_variables(environment, given)
    return {name: value for name, value in variables.items() if value}
