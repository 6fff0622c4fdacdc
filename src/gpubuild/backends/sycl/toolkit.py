"""Intel's SYCL compiler, and the runtime that its programs need."""

from __future__ import annotations

import contextlib
import glob
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from gpubuild.engine import Program
from gpubuild.engine.step import fingerprint
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import HostCompiler, probe_host, without_launcher
from gpubuild.machine.identity import identify
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch

_NAMES = ("icpx", "dpcpp")
_USUAL = ("/opt/intel/oneapi/compiler/*/bin", "~/intel/oneapi/compiler/*/bin")
_INTEL_VENDOR = "0x8086"


@dataclass(frozen=True)
class OneApi:
    """One installation of Intel's compiler."""

    root: Path
    release: tuple[int, int]
    compiler: HostCompiler
    ocloc: str | None  # compiles for Intel GPUs ahead of time
    reason: str

    def __str__(self) -> str:
        return f"{self.title} at {self.root}"

    @property
    def title(self) -> str:
        return f"oneAPI {self.release[0]}.{self.release[1]}"

    @property
    def path(self) -> str:
        return str(self.root)


def is_sycl_compiler(command: Sequence[str]) -> bool:
    return bool(command) and os.path.basename(without_launcher(command)[0]) in _NAMES


def candidates(environment: Environment, script_cxx: Sequence[str] = ()) -> list[tuple[str, str]]:
    """Every icpx in order of preference, with the reason."""
    named = ((script_cxx, "the script's"), (environment.command("CXX"), "from CXX"))
    found = [
        (environment.which(without_launcher(command)[0]), reason)
        for command, reason in named
        if is_sycl_compiler(command)
    ]
    places = [(folder, "on PATH") for folder in environment.exec_path if folder]
    for variable, below in (
        ("CMPLR_ROOT", "bin"),
        ("ONEAPI_ROOT", "compiler/latest/bin"),
        ("CONDA_PREFIX", "bin"),
    ):
        if home := environment.get(variable):
            places.append((os.path.join(home, below), f"from {variable}"))
    for pattern in _USUAL:
        folders = sorted(glob.glob(os.path.expanduser(pattern)), reverse=True)
        places += [(folder, "in a usual place") for folder in folders]
    found += [(environment.which("icpx", folder), reason) for folder, reason in places]
    return [(path, reason) for path, reason in found if path]


def _release(icpx: str, environment: Environment) -> tuple[int, int]:
    answer = ask([icpx, "--version"], environment)
    match = re.search(r"Compiler (20[0-9]{2})\.([0-9]+)", answer.stdout)
    if not match:
        raise ToolchainError(
            f"{icpx} does not work as Intel's compiler: {answer.stderr.strip()[-300:]}",
            "source setvars.sh of your oneAPI installation",
        )
    return int(match[1]), int(match[2])


def _install_hint(release: tuple[int, int] | None) -> str:
    pin = f"={release[0]}.{release[1]}" if release else ""
    return f"conda install -c conda-forge dpcpp_linux-64{pin}, or source oneAPI's setvars.sh"


def _probe(icpx: str, release: tuple[int, int], reason: str, machine: Machine) -> OneApi:
    environment, store = machine.environment, machine.store
    tools = Path(icpx).resolve().parent
    ocloc = environment.which("ocloc", tools, *environment.exec_path)
    compiler = probe_host([icpx], environment, store)
    # icpx takes more flags from a configuration file.
    parts = identify(store, environment.get("ICPXCFG") or str(tools / "icpx.cfg"), ocloc or "")
    program = Program(compiler.program.path, fingerprint(compiler.program.identity, parts))
    return OneApi(tools.parent, release, replace(compiler, program=program), ocloc, reason)


def find_oneapi(machine: Machine, torch: Torch | None, script_cxx: Sequence[str] = ()) -> OneApi:
    """The first oneAPI of torch's year. torch loads its own libsycl, whose name changes yearly."""
    # torch.version.xpu is the compiler's version, as 20250302 for 2025.3.2.
    built_with = re.fullmatch(r"([0-9]{4})([0-9]{2})[0-9]{2}", (torch and torch.xpu) or "")
    wanted = (int(built_with[1]), int(built_with[2])) if built_with else None
    found = candidates(machine.environment, script_cxx)
    if not found:
        raise ToolchainError(
            "icpx, the SYCL compiler, was not found; looked at CXX, PATH, CMPLR_ROOT, "
            "ONEAPI_ROOT, conda and /opt/intel/oneapi",
            _install_hint(wanted),
        )
    for path, reason in found:
        release = _release(path, machine.environment)
        if wanted is None or release[0] == wanted[0]:
            return _probe(path, release, reason, machine)
    assert wanted is not None
    path, reason = found[0]
    year, update = _release(path, machine.environment)
    raise ToolchainError(
        f"torch was built with oneAPI {wanted[0]}.{wanted[1]}, but {path} ({reason}) is from "
        f"oneAPI {year}.{update}, so the extension would need another libsycl than torch loads",
        _install_hint(wanted),
    )


def has_gpu() -> bool:
    for path in Path("/sys/class/drm").glob("renderD*/device/vendor"):
        with contextlib.suppress(OSError):
            if path.read_text().strip() == _INTEL_VENDOR:
                return True
    return False
