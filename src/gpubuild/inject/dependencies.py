"""The packages that gpubuild imports in a child, whose Python need not be the one that runs us.

Ours are lent by links wherever they work. `gpubuild install` fetches the rest for the target.
"""

from __future__ import annotations

import importlib.machinery
import importlib.util
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet

from gpubuild.inject.hook import ANY_PYTHON, DEPENDENCIES, STABLE_ABI, abi_folders
from gpubuild.machine.python import Python

# What every child is given: the name that is imported, with the name that is installed.
SUPPLIED = {
    "click": "click",
    "elftools": "pyelftools",
    "markdown_it": "markdown-it-py",
    "mdurl": "mdurl",
    "packaging": "packaging",
    "platformdirs": "platformdirs",
    "psutil": "psutil",
    "pygments": "pygments",
    "pyproject_hooks": "pyproject-hooks",
    "rich": "rich",
    "tomli": "tomli",
}
# Not worth a download for every project. A project with a table gets msgspec when it is built.
_OPTIONAL = ("fsspec", "msgspec", "typing_extensions")
_OUR_ABI = importlib.machinery.EXTENSION_SUFFIXES[0]


def _location(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)


def import_folders() -> list[Path]:
    """The folders from which this process imports its dependencies."""
    locations = filter(None, map(_location, (*SUPPLIED, *_OPTIONAL)))
    return [location.resolve().parent for location in locations]


def _abi(name: str, location: Path) -> str:
    """Which Pythons can import our copy. tomli's compiled modules are not lent."""
    compiled = [] if name == "tomli" else [path.name for path in location.glob("*.so")]
    if not compiled:
        return ANY_PYTHON
    return STABLE_ABI if all(each.endswith(".abi3.so") for each in compiled) else _OUR_ABI


def lend(overlay: Path) -> None:
    """Link each package into the folder of the Pythons that can import it."""
    for name in (*SUPPLIED, *_OPTIONAL):
        if (location := _location(name)) is None:
            continue
        link = overlay / DEPENDENCIES / _abi(name, location) / location.name
        link.parent.mkdir(parents=True, exist_ok=True)
        if name == "tomli":
            # Its compiled modules need a library outside its folder, and its sources need nothing.
            link.mkdir()
            for source in location.glob("*.py"):
                (link / source.name).symlink_to(source)
        else:
            link.symlink_to(location)


def _ours_suits(name: str, python: Python) -> bool:
    location = _location(name)
    if location is None or _abi(name, location) not in abi_folders(python.extension_suffix):
        return False
    found = metadata.distributions(name=SUPPLIED[name])
    supported = next((each.metadata.get_all("Requires-Python") for each in found), None)
    return SpecifierSet(",".join(supported or ())).contains("{}.{}".format(*python.version))


def lacking(python: Python) -> list[str]:
    """What `python` does not have and cannot borrow, by the names to install."""
    return [
        project
        for name, project in SUPPLIED.items()
        if (name != "tomli" or python.version < (3, 11))
        and not python.find_package(name, own_only=True)
        and not _ours_suits(name, python)
    ]
