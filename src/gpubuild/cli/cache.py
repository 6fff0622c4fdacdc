"""`gpubuild cache`: see the cache's size, and shrink it."""

from __future__ import annotations

import json

import click

from gpubuild.engine.cache import upkeep
from gpubuild.engine.cache.store import cache_dir, parse_size, size_limit
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError


def _megabytes(size: int) -> str:
    return f"{size / 2**20:,.1f} MB"


def _trim(environment: Environment, limit: int) -> None:
    try:
        removed = upkeep.trim(cache_dir(environment), limit)
    except OSError as error:
        raise GpubuildError(f"cannot delete {error.filename}: {error.strerror}") from error
    click.echo(f"removed {removed.files} files, {_megabytes(removed.bytes)}")


@click.group()
def command() -> None:
    """Show, trim or clear the cache."""


@command.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.pass_obj
def info(environment: Environment, as_json: bool) -> None:
    """Show where the cache is and how large."""
    folder, limit = cache_dir(environment), size_limit(environment)
    used = upkeep.usage(folder)
    if as_json:
        click.echo(json.dumps({"path": str(folder), **vars(used), "limit": limit}))
    else:
        click.echo(f"{folder}: {used.files} files, {_megabytes(used.bytes)} of {_megabytes(limit)}")


@command.command()
@click.option("--max-size", metavar="SIZE", help="Default: GPUBUILD_CACHE_SIZE, or 10G.")
@click.pass_obj
def trim(environment: Environment, max_size: str | None) -> None:
    """Delete the least recently used entries beyond the size limit."""
    _trim(environment, parse_size(max_size, "--max-size") if max_size else size_limit(environment))


@command.command()
@click.pass_obj
def clear(
    environment: Environment,
) -> None:
    """Delete every entry."""
    _trim(environment, 0)
