"""`include-packages`: headers, and the libraries beside them, from installed Python packages."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from gpubuild.backends.bindings.python import Bound
from gpubuild.backends.context import Context
from gpubuild.backends.host.libraries import find_library
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.flags.host import option_values
from gpubuild.machine.header_packages import (
    headers_below,
    include_folders,
    package_folders,
    well_known_distribution,
)
from gpubuild.machine.python import is_temporary
from gpubuild.model import Extension, Settings


def _missing(name: str, context: Context) -> ToolchainError:
    python, torch = context.machine.python, context.machine.torch
    known = well_known_distribution(name, torch.cuda if torch else None)
    if is_temporary(python.site_packages):
        what = f'"{known}"' if known else f"the distribution that provides {name}"
        return ToolchainError(
            f"include-packages: {name} is not in this isolated build's environment",
            f"add {what} to requires in [build-system]",
        )
    return ToolchainError(
        f"include-packages: {name} is not installed for {python.executable}",
        f"{python.install_command} {known}"
        if known
        else f"install the distribution that provides {name}, and add it to requires in"
        " [build-system]",
    )


def _without_include_folder(name: str, packages: list[Path]) -> UsageError:
    for package in packages:
        if headers := sorted(headers_below(package), key=lambda path: (len(path.parts), path)):
            folder = headers[0].parent.relative_to(package)
            return UsageError(
                f"include-packages: {name} has headers, but no folder called include",
                f'name the folder that holds them: include-packages = ["{name}/{folder}"]',
            )
    return UsageError(
        f"include-packages: {name} has no headers in {packages[0]}",
        "take it out of include-packages, or name the package that ships the headers",
    )


def _folders(item: str, context: Context) -> list[Path]:
    """The include folders for `numpy`, or for `mypkg/csrc`, which names one in a package."""
    name, has_folder, folder = item.partition("/")
    packages = package_folders(context.machine.python, name)
    if not packages:
        raise _missing(name, context)
    if not has_folder:
        if found := include_folders(packages):
            return found
        raise _without_include_folder(name, packages)
    if found := [package / folder for package in packages if (package / folder).is_dir()]:
        return found
    raise UsageError(
        f"include-packages: {name} has no folder {folder}", f"choose a folder in {packages[0]}"
    )


def _supplies_library(folder: Path, settings: Settings) -> bool:
    names = filter(None, [*settings.libraries, *option_values(settings.link_flags, "-l")])
    return any(find_library(name, [str(folder)], folder) for name in names)


def with_packages(extension: Extension, context: Context) -> Bound:
    settings = extension.settings
    include_dirs: list[Path] = []
    labels: dict[str, str] = {}
    for item in settings.include_packages:
        for folder in _folders(item, context):
            include_dirs.append(folder)
            labels[str(folder)] = f"packages/{item.partition('/')[0]}/{len(labels)}"
    beside = dict.fromkeys(folder.parent / "lib" for folder in include_dirs)
    library_dirs = [folder for folder in beside if _supplies_library(folder, settings)]
    settings = replace(
        settings,
        include_dirs=(*settings.include_dirs, *map(str, include_dirs)),
        library_dirs=(*settings.library_dirs, *map(str, library_dirs)),
    )
    return replace(extension, settings=settings), context.with_installed(labels)
