"""Looks for signs that something else is meant to supply what a module lacks.

Python resolves every symbol of a module at import. So a symbol that none of the module's own
libraries has must come from a library that was opened before, with RTLD_GLOBAL.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpubuild.backends.plan import Plan
from gpubuild.machine.ld_search import Loader

ALLOW_UNDEFINED = "-Wl,-z,undefs"
_ALLOWS_UNDEFINED = re.compile(
    r"\bundefs\b|unresolved-symbols|allow-shlib-undefined|dynamic_lookup"
)
_OF_SANITIZERS = re.compile(r"__(?:[amtl]san|ubsan|hwasan|sanitizer)_")  # these are preloaded
_OPENS_GLOBALLY = re.compile(rb"RTLD_GLOBAL")
_OPENS_LIBRARIES = re.compile(rb"CDLL|LoadLibrary|load_library|LD_LIBRARY_PATH")
_MAX_FOLDERS = 2000  # the root of a JIT source may be a home folder


def _files(root: Path, pattern: str) -> Iterator[Path]:
    """The matching files below `root`, outside hidden folders and Python environments."""
    for folder, subfolders, names in itertools.islice(os.walk(root), _MAX_FOLDERS):
        is_environment = "pyvenv.cfg" in names or "conda-meta" in subfolders
        subfolders[:] = [] if is_environment else [s for s in subfolders if not s.startswith(".")]
        paths = (Path(folder, name) for name in names if re.search(pattern, name))
        yield from (path for path in paths if os.access(path, os.R_OK) and path.is_file())


def _python_file_with(pattern: re.Pattern[bytes], root: Path) -> Path | None:
    return next((p for p in _files(root, r"\.py$") if pattern.search(p.read_bytes())), None)


def _included_packages(plan: Plan) -> set[Path]:
    """The installed Python packages whose headers the extension uses, other than torch's."""
    sites = [Path(site) for site in plan.context.machine.python.search_path]
    folders = (word.removeprefix("-I") for unit in plan.units for word in unit.command)
    packages = {
        site / folder.relative_to(site).parts[0]
        for folder in map(Path, set(folders))
        for site in sites
        if site in folder.parents and site != plan.context.root
    }
    return {package for package in packages if package.name not in ("torch", "nvidia")}


def symbol_supplier(plan: Plan, symbols: Sequence[str], only_if_stated: bool) -> str | None:
    """Why these symbols may be there at run time, or None if nothing suggests that they will."""
    link_flags = (*plan.extension.defaults.link_flags, *plan.extension.settings.link_flags)
    if allowed := next(filter(_ALLOWS_UNDEFINED.search, link_flags), None):
        return f"it is linked with {allowed}"
    if only_if_stated:
        return None
    lacking = {symbol.encode() for symbol in symbols if not _OF_SANITIZERS.match(symbol)}
    if not lacking:
        return "a sanitizer's runtime has them"
    loader = Loader(plan.context.machine, {})
    for package in sorted(_included_packages(plan)):
        for library in _files(package, r"\.so(\.[0-9]+)*$"):
            if not (lacking := lacking - loader.defined(str(library))):
                return f"{library} has them"
    if script := _python_file_with(_OPENS_GLOBALLY, plan.context.root):
        return f"{plan.context.relative(str(script))} opens a library with RTLD_GLOBAL"
    return None


def opens_libraries_itself(plan: Plan) -> bool:
    """Whether the project's Python code may load a library before the module that needs it."""
    return _python_file_with(_OPENS_LIBRARIES, plan.context.root) is not None
