"""Asking a program a question."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence

from gpubuild.errors import ToolchainError

_TIMEOUT_SECONDS = 120


def ask(
    argv: Sequence[str], cwd: str | None = None, env: Mapping[str, str | None] | None = None
) -> subprocess.CompletedProcess[str]:
    """Run `argv` and capture its output. A None in `env` unsets that variable."""
    merged = {**os.environ, "LC_ALL": "C", **(env or {})}
    try:
        return subprocess.run(
            argv,
            cwd=cwd,
            env={name: value for name, value in merged.items() if value is not None},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except OSError as error:
        raise ToolchainError(f"cannot run {argv[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise ToolchainError(f"{argv[0]} gave no answer in {_TIMEOUT_SECONDS} s") from error
