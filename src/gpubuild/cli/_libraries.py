"""Finds the libraries that a user means by a name, without importing any of them."""

from __future__ import annotations

import glob
import json
from collections.abc import Iterator
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.inject.installer import target_python
from gpubuild.machine.command import ask

# Only a top-level name is looked up, since finding a submodule would import its package. It is
# looked up twice, as a source tree in the working folder would hide the installed package.
_QUESTION = """\
import importlib.metadata, importlib.util, json, sys
name = sys.argv[1]
top = name.partition(".")[0]
places = []
without_cwd = [entry for entry in sys.path if entry]
for search_path in (sys.path, without_cwd):
    sys.path = search_path
    if top.isidentifier() and (spec := importlib.util.find_spec(top)):
        places += spec.submodule_search_locations or filter(None, [spec.origin])
distributions = importlib.metadata.distributions(name=name)
files = [str(file.locate()) for each in distributions for file in each.files or ()]
print(json.dumps([places, files]))
"""


def _libraries_at(path: Path) -> Iterator[Path]:
    """The libraries of a folder or of a module, whose path may lack its suffix."""
    if path.is_dir():
        yield from path.rglob("*.so")
    # An import guard stands for the binary beside it.
    yield from path.parent.glob(f"{glob.escape(path.name.partition('.')[0])}.*so")


def libraries_named(name: str, environment: Environment) -> list[Path]:
    """`name` is a file, a folder, a module, a package or a distribution of the active Python."""
    path = environment.cwd / name
    if path.is_file() and path.suffix != ".py":
        return [path]
    found = list(_libraries_at(path)) if path.exists() else []
    python = target_python(environment, None).executable
    if name and not found and "/" not in name:
        answer = ask([python, "-c", _QUESTION, name], environment).stdout.splitlines()
        places, files = json.loads(answer[-1]) if answer else ([], [])
        below = name.split(".")[1:]
        found += [each for place in places for each in _libraries_at(Path(place, *below))]
        found += [Path(file) for file in files if file.endswith(".so")]
    if not found:
        raise UsageError(
            f"{name} is not a library, nor a module or package with one for {python}",
            "activate the environment that has it, or give the library's path",
        )
    return sorted(set(found))
