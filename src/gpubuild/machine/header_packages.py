"""The include folders of installed Python packages, found without importing them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from gpubuild.machine.python import Python, is_temporary

# For well-known packages, the name to install and the name to import.
_WELL_KNOWN = {
    "apache-tvm-ffi": "tvm_ffi",
    "nanobind": "nanobind",
    "numpy": "numpy",
    "nvidia-cudnn-cu{cuda}": "nvidia.cudnn",
    "nvidia-cutlass": "cutlass_library",
    "nvidia-nccl-cu{cuda}": "nvidia.nccl",
    "pybind11": "pybind11",
}
_HEADER_SUFFIXES = (".h", ".hh", ".hpp", ".hxx", ".cuh")
_MAX_DEPTH = 3  # of an include folder below its package's


def well_known_distribution(name: str, cuda_release: str | None) -> str | None:
    """The name under which PyPI has a well-known package, given either of its names.

    No other is guessed: on PyPI, the name that a package is imported by may be a stranger's.
    """
    major = (cuda_release or "13").partition(".")[0]
    for installed, imported in _WELL_KNOWN.items():
        if canonicalize_name(name) in (installed, canonicalize_name(imported)):
            return installed.format(cuda=major)
    return None


def _folders_of_distribution(name: str, entry: str) -> list[Path]:
    """The packages of the distribution `name`, if it is installed in the folder `entry`."""
    from importlib.metadata import distributions  # slow to import, and rarely needed

    found = next(iter(distributions(name=name, path=[entry])), None)
    if found is None:
        return []
    folders = set()
    for file in found.files or ():
        # NVIDIA's wheels share the folder `nvidia`, so only what is below it is this one's.
        depth = 2 if file.parts[0] == "nvidia" else 1
        if len(file.parts) > depth and file.parts[0] != "..":
            folders.add(Path(entry, *file.parts[:depth]))
    return sorted(folders)


def package_folders(python: Python, name: str) -> list[Path]:
    """Where the package is that is imported or installed as `name`. Empty if it is missing.

    A copy that was fetched as a build requirement wins. One that only gpubuild's own environment
    has does not count, since it need not be the release that the module will run with.
    """
    imported = _WELL_KNOWN.get(canonicalize_name(name), name)
    relative = imported.replace("-", "_").replace(".", "/")
    for entries in ([*filter(is_temporary, python.search_path)], python.own_path):
        folders = [folder for entry in entries if (folder := Path(entry, relative)).is_dir()]
        # As for Python, a mere folder of that name counts only if no real package has it.
        regular = [folder for folder in folders if (folder / "__init__.py").exists()]
        if regular:
            return regular[:1]
        for entry in entries:
            if installed := _folders_of_distribution(name, entry):
                return installed
        if folders:
            return folders[:1]
    return []


def headers_below(folder: Path) -> Iterator[Path]:
    return (path for path in folder.rglob("*") if path.suffix in _HEADER_SUFFIXES)


def include_folders(packages: list[Path]) -> list[Path]:
    """The topmost folders called `include`. Deeper ones belong to what a package vendors."""
    for depth in range(_MAX_DEPTH):
        named = (each for top in packages for each in sorted(top.glob("*/" * depth + "include")))
        if found := [folder for folder in named if any(headers_below(folder))]:
            return found
    return []
