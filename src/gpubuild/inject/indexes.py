"""The installer's options that say where packages come from, and how to reach that place.

Build requirements are fetched with them, as the installer would in an isolated build.
"""

from __future__ import annotations

from collections.abc import Sequence

from gpubuild.inject.requirements import split_option

_PIP_SWITCHES = ("--no-index", "--isolated", "--no-proxy-env", "--no-input")
_PIP_WITH_VALUE = (
    *("-i", "--index-url", "--pypi-url", "--extra-index-url", "-f", "--find-links"),
    *("--trusted-host", "--cert", "--client-cert", "--proxy", "--keyring-provider"),
    *("--retries", "--resume-retries", "--timeout", "--default-timeout", "--use-feature"),
)
_UV_SWITCHES = ("--offline", "--no-config", "--native-tls", "--system-certs")
_UV_WITH_VALUE = (
    *("--index", "--default-index", "--index-strategy"),
    *("--allow-insecure-host", "--config-file"),
)
_SWITCHES = (*_PIP_SWITCHES, *_UV_SWITCHES)
_KNOWN = (*_PIP_WITH_VALUE, *_UV_WITH_VALUE, *_SWITCHES)


def _full_name(typed: str) -> str:
    """Complete a long option as pip does, as for `--extra-index`. `--extra` is uv's own."""
    if typed in _KNOWN or typed == "--extra" or not typed.startswith("--"):
        return typed
    longer = [name for name in (*_PIP_WITH_VALUE, *_PIP_SWITCHES) if name.startswith(typed)]
    return longer[0] if len(longer) == 1 else typed


def index_options(words: Sequence[str]) -> list[str]:
    """The options of this kind among `words`, with their values."""
    kept = []
    remaining = iter(words)
    for word in remaining:
        typed, value = split_option(word)
        name = _full_name(typed)
        if name in _SWITCHES:
            kept.append(name)
        elif name in _KNOWN:
            kept += [name, next(remaining, "") if value is None else value]
    return kept
