"""Turns a folder of an installed package into an item of `include-packages`."""

from __future__ import annotations

from importlib import metadata
from pathlib import Path

from gpubuild.machine.header_packages import headers_below, include_folders, package_folders
from gpubuild.machine.python import Python


def package_item(python: Python, folder: Path) -> str | None:
    """`numpy` for numpy's include folder, and `mypkg/csrc` for any other folder of headers.

    A `lib` folder beside an include folder gives the package too, since the key supplies both.
    """
    folder = folder.resolve()
    sites = [
        site for entry in python.own_path if folder.is_relative_to(site := Path(entry).resolve())
    ]
    for site in sorted(sites, key=lambda site: -len(site.parts)):
        parts = folder.relative_to(site).parts
        depth = 2 if parts[:1] == ("nvidia",) else 1  # NVIDIA's wheels share that folder
        name, below = ".".join(parts[:depth]), "/".join(parts[depth:])
        is_package = site.joinpath(*parts[:1], "__init__.py").exists() or depth == 2
        if not (is_package and len(parts) >= depth):
            continue
        found = [each.resolve() for each in include_folders(package_folders(python, name))]
        if folder in (*found, *(each.parent / "lib" for each in found)):
            return name
        # One with libraries may be meant for the linker, which the key would not give it to.
        has_libraries = any(any(folder.glob(pattern)) for pattern in ("lib*.so*", "lib*.a"))
        if any(headers_below(folder)) and not has_libraries:
            return f"{name}/{below or '.'}"
    return None


def distribution_of(python: Python, item: str) -> str | None:
    """The name of the installed distribution that provides an item of `include-packages`."""
    for package in package_folders(python, item.partition("/")[0]):
        for found in metadata.distributions(path=list(python.own_path)):
            site = Path(str(found.locate_file("")))
            if package.is_relative_to(site):
                prefix = package.relative_to(site).parts
                if any(file.parts[: len(prefix)] == prefix for file in found.files or ()):
                    return found.name
    return None
