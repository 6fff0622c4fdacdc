"""The builders under comparison, each with an empty cache of its own."""

from __future__ import annotations

import compileall
import contextlib
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

import gpubuild
from gpubuild.backends.cuda.toolkit import default_toolkit
from gpubuild.environment import Environment
from gpubuild.machine.python import find_python

NAMES = ("torch", "threads", "ccache", "sccache", "gpubuild")
WITHOUT_CACHE = ("torch", "threads")


@dataclass(frozen=True)
class Builder:
    prefix: tuple[str, ...]
    env: dict[str, str]
    server: psutil.Process | None = None


def _torch_environment(python: str) -> dict[str, str]:
    """What torch's builder needs spelled out: the toolkit's root and the wheels' headers."""
    toolkit = default_toolkit(Environment.current(), python)
    if toolkit is None:
        raise SystemExit(f"no CUDA toolkit fits the torch of {python}: set CUDA_HOME")
    home, search_path = toolkit.root, find_python(Environment.current(), python).own_path
    env = {"CUDA_HOME": str(home), "TORCH_NO_COMPILER_WRAPPER": "1"}
    if not (home / "include/cusparse.h").exists():
        found = (path for entry in search_path for path in Path(entry).glob("nvidia/*/include"))
        env["CPATH"] = os.pathsep.join(map(str, found))
    return env


def _launching(launcher: str, cuda_home: str, folder: Path) -> dict[str, str]:
    """A toolkit and compilers that go through `launcher`, however torch's builder calls them."""
    home = folder / "launched"
    (home / "bin").mkdir(parents=True)
    for part in Path(cuda_home).iterdir():
        if part.name != "bin":
            (home / part.name).symlink_to(part)
    compilers = {name: shutil.which(name) for name in ("gcc", "g++")}
    for name, real in (compilers | {"nvcc": f"{cuda_home}/bin/nvcc"}).items():
        command = shlex.join([launcher, str(real)])
        # torch passes CC on as -ccbin, and the cache must not be entered twice.
        words = '"${@/#$CC/gcc}"' if name == "nvcc" else '"$@"'
        (home / "bin" / name).write_text(f"#!/bin/bash\nexec {command} {words}\n")
        (home / "bin" / name).chmod(0o755)
    return {"CUDA_HOME": str(home), "CC": f"{home}/bin/gcc", "CXX": f"{home}/bin/g++"}


@contextlib.contextmanager
def _sccache_server(env: dict[str, str]) -> Iterator[psutil.Process]:
    """Run the server as our child, so that its compilers can be measured."""
    foreground = {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
    with subprocess.Popen(["sccache"], env={**os.environ, **env, **foreground}) as server:
        time.sleep(1)
        try:
            yield psutil.Process(server.pid)
        finally:
            server.kill()


@contextlib.contextmanager
def builder(name: str, folder: Path, python: str = sys.executable) -> Iterator[Builder]:
    cache = str(folder / "cache")
    if name == "gpubuild":
        # pip compiles an installed package, as it did torch, but not an editable one.
        compileall.compile_dir(gpubuild.__path__[0], quiet=1)
        run = (sys.executable, "-m", "gpubuild", "run", "--")
        yield Builder((*run, python), {"GPUBUILD_CACHE_DIR": cache})
        return
    env = _torch_environment(python)
    if name == "threads":
        env["NVCC_APPEND_FLAGS"] = "--threads 0"
    if name in ("ccache", "sccache"):
        launcher = shutil.which(name)
        if launcher is None:
            raise SystemExit(f"{name} is not on PATH")
        env |= _launching(launcher, env["CUDA_HOME"], folder)
        env |= {"CCACHE_DIR": cache, "SCCACHE_DIR": cache}
        env |= {"SCCACHE_SERVER_UDS": str(folder / "socket"), "SCCACHE_IDLE_TIMEOUT": "0"}
    with _sccache_server(env) if name == "sccache" else contextlib.nullcontext() as server:
        yield Builder((python,), env, server)
