"""`gpubuild doctor`: whether this machine can build and run GPU extensions."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict

import click

from gpubuild.cli._findings import row, show_findings
from gpubuild.doctor.checkup import examine
from gpubuild.doctor.findings import VERSION, Findings, Trial
from gpubuild.doctor.variables import without_secrets
from gpubuild.environment import Environment


def _marked(chosen: bool, text: str) -> str:
    return f"{'*' if chosen else ' '} {text}"


def _outcome(trial: Trial | None) -> str:
    if trial is None:
        return "not tried"
    if not trial.loaded:
        return "compiled, but did not load" if trial.compiled else "did not compile"
    ending = {True: ", and ran on the GPU", False: ", but did not run", None: ""}[trial.ran]
    return f"a {trial.backend} library compiled and loaded{ending}"


def _show(found: Findings) -> None:
    system, python, torch = found.system, found.python, found.torch
    row("gpubuild", f"{found.gpubuild} on {system['platform']}")
    row("resources", f"{system['cores']} cores, {system['memory_mb']:,} MB of memory free")
    row("Python", "{version} at {executable}".format_map(python) if python else "none")
    row("torch", "{version} at {path}".format_map(torch) if torch else "none")
    if torch:
        row("narrowing", str(torch["narrowing"]))
    if found.backend:
        row("back end", "{name} ({reason})".format_map(found.backend))
    for label, entries, layout in (
        ("toolkits", list(map(asdict, found.toolkits)), "{name} ({reason})"),
        ("compilers", found.compilers, "{family} {version} at {path}"),
    ):
        lines = [_marked(each["chosen"], layout.format_map(each)) for each in entries]
        row(label, "\n".join(lines) or "none")
    driver = found.driver
    row("driver", "{version}, for CUDA up to {cuda}".format_map(driver) if driver else "none")
    row("devices", "\n".join(map("{name} ({arch})".format_map, found.devices)) or "none")
    if found.targets:
        row("targets", " ".join(found.targets))
    if cache := found.cache:
        sizes = f"{cache['bytes'] >> 20:,} MB used, {cache['free'] >> 20:,} MB free on its disk"
        row("cache", f"{cache['path']} ({sizes})")
    if variables := without_secrets(found.environment):
        row("variables", "\n".join(f"{name}={value}" for name, value in variables.items()))
    row("trial", _outcome(found.trial))
    click.echo()
    show_findings(found.notes, found.problems)
    if not found.problems:
        row("ok", "no problem was found", "green")


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON for a bug report.")
@click.pass_obj
def command(environment: Environment, as_json: bool) -> None:
    """Check that this machine can build and run GPU extensions.

    A star marks what a build would choose. The exit status is 1 if there is a problem.
    """
    found = examine(environment)
    if as_json:
        click.echo(json.dumps(without_secrets({"version": VERSION, **asdict(found)}), indent=1))
    else:
        _show(found)
    sys.exit(1 if found.problems else 0)
