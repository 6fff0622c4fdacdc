"""`gpubuild inspect`: what a built file holds, and whether it will work here."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import click

from gpubuild.cli._findings import row, show_findings
from gpubuild.cli._listing import show_code
from gpubuild.doctor.findings import VERSION
from gpubuild.doctor.inspection import Inspection, inspect_file
from gpubuild.environment import Environment

_ANSWERS = {True: "yes", False: "no", None: "not known"}
_STAMPED = ("gpubuild", "backend", "toolkit", "compiler", "torch", "python", "binding")


def _show_contents(found: Inspection) -> None:
    row(found.kind if len(found.kind) < 10 else "file", found.file)
    row("machine code", " ".join(f"sm_{a}" if a[0].isdigit() else a for a in found.sass) or "none")
    version = f" (PTX version {found.ptx_version})" if found.ptx_version else ""
    row("PTX", " ".join(f"compute_{arch}" for arch in found.ptx) + version or "none")
    if found.lto:
        row("LTO", " ".join(f"lto_{arch}" for arch in found.lto))
    if found.kind == "wheel":
        return
    if deferred := found.on_demand:
        counts = (f"{ready:,} for {target}" for target, ready in deferred.ready.items())
        row("on demand", f"{deferred.kernels:,} kernels; ready: {', '.join(counts)}")
    if found.needed:
        row("needs", "\n".join(f"{n} => {p or 'not found'}" for n, p in found.needed.items()))
    if found.rpath:
        row("rpath", "\n".join(found.rpath))
    if stamp := found.stamp:
        row("stamp", ", ".join(f"{key} {stamp[key]}" for key in _STAMPED if stamp.get(key)))
        if isinstance(mends := stamp.get("mends"), list):
            entries = (each.values() for each in mends if isinstance(each, dict))
            row("mends", "\n".join(" in ".join(map(str, values)) for values in entries))
    elif found.kind == "library":
        row("stamp", "none")


@click.command()
@click.argument("file", type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option("--ptx", is_flag=True, help="Print the PTX of its kernels instead.")
@click.option("--sass", is_flag=True, help="Print the machine code of its kernels instead.")
@click.option("--kernel", metavar="NAME", help="With either, only the kernels of this name.")
@click.pass_obj
def command(
    environment: Environment, file: Path, as_json: bool, ptx: bool, sass: bool, kernel: str | None
) -> None:
    """Show what a module, wheel or PTX file holds, and whether it will load and run here.

    FILE is only read, never loaded.
    """
    if ptx or sass or kernel:
        show_code(environment, file, ptx, sass, kernel or "", as_json)
        return
    found = inspect_file(file, environment)
    if as_json:
        click.echo(json.dumps({"version": VERSION, **asdict(found)}, indent=1))
        return
    for each in (found, *found.members):
        _show_contents(each)
        click.echo()
    if found.kind == "wheel" or found.loads is not None:
        row("loads here", _ANSWERS[found.loads])
    row("runs here", _ANSWERS[found.runs])
    show_findings(found.notes, found.problems)
