"""Wheels: the one that setuptools makes of the Python files, with the built files added."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from pathlib import Path

from packaging.utils import parse_wheel_filename

from gpubuild.backends.targets import Origin
from gpubuild.errors import UsageError
from gpubuild.events import Note
from gpubuild.pipeline import Session
from gpubuild.pipeline.compile_commands import write_compile_commands
from gpubuild.pyproject.inplace import build_in_place
from gpubuild.pyproject.job import Job
from gpubuild.pyproject.outputs import is_generated
from gpubuild.pyproject.shipping import archives
from gpubuild.pyproject.shipping.archives import Member
from gpubuild.pyproject.shipping.setuptools_hooks import Setuptools
from gpubuild.pyproject.shipping.tags import wheel_tag, with_macos_floor
from gpubuild.pyproject.table.source_tree import Tree
from gpubuild.pyproject.table.switches import ConfigSettings, Switches


def _python_files(tree: Tree, hook: Callable[[Path], str]) -> tuple[str, dict[str, Member]]:
    """The name and members of the wheel that a hook of setuptools makes, less our own outputs."""
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as scratch:
        name = hook(Path(scratch))
        members = archives.read_wheel(Path(scratch, name))
    return name, {p: m for p, m in members.items() if not is_generated(tree.table, p, m.data)}


def build_wheel(
    session: Session,
    tree: Tree,
    switches: Switches,
    folder: Path,
    *,
    for_shipping: bool,
    settings: ConfigSettings | None = None,
    database: Path | None = None,
) -> Path:
    """Write a wheel into `folder`, and compile_commands.json to `database` if that is given."""
    second = archives.archive_time(session.environment)
    setuptools = Setuptools(tree, session.environment, session.announce, settings)
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as scratch:
        staging = Path(scratch)
        job = Job(session, tree, switches, staging=staging, for_shipping=for_shipping)
        if any(plan.targets.origin is Origin.DEVICES for plan in job.plans):
            to_ship = "for one to ship, use `gpubuild build --wheel` or -C arch=common"
            session.announce(Note(f"this wheel is for this machine's GPUs; {to_ship}"))
        if database:
            write_compile_commands(job.plans, tree.root, database)
        name, members = _python_files(tree, setuptools.build_wheel)
        for module in job.guarded:
            if (guard := f"{module.replace('.', '/')}.py") in members:
                cause = f"the import guard of {module} would overwrite {guard}"
                raise UsageError(cause, "rename the extension or that file")
        for path in job.run():
            members.setdefault(path.relative_to(staging).as_posix(), archives.read_member(path))
    # A setup.py with extensions of its own has already made the wheel specific.
    *_, tags = parse_wheel_filename(name)
    tag = min(tags, key=str)
    if job.module_plans and tag.platform == "any":
        name = archives.retag(name, members, wheel_tag(job.module_plans, session.machine.python))
    elif (raised := with_macos_floor(tag, job.module_plans)) != tag:
        name = archives.retag(name, members, raised)
    archives.write_wheel(folder / name, members, second)
    return folder / name


def build_editable(
    session: Session, tree: Tree, switches: Switches, folder: Path, settings: ConfigSettings | None
) -> Path:
    """The modules stay in the source tree, so `gpubuild build --inplace` updates the install."""
    second = archives.archive_time(session.environment)
    build_in_place(session, tree, switches)
    setuptools = Setuptools(tree, session.environment, session.announce, settings)
    name, members = _python_files(tree, setuptools.build_editable)
    if any("." not in entry.name for entry in tree.table.extensions):
        # Setuptools maps only the packages that it knows of.
        stem = archives.dist_info(members).removesuffix(".dist-info")
        members[f"__editable__.{stem}.modules.pth"] = Member(f"{tree.folder('')}\n".encode())
    archives.write_wheel(folder / name, members, second)
    return folder / name
