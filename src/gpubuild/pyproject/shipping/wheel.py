"""Wheels: the one that setuptools makes of the Python files, with the built files added."""

from __future__ import annotations

import tempfile
from pathlib import Path

from gpubuild.errors import UsageError
from gpubuild.events import Listener
from gpubuild.model import Options
from gpubuild.pyproject.inplace import build_in_place
from gpubuild.pyproject.job import Job
from gpubuild.pyproject.outputs import is_generated
from gpubuild.pyproject.shipping import archives
from gpubuild.pyproject.shipping.archives import Member
from gpubuild.pyproject.shipping.setuptools_hooks import call_setuptools
from gpubuild.pyproject.shipping.tags import wheel_tag, with_macos_floor
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import ConfigSettings, Switches


def _retag(name: str, members: dict[str, Member], tag: str) -> str:
    path = f"{archives.dist_info(members)}/WHEEL"
    lines = members[path].data.decode().splitlines()
    kept = [line for line in lines if line and not line.startswith(("Tag:", "Root-Is-Purelib:"))]
    members[path] = Member("\n".join([*kept, "Root-Is-Purelib: false", f"Tag: {tag}", ""]).encode())
    return f"{name.rsplit('-', 3)[0]}-{tag}.whl"


def _python_files(
    tree: Tree, hook: str, settings: ConfigSettings | None, listener: Listener
) -> tuple[str, dict[str, Member]]:
    archives.archive_time()  # refuses a bad SOURCE_DATE_EPOCH before any compile
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as scratch:
        name = call_setuptools(tree, hook, Path(scratch), settings, listener)
        members = archives.read_wheel(Path(scratch, name))
    return name, {p: m for p, m in members.items() if not is_generated(tree.table, p, m.data)}


def build_wheel(
    tree: Tree,
    folder: Path,
    options: Options,
    switches: Switches,
    listener: Listener,
    *,
    for_shipping: bool,
    settings: ConfigSettings | None = None,
) -> Path:
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as scratch:
        staging = Path(scratch)
        job = Job(tree, options, switches, listener, staging=staging, for_shipping=for_shipping)
        name, members = _python_files(tree, "build_wheel", settings, listener)
        for module in job.guarded:
            if (guard := f"{module.replace('.', '/')}.py") in members:
                cause = f"the import guard of {module} would overwrite {guard}"
                raise UsageError(cause, "rename the extension or that file")
        outcome = job.run()
        for path in outcome.files:
            members.setdefault(path.relative_to(staging).as_posix(), archives.read_member(path))
    # A setup.py with extensions of its own has already made the wheel specific.
    tag = "-".join(name.removesuffix(".whl").split("-")[-3:])
    if job.extensions and tag.endswith("-none-any"):
        name = _retag(name, members, wheel_tag(job.extensions, job.python, outcome.plans))
    elif (raised := with_macos_floor(tag, outcome.plans)) != tag:
        name = _retag(name, members, raised)
    archives.write_wheel(folder / name, members)
    return folder / name


def build_editable(
    tree: Tree,
    folder: Path,
    options: Options,
    switches: Switches,
    listener: Listener,
    settings: ConfigSettings | None,
) -> Path:
    """The modules stay in the source tree, so `gpubuild build --inplace` updates the install."""
    build_in_place(tree, options, switches, listener)
    name, members = _python_files(tree, "build_editable", settings, listener)
    if any("." not in entry.name for entry in tree.table.extensions):
        # Setuptools maps only the packages that it knows of.
        stem = archives.dist_info(members).removesuffix(".dist-info")
        members[f"__editable__.{stem}.modules.pth"] = Member(f"{tree.folder('')}\n".encode())
    archives.write_wheel(folder / name, members)
    return folder / name
