"""`gpubuild inspect --ptx` and `--sass`: the code of a file's kernels."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

import click

from gpubuild.doctor.findings import VERSION
from gpubuild.doctor.listing import list_kernels
from gpubuild.environment import Environment
from gpubuild.machine.machine import Machine


def show_code(
    environment: Environment, file: Path, ptx: bool, sass: bool, kernel: str, as_json: bool
) -> None:
    if ptx == sass:
        raise click.UsageError("choose one of --ptx and --sass")
    with Machine.temporary(environment) as machine:
        listings = list_kernels(file, sass, kernel, machine)
    if as_json:
        click.echo(json.dumps({"version": VERSION, "code": list(map(asdict, listings))}, indent=1))
        return
    for each in listings:
        click.echo(f"// {each.kernel} for {each.target}\n{each.code}\n")
