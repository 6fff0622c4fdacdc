"""Asks compilers what they are, while the launcher gets on with other work.

A compiler may be a wrapper, or read a profile, so its files alone do not show every change.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence

from gpubuild.engine.step import digest_of
from gpubuild.environment import Environment

_NVCC_TEMPORARY = re.compile(rb"tmpxft_[0-9a-f]+")  # tmpxft_00001a2b holds the process id


@contextlib.contextmanager
def asking(
    questions: Sequence[Sequence[str]], environment: Environment
) -> Iterator[Callable[[], list[str]]]:
    """Start the commands, and give a function that waits for a digest of what each has printed."""
    no_flags = dict.fromkeys(("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"))
    variables = environment.with_variables({**no_flags, "LC_ALL": "C"}).for_child()
    with contextlib.ExitStack() as stack:
        pipes = []
        for argv in questions:
            # This spares a hit the import of `subprocess`.
            reading, writing = os.pipe()
            actions = [(os.POSIX_SPAWN_DUP2, writing, stream) for stream in (1, 2)]
            try:
                child = os.posix_spawn(argv[0], list(argv), variables, file_actions=actions)
            finally:
                os.close(writing)
            pipe = stack.enter_context(open(reading, "rb"))
            stack.callback(os.waitpid, child, 0)
            # nvcc cleans up only if it can finish, so even an unwanted answer is read.
            stack.callback(pipe.read)
            pipes.append(pipe)
        yield lambda: [digest_of(_NVCC_TEMPORARY.sub(b"", pipe.read())) for pipe in pipes]
