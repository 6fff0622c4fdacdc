"""The launcher's standard error, with none of the imports of the console."""

import contextlib
import sys


def say(text: str) -> None:
    """Write to standard error. A compile does not fail because nobody can hear it."""
    if text:
        with contextlib.suppress(AttributeError, OSError):
            sys.stderr.write(text if text.endswith("\n") else f"{text}\n")
            sys.stderr.flush()
