"""`gpubuild finish --first-use 1 KEY TARGETS KERNEL`, which only a library's run-time part calls.

Libraries outlive the gpubuild that built them, so version 1 of this exchange has to stay. The
archive comes as descriptor 3, and the reply goes to descriptor 4 (see on_demand/ready.py).
"""

from __future__ import annotations

import os
from collections.abc import Sequence

from gpubuild.backends.cuda.on_demand.archive import Archive, UnreadableArchive
from gpubuild.backends.cuda.on_demand.ready import GREETING
from gpubuild.cli._early_reply import EarlyReply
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


def _show(event: Event) -> None:
    if isinstance(event, Note):
        say(f"gpubuild: {event.text}")


def _compile(
    environment: Environment, version: str, words: Sequence[str], reply: EarlyReply
) -> None:
    if version != "1":
        raise UsageError("this library is from a newer gpubuild", "upgrade gpubuild")
    key, targets, kernel = words
    with open(_ARCHIVE_DESCRIPTOR, "rb") as file:
        file.seek(0)
        archive = Archive(file.read())
    wanted = Wanted(archive, key, read_description(archive, key), targets.split(","))
    options = read_options(environment.with_variables(dict.fromkeys(_IGNORED)))
    with open_session(environment, options, _show) as session:
        compile_at_first_use(session, wanted, kernel, reply.send)


def serve(environment: Environment, version: str, words: Sequence[str]) -> None:
    os.write(_REPLY_DESCRIPTOR, GREETING)
    reply = EarlyReply(_REPLY_DESCRIPTOR)
    try:
        _compile(environment, version, words, reply)
    except GpubuildError as error:
        reply.send(str(error).encode(errors="backslashreplace"))
    except UnreadableArchive as error:
        reply.send(f"the library's kernels cannot be read, as {error}".encode())
