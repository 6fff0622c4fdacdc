"""`gpubuild index`: a static site from which pip and uv install a folder's wheels."""

from __future__ import annotations

import re
from pathlib import Path

import click

from gpubuild.errors import BuildError, UsageError
from gpubuild.model import Options
from gpubuild.pyproject.publishing.index import write_index
from gpubuild.report.console import reporting, say

_FOLDER = click.Path(path_type=Path, file_okay=False)


@click.command()
@click.argument("folder", type=_FOLDER, metavar="WHEEL-FOLDER")
@click.option("-o", "--output", "site", type=_FOLDER, required=True, metavar="SITE")
@click.option("--url", metavar="URL", help="Where SITE is served. Default: the browser tells.")
def command(folder: Path, site: Path, url: str | None) -> None:
    """Add the wheels in a folder to the package index in SITE, which any web server can serve."""
    if url and not re.fullmatch(r"(https?://[^/?#]|file:///)[^?#]*", url):
        cause = f"{url!r} is not the address of a folder"
        raise UsageError(cause, "give one such as https://example.org/wheels")
    try:
        with reporting(Options()) as listener:
            count = write_index(folder, site, url, listener)
    except OSError as error:
        raise BuildError(f"cannot write the index in {site}: {error}") from error
    say(f"gpubuild: the index lists {count} wheel{'s' * (count != 1)}")
    click.echo(site / "index.html")
