"""Has a missing compiler fetched at the moment when a setup.py shows that it wants one."""

from __future__ import annotations

import functools
import os
from pathlib import Path

from gpubuild.backends.cuda.fetch.request import fetch_what_is_missing, may_fetch
from gpubuild.backends.cuda.toolkit import default_toolkit
from gpubuild.environment import Environment, export
from gpubuild.machine.cuda_code import has_cuda_code
from gpubuild.machine.machine import Machine


@functools.cache
def project_has_cuda(folder: Path) -> bool:
    """Whether this is a project with CUDA code. Others ask for CUDA_HOME too, and never use it."""
    return (folder / "setup.py").is_file() and has_cuda_code(folder)


def provide_toolkit(environment: Environment) -> None:
    """Under `gpubuild install`, get what a CUDA build for torch lacks, and put it on PATH."""
    if not may_fetch(environment):
        return
    with Machine.temporary(environment) as machine:
        if not machine.torch or not machine.torch.cuda:
            return
        fetch_what_is_missing(machine, machine.torch)
    toolkit = default_toolkit(environment)
    if toolkit and toolkit.is_fetched and environment.which("nvcc") != toolkit.nvcc:
        # Scripts run `nvcc --version` to choose their flags.
        folders = [os.path.dirname(toolkit.nvcc), *environment.exec_path]
        export("PATH", os.pathsep.join(folders))
