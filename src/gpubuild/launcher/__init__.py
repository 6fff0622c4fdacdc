"""`gpubuild-launcher COMPILER ARG...`, which a build system puts in front of each compile.

A command goes the first of three ways that fits, and each way imports more than the one before:

1. What is not a compile of one source (`request`) goes straight to the compiler.
2. A compile that was done before, of files that have not changed, is repeated by `replay`.
3. Any other is planned (`plan`) and built in a session (`build`), like an extension of one object.
"""

from __future__ import annotations

import gc
import os
import signal
import sys

_USAGE = """\
usage: gpubuild-launcher COMPILER ARG...

Compiles one source as nvcc, gcc or clang would, with narrow torch headers and a cache. Any other
command goes straight to the compiler. The options are the GPUBUILD_* variables.

  cmake -DCMAKE_CXX_COMPILER_LAUNCHER=gpubuild-launcher \\
        -DCMAKE_CUDA_COMPILER_LAUNCHER=gpubuild-launcher ...
  make CXX="gpubuild-launcher g++" NVCC="gpubuild-launcher nvcc"
"""
# Without one of these words a command makes no object, unless a response file holds the word.
_COMPILES = {"-c", "--compile", "-dc", "--device-c", "-dw", "--device-w"}
_RESPONSE_FILES = ("@", "-optf", "--options-file")


def _become(argv: list[str]) -> int:
    """Replace this process by the command. Returns only if that fails, with a shell's status."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvp(argv[0], argv)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else "it has no name"
        print(f"gpubuild: error: cannot run {argv[0]}: {reason}", file=sys.stderr)
        print("fix: name an installed compiler as the launcher's first word", file=sys.stderr)
        return 126 if isinstance(error, PermissionError) else 127


def main() -> int:
    argv = sys.argv[1:]
    if not argv or argv[0].startswith("-"):
        asked = argv[:1] in (["-h"], ["--help"])
        print(_USAGE, end="", file=sys.stdout if asked else sys.stderr)
        return 0 if asked else 2
    if not any(word in _COMPILES or word.startswith(_RESPONSE_FILES) for word in argv):
        return _become(argv)
    gc.set_threshold(100_000)  # imports make many objects, and none is garbage
    from gpubuild.launcher.launch import launch

    status = launch(argv)
    return _become(argv) if status is None else status
