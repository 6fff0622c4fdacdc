"""The object and the depfile that the caller asked for."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gpubuild.environment import Environment
from gpubuild.flags.host import quoted_for_make
from gpubuild.launcher.request import Request, depfile_path


def _depfile_text(request: Request, prerequisites: Sequence[str]) -> str:
    depfile = request.command.depfile
    assert depfile
    targets = " ".join(depfile.targets or [quoted_for_make(request.output)])
    source, *headers = map(quoted_for_make, prerequisites)
    rules = [f"{targets}: " + " \\\n ".join([source, *headers])]
    if depfile.phony_targets:
        rules += [f"{header}:" for header in headers]
    return "\n".join([*rules, ""])


def output_files(
    request: Request, code: bytes, prerequisites: Sequence[str], environment: Environment
) -> list[tuple[str, bytes]]:
    """The path and the content of each file, in the order in which to write them.

    The depfile comes first, since a new object beside an old depfile would pass for up to date.
    """
    files = [(request.output, code)]
    if path := depfile_path(request):
        files.insert(0, (path, os.fsencode(_depfile_text(request, prerequisites))))
    return [(os.path.join(environment.cwd, name), data) for name, data in files]
