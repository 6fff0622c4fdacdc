"""What cargo, make and ninja need to hear from a build that they started."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpubuild.engine.place import place
from gpubuild.errors import UsageError
from gpubuild.events import Event, Note, SourceFinished

_LINE_END = re.compile(r"[\n\r]")


def _one_line(path: str) -> str:
    """Cargo reads lines of UTF-8, so watch the nearest folder that can be spelled in one."""
    while _LINE_END.search(path) or re.search("[\ud800-\udfff]", path):
        path = os.path.dirname(path)
    return path


def cargo_warnings(event: Event) -> list[str]:
    text = ""
    if isinstance(event, SourceFinished):
        text = event.warnings
    elif isinstance(event, Note) and event.warning:
        text = event.text
    lines = text.encode(errors="replace").decode().splitlines()
    return [f"cargo:warning={line}" for line in lines if line.strip()]


def cargo_directives(
    dependencies: Iterable[str], variables: Iterable[str], cfg: str, available: bool
) -> Iterator[str]:
    """The lines that make cargo build again when a file or variable that it read changes."""
    for path in dict.fromkeys(map(_one_line, dependencies)):
        yield f"cargo:rerun-if-changed={path}"
    for name in variables:
        yield f"cargo:rerun-if-env-changed={name}"
    yield f"cargo:rustc-check-cfg=cfg({cfg})"
    if available:
        yield f"cargo:rustc-cfg={cfg}"


def _for_make(path: str) -> str:
    """`a\\ b.h` for `a b.h`. Backslashes that come before an escaped character are doubled.

    `=`, `;` and `|` have no escape that holds everywhere in a rule, so `a=b.h` becomes the wildcard
    `a?b.h`. To ninja that is a missing file, which makes it run the command again.
    """
    if _LINE_END.search(path):
        raise UsageError(f"a depfile cannot name {path!r}", "remove the line break from its name")
    if re.search("[=;|]", path):
        path = re.sub(r"[=;|\[\]*\\]", "?", path)  # the others would act as wildcards too
    return re.sub(r"(\\*)([ \t#:])", r"\1\1\\\2", path).replace("$", "$$")


def write_depfile(path: Path, target: str, dependencies: Iterable[str]) -> None:
    names = list(map(_for_make, dependencies))
    rule = " \\\n  ".join([f"{_for_make(target)}:", *names])
    # With a rule of its own, a deleted header makes make rebuild, where it would stop.
    text = "\n".join([rule, *(f"{name}:" for name in names), ""])
    place(os.fsencode(text), path, executable=False)
