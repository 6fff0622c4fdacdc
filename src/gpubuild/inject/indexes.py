"""The installer's options that say where packages come from, and how to reach that place.

Build requirements are fetched with them, as the installer would in an isolated build.
"""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpubuild.environment import Environment

_FIND_LINKS = ("-f", "--find-links")
_REQUIREMENT_FILES = ("-r", "--requirement", "--requirements")
_PIP_SWITCHES = ("--no-index", "--isolated", "--no-proxy-env", "--no-input")
_PIP_WITH_VALUE = (
    *("-i", "--index-url", "--pypi-url", "--extra-index-url", *_FIND_LINKS),
    *("--trusted-host", "--cert", "--client-cert", "--proxy", "--keyring-provider"),
    *("--retries", "--resume-retries", "--timeout", "--default-timeout", "--use-feature"),
)
_UV_SWITCHES = ("--offline", "--no-config", "--native-tls", "--system-certs")
_UV_WITH_VALUE = (
    *("--index", "--default-index", "--index-strategy"),
    *("--allow-insecure-host", "--config-file"),
)
_SWITCHES = (*_PIP_SWITCHES, *_UV_SWITCHES)
_KNOWN = (*_PIP_WITH_VALUE, *_UV_WITH_VALUE, *_REQUIREMENT_FILES, *_SWITCHES)


def _full_name(typed: str) -> str:
    """Complete a long option as pip does, as for `--extra-index`. `--extra` is uv's own."""
    if typed in _KNOWN or typed == "--extra" or not typed.startswith("--"):
        return typed
    longer = [name for name in (*_PIP_WITH_VALUE, *_PIP_SWITCHES) if name.startswith(typed)]
    return longer[0] if len(longer) == 1 else typed


def _known_options(words: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    remaining = iter(words)
    for word in remaining:
        if word.startswith("--"):
            typed, equals, value = word.partition("=")
            attached = bool(equals)
        else:
            typed, value, attached = word[:2], word[2:].removeprefix("="), len(word) > 2
        name = _full_name(typed)
        if name in _SWITCHES:
            yield name, None
        elif name in _KNOWN:
            yield name, value if attached else next(remaining, "")


def _option_words(path: Path, environment: Environment) -> list[str]:
    """The options in a requirements file. One that is unreadable is the installer's to report."""
    try:
        text = path.read_text("utf-8-sig").replace("\\\n", "")
        lines = [re.sub(r"\s#.*", "", line).strip() for line in text.splitlines()]
        words = [word for line in lines if line.startswith("-") for word in shlex.split(line)]
    except (OSError, ValueError):
        return []

    def expanded(reference: re.Match[str]) -> str:
        value = environment.lookup(reference[1])
        return reference[0] if value is None else value

    return [re.sub(r"\$\{(\w+)\}", expanded, word) for word in words]


def index_options(
    words: Sequence[str], environment: Environment, inside: tuple[Path, ...] = ()
) -> list[str]:
    """The options of this kind among `words` and in the requirements files that they name.

    `inside` is the chain of requirements files that led to `words`.
    """
    folder = inside[-1].parent if inside else Path()
    kept = []
    for name, value in _known_options(words):
        if value is None:
            kept.append(name)
        elif name in _REQUIREMENT_FILES:
            path = Path(environment.absolute(folder / value))
            # A pipe, such as /dev/stdin, can be read only once, and that is for the installer.
            if path.is_file() and path not in inside:
                kept += index_options(
                    _option_words(path, environment), environment, (*inside, path)
                )
        elif name in _FIND_LINKS and inside and os.path.exists(folder / value):
            kept += [name, str(folder / value)]
        else:
            kept += [name, value]
    return kept
