"""Source distributions: setuptools' own, plus the sources and headers of every back end."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpubuild.backends.host.includes import named_headers
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.model import Extension
from gpubuild.pyproject.outputs import is_generated
from gpubuild.pyproject.shipping import archives
from gpubuild.pyproject.shipping.setuptools_hooks import Setuptools
from gpubuild.pyproject.table.extensions import (
    sections_of,
    to_extension,
    to_kernel_file,
    with_additions,
)
from gpubuild.pyproject.table.schema import BackendTable
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.sources import matches, refuse_empty_submodules

_HEADER = re.compile(
    r"""
      .* \. (h | hh | hpp | hxx | h\+\+ | H | cuh | inl | inc | ipp | tpp | tcc | def)
    | (LICEN[CS]E | COPYING) .*    # LICENSE.txt, which has to travel with a vendored library
    """,
    re.VERBOSE,
)


def _inside(root: Path, paths: Iterable[str | Path]) -> list[Path]:
    full = (Path(os.path.normpath(root / path)) for path in paths)
    return [path for path in full if path.is_relative_to(root) and os.path.exists(path)]


def _files_below(top: Path) -> Iterator[Path]:
    """The files in a folder, less those in hidden folders, build folders and environments."""
    for folder, children, names in os.walk(top):
        if "pyvenv.cfg" in names or "conda-meta" in children:
            children.clear()
            continue
        in_project_root = "pyproject.toml" in names
        left_out = ("__pycache__", *(("build", "dist") if in_project_root else ()))
        children[:] = [name for name in children if name[0] != "." and name not in left_out]
        yield from (Path(folder, name) for name in names if Path(folder, name).is_file())


def _included(root: Path, files: set[Path], folders: list[Path]) -> set[Path]:
    """`files` and all that they name, whatever `#if` says: other machines take other branches."""
    found, waiting = set(files), list(files)
    while waiting:
        file = waiting.pop()
        for name in set(named_headers(file.read_bytes())):
            paths = _inside(root, (folder / name for folder in (file.parent, *folders)))
            fresh = {path for path in paths if path.is_file()} - found
            found |= fresh
            waiting += fresh
    return found


def _files_of(extension: Extension, root: Path) -> set[Path]:
    settings = extension.settings
    for source in extension.sources:
        if not _inside(root, [source.path]):
            raise UsageError(
                f"the source {source.path} is outside the project, so no sdist can hold it",
                "move it below the folder of pyproject.toml, or link to it from there",
            )
    flags = [*settings.host_flags, *settings.device_flags, *settings.link_flags]
    flags += [flag for source in extension.sources for flag in source.flags]
    words = {re.sub("^-I", "", word) for flag in flags for word in re.split("[,=@]", flag)}
    named = _inside(root, filter(None, words))
    folders = _inside(root, [*settings.include_dirs, *settings.system_include_dirs])
    folders += [path for path in named if path.is_dir()]
    sources = set(_inside(root, (source.path for source in extension.sources)))
    # A macro may choose the header, so those near the sources go in even if no line names them.
    near = {file for top in {*folders, *(s.parent for s in sources)} for file in _files_below(top)}
    files = sources | {path for path in named if path.is_file()}
    files |= {file for file in near if _HEADER.fullmatch(file.name)}
    libraries = [path for path in _inside(root, settings.libraries) if path.is_file()]
    for folder in _inside(root, settings.library_dirs):
        libraries += [path for name in settings.libraries for path in folder.glob(f"lib{name}.*")]
    return _included(root, files, folders) | set(libraries)


def build_inputs(tree: Tree) -> set[Path]:
    """Every file of the project that some build of it could read. Switches play no part."""
    root, table = tree.root, tree.table
    extensions = [to_kernel_file(entry, root) for entry in table.kernels]
    for given in table.extensions:
        entry = with_additions(given, given.when)
        sections = {*sections_of(entry, root).values()} or {BackendTable()}
        extensions += [to_extension(entry, section, root) for section in sections]
    files = {file for extension in extensions for file in _files_of(extension, root)}
    refuse_empty_submodules(root, table.sdist_include)
    for pattern in table.sdist_include:
        if not (paths := _inside(root, matches(root, pattern))):
            raise UsageError(f"sdist-include: {pattern} matches nothing in {root}")
        files |= {f for path in paths for f in (_files_below(path) if path.is_dir() else [path])}
    return files


def build_sdist(tree: Tree, folder: Path, setuptools: Setuptools, environment: Environment) -> Path:
    inputs = build_inputs(tree)
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as scratch:
        name = setuptools.build_sdist(Path(scratch))
        members = archives.read_sdist(Path(scratch, name))
    top = next(iter(members)).partition("/")[0]
    for path in inputs:
        members.setdefault(f"{top}/{path.relative_to(tree.root)}", archives.read_member(path))
    kept = {p: m for p, m in members.items() if not is_generated(tree.table, p, m.data)}
    archives.write_sdist(folder / name, kept, archives.archive_time(environment))
    return folder / name
