"""`gpubuild-launcher COMPILER ARG...`, which a build system puts in front of each compile.

A command goes the first of three ways that fits, and each way imports more than the one before:

1. What cannot be a compile or a link goes straight to the compiler.
2. A compile that was done before, of files that have not changed, is repeated by `replay`.
3. Any other command is read (`request`), and goes straight to the compiler unless it is understood.
   It is then planned (`plan`) as an extension of one object, and built in a session (`build`).

A link goes straight to the compiler too, unless its kernels are compiled on demand (`link`).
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
    may_compile = any(word in _COMPILES or word.startswith(_RESPONSE_FILES) for word in argv)
    may_link = any(word.endswith((".o", ".a")) or word.startswith("@") for word in argv)
    if not (may_compile or may_link):
        return _become(argv)
    gc.disable()  # imports make many objects, and one compile makes little garbage
    from gpubuild.errors import GpubuildError
    from gpubuild.launcher.stderr import say

    # If our parent ignores this signal, so would we, and every child would seem to succeed.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        status = _compile(argv) if may_compile else None
        if status is None and may_link:
            status = _link(argv)
    except GpubuildError as error:
        say(f"gpubuild: error: {error}")
        return error.exit_status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    return _become(argv) if status is None else status


def _compile(argv: list[str]) -> int | None:
    from gpubuild.environment import Environment
    from gpubuild.launcher.replay import has_options, replay
    from gpubuild.launcher.stderr import say

    environment = Environment.current()
    if not has_options(environment) and (replayed := replay(argv, environment, no_narrow=False)):
        say(replayed.messages)
    else:
        from gpubuild.launcher.launch import launch

        if (status := launch(argv)) != 0:
            return status
    os._exit(0)  # a normal exit would add a tenth to the launcher's own time


def _link(argv: list[str]) -> int | None:
    from gpubuild.environment import Environment
    from gpubuild.launcher.link_inputs import deferred_link

    environment = Environment.current()
    if not (link := deferred_link(argv, environment)):
        return None
    from gpubuild.launcher.link import link_deferred

    return link_deferred(link, environment)
