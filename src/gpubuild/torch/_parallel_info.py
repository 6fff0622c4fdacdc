"""Keeps the answer of `torch.__config__.parallel_info`, which scripts search for "OpenMP"."""

from __future__ import annotations

import functools
import os
import sys
from dataclasses import replace
from types import ModuleType

from gpubuild.engine.cache.files import signature
from gpubuild.errors import GpubuildError
from gpubuild.events import ignore
from gpubuild.model.read_options import read_options
from gpubuild.pipeline import open_session
from gpubuild.torch._paths import installed_torch, script_environment

_THREAD_VARIABLES = ("OMP_", "MKL_", "KMP_", "GOMP_")


def _all_that_decides_it() -> tuple[object, ...]:
    torch, variables = installed_torch(), script_environment().for_child()
    libraries = sorted(entry.path for entry in os.scandir(torch.library_dir))
    threads = {name: variables[name] for name in variables if name.startswith(_THREAD_VARIABLES)}
    cores = os.cpu_count(), sorted(os.sched_getaffinity(0))
    return [(path, signature(path)) for path in libraries], threads, cores, os.uname().nodename


def remember_in(config: ModuleType) -> None:
    """Let the function answer from the cache, as long as torch itself has not been imported."""
    real = config.parallel_info

    @functools.wraps(real)
    def parallel_info() -> str:
        if "torch._C" in sys.modules:  # the script may have set the number of threads
            return str(real())
        try:
            environment = script_environment()
            options = replace(read_options(environment), report=None)
            with open_session(environment, options, ignore) as session:
                return str(
                    session.machine.store.memo("parallel_info", _all_that_decides_it(), real)
                )
        except GpubuildError:  # the build itself will report it
            return str(real())

    vars(config)["parallel_info"] = parallel_info
