"""How a build under `gpubuild install` has that command fetch the compilers that it lacks.

Only the build knows that CUDA is needed, and for which torch. Only the command has the terminal,
which the installer hides from the build. So the build writes a request into the relay file, and
waits for the command to write the answer into a file that the request names.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
import time
import uuid
from pathlib import Path

from gpubuild.backends.cuda.fetch.needs import parts_for_build
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.machine.fetched import Part
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch
from gpubuild.model.read_options import read_options
from gpubuild.report.relay import FILE_VARIABLE

# The process id of the command that answers requests. Only `install` sets it.
FETCHER_VARIABLE = "_GPUBUILD_FETCHER"
REQUEST = "fetch"  # the kind of the relayed message
DONE = "done"


def may_fetch(environment: Environment) -> bool:
    if sys.platform != "linux" or not environment.get(FETCHER_VARIABLE):
        return False
    options = read_options(environment)
    return options.backend in (None, "cuda") and not options.no_fetch


def _request(part: Part, environment: Environment) -> None:
    import psutil

    relayed = Path(environment.get(FILE_VARIABLE))
    answer = relayed.with_name(f"answer-{uuid.uuid4().hex}")
    request = {"part": part.name, "python": sys.executable, "answer": str(answer)}
    with relayed.open("a", encoding="ascii") as file:
        file.write(json.dumps([REQUEST, json.dumps(request)]) + "\n")
    while psutil.pid_exists(int(environment.get(FETCHER_VARIABLE))):
        said = answer.read_text() if answer.exists() else ""
        if said == DONE:
            return
        if said:
            break
        time.sleep(0.05)
    # The command says why. A script might catch an exception, and go on without its kernels.
    os._exit(1)


def fetch_what_is_missing(machine: Machine, torch: Torch | None) -> None:
    """Get what a CUDA build for `torch` lacks, if that is allowed and would help."""
    environment = machine.environment
    if not may_fetch(environment) or (torch and not torch.cuda):
        return
    any_host = read_options(environment).allow_unsupported_compiler
    # What no download can mend, such as a wrong CUDA_HOME, is for the build to report.
    with contextlib.suppress(GpubuildError):
        for part in parts_for_build(machine, torch, any_host):
            _request(part, environment)
