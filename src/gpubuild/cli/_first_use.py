"""`gpubuild finish --first-use 1 KEY TARGETS KERNEL`, which only a library's run-time part calls.

Libraries outlive the gpubuild that built them, so version 1 of this exchange has to stay. The
archive comes as descriptor 3, and the reply goes to descriptor 4 (see on_demand/ready.py).
"""

from __future__ import annotations

import os
import signal
import threading
import time
from collections.abc import Sequence

from gpubuild.backends.cuda.on_demand.archive import Archive, UnreadableArchive
from gpubuild.backends.cuda.on_demand.ready import GREETING
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError, UsageError
from gpubuild.events import Event, Note
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import open_session
from gpubuild.pipeline.deferred_sources import read_description
from gpubuild.pipeline.finishing import Wanted, compile_at_first_use
from gpubuild.report.console import say

_ARCHIVE_DESCRIPTOR, _REPLY_DESCRIPTOR = 3, 4
# The program's variables may be meant for a build. A launch has no use for these.
_IGNORED = ("GPUBUILD_NO_CACHE", "GPUBUILD_EXECUTOR", "GPUBUILD_SCHEDULER", "GPUBUILD_REPORT")


def _end_with_parent() -> None:
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def _show(event: Event) -> None:
    if isinstance(event, Note):
        say(f"gpubuild: {event.text}")


def _records(environment: Environment, version: str, words: Sequence[str]) -> bytes:
    if version != "1":
        raise UsageError("this library is from a newer gpubuild", "upgrade gpubuild")
    key, targets, kernel = words
    with open(_ARCHIVE_DESCRIPTOR, "rb") as file:
        file.seek(0)
        archive = Archive(file.read())
    wanted = Wanted(archive, key, read_description(archive, key), targets.split(","))
    options = read_options(environment.with_variables(dict.fromkeys(_IGNORED)))
    with open_session(environment, options, _show) as session:
        return compile_at_first_use(session, wanted, kernel)


def serve(environment: Environment, version: str, words: Sequence[str]) -> None:
    _end_with_parent()
    with open(_REPLY_DESCRIPTOR, "wb") as reply:
        reply.write(GREETING)
        reply.flush()
        try:
            reply.write(_records(environment, version, words))
        except GpubuildError as error:
            reply.write(str(error).encode(errors="backslashreplace"))
        except UnreadableArchive as error:
            reply.write(f"the library's kernels cannot be read, as {error}".encode())
