"""Other machines in a build: the shared cache and the Dask cluster that the options name."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from gpubuild.engine.remote.urls import redact
from gpubuild.errors import UsageError
from gpubuild.events import Decision, Listener
from gpubuild.machine.machine import Machine
from gpubuild.model import Options

if TYPE_CHECKING:
    from gpubuild.engine.remote.cluster import Cluster
    from gpubuild.engine.remote.shared import SharedCache


@contextlib.asynccontextmanager
async def shared_cache(options: Options, listener: Listener) -> AsyncIterator[SharedCache | None]:
    if options.no_cache or not options.remote_cache:
        yield None
        return
    from gpubuild.engine.remote.shared import SharedCache

    mode = "read only" if options.remote_cache_read_only else "read and write"
    listener(Decision("shared cache", redact(options.remote_cache), mode))
    shared = SharedCache(options.remote_cache, options.remote_cache_read_only, listener)
    async with contextlib.aclosing(shared):
        yield shared
        await shared.finish()


@contextlib.asynccontextmanager
async def cluster(
    options: Options, machine: Machine, jobs: int, listener: Listener
) -> AsyncIterator[Cluster | None]:
    address = options.scheduler
    executor = options.executor or ("dask" if address else "local")
    if executor not in ("local", "dask"):
        raise UsageError(f"there is no executor {executor!r}", "use --executor local or dask")
    if executor == "local":
        yield None
        return
    from gpubuild.engine.remote.cluster import Cluster
    from gpubuild.pipeline.worker_tools import locate

    where = f"the scheduler at {redact(address)}" if address else "a cluster on this machine"
    listener(Decision("executor", "dask", where))
    host_flags = tuple({(), *(host.flags for host in machine.hosts)})
    finder = functools.partial(locate, host_flags=host_flags)
    async with contextlib.aclosing(Cluster(address, jobs, finder, listener)) as opened:
        yield opened
