"""Writes the object and the depfile that the caller asked for."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from gpubuild.engine.cache.store import write_atomically
from gpubuild.environment import Environment
from gpubuild.errors import BuildError
from gpubuild.flags.host import quoted_for_make
from gpubuild.launcher.messages import say
from gpubuild.launcher.request import Request, depfile_path


class Product(NamedTuple):
    """What came of a compile."""

    object: bytes
    prerequisites: str  # the source and then its headers, one to a line, quoted for make
    messages: str


def as_prerequisites(paths: Sequence[str]) -> str:
    return "\n".join(map(quoted_for_make, paths))


def _depfile_text(request: Request, prerequisites: str) -> str:
    depfile = request.command.depfile
    assert depfile
    targets = " ".join(depfile.targets or [quoted_for_make(request.output)])
    names = prerequisites.split("\n")
    rules = [f"{targets}: " + " \\\n ".join(names)]
    if depfile.phony_targets:
        rules += [f"{header}:" for header in names[1:]]
    return "\n".join([*rules, ""])


def deliver(request: Request, product: Product, environment: Environment) -> None:
    """Both files are written even if they are unchanged, since build systems go by their times.

    The depfile comes first. A new object beside an old depfile would pass for up to date.
    """
    say(product.messages)
    files = [(request.output, product.object)]
    if path := depfile_path(request):
        files.insert(0, (path, os.fsencode(_depfile_text(request, product.prerequisites))))
    for name, data in files:
        try:
            write_atomically(os.path.join(environment.cwd, name), data)
        except OSError as error:
            raise BuildError(f"cannot write {name}: {error.strerror}") from error
