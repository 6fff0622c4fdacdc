"""Asking a program a question."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path

from gpubuild.engine import children
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError

_TIMEOUT_SECONDS = 120


def ask(
    argv: Sequence[str], environment: Environment, cwd: str | Path | None = None
) -> subprocess.CompletedProcess[str]:
    """Run `argv` with its messages in English, and capture its output."""
    try:
        with children.start(
            argv,
            cwd=cwd or environment.cwd,
            env=environment.for_child() | {"LC_ALL": "C"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="surrogateescape",
        ) as child:
            stdout, stderr = child.process.communicate(timeout=_TIMEOUT_SECONDS)
            return subprocess.CompletedProcess(argv, child.wait().status, stdout, stderr)
    except OSError as error:
        raise ToolchainError(f"cannot run {argv[0]}: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise ToolchainError(f"{argv[0]} gave no answer in {_TIMEOUT_SECONDS} s") from error
