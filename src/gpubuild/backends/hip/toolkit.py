"""ROCm: its compiler, runtime and device libraries, and the GPUs that the kernel driver lists."""

from __future__ import annotations

import glob
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpubuild.engine import Program
from gpubuild.engine.step import fingerprint
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import HostCompiler, probe_host
from gpubuild.machine.identity import identify
from gpubuild.machine.machine import Machine

HOME_VARIABLES = ("ROCM_HOME", "ROCM_PATH", "HIP_PATH")
_WHEEL_HOMES = ("_rocm_sdk_devel", "_rocm_sdk_core")
_HEADER = "include/hip/hip_version.h"
_TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
_INSTALL = "install ROCm's HIP SDK (apt install rocm-hip-sdk), or set ROCM_PATH to its root"


@dataclass(frozen=True)
class Candidate:
    """A folder that is a ROCm installation, or that the user says is one."""

    root: Path
    reason: str
    is_named: bool = False  # by a variable, so that no other may be taken in its place


@dataclass(frozen=True)
class Rocm:
    """One installation of ROCm: its clang, its device libraries and its runtime."""

    root: Path
    version: tuple[int, int]
    clang: HostCompiler  # its identity covers the device libraries and the device linker
    device_libraries: Path
    library_dir: Path
    reason: str

    def __str__(self) -> str:
        return f"{self.title} at {self.root}"

    @property
    def title(self) -> str:
        return f"HIP {self.version[0]}.{self.version[1]}"

    @property
    def path(self) -> str:
        return str(self.root)

    @property
    def flags(self) -> tuple[str, ...]:
        """The flags that tell clang where ROCm's parts are."""
        return (
            f"--rocm-path={self.root}",
            f"--hip-path={self.root}",
            f"--rocm-device-lib-path={self.device_libraries}",
        )

    @cached_property
    def processors(self) -> tuple[str, ...]:
        """The targets that both the compiler and the device libraries have."""
        question = ["--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"]
        answer = ask([self.clang.program.path, *question], self.clang.environment)
        names = dict.fromkeys(re.findall(r"\bgfx[\w-]+", answer.stdout + answer.stderr))
        return tuple(
            name
            for name in names
            if (self.device_libraries / f"oclc_isa_version_{name[3:]}.bc").exists()
        )

    def find_program(self, name: str) -> str | None:
        environment = self.clang.environment
        own = (self.root / "bin", self.root / "libexec/hipify")
        return environment.which(name, *own, *environment.exec_path)


def candidates(machine: Machine) -> list[Candidate]:
    """Every ROCm in order of preference. Only one that a variable names may be missing."""
    environment, python = machine.environment, machine.python
    named = [
        Candidate(Path(home), f"from {variable}", is_named=True)
        for variable in HOME_VARIABLES
        if (home := environment.get(variable))
    ]
    places = [
        (Path(entry, name), "from AMD's wheels")
        for name in _WHEEL_HOMES
        for entry in python.search_path
    ]
    if hipcc := environment.which("hipcc"):
        places.append((Path(hipcc).resolve().parent.parent, "hipcc is on PATH"))
    if conda := environment.get("CONDA_PREFIX"):
        places.append((Path(conda), "in the conda environment"))
    usual = ["/opt/rocm", *sorted(glob.glob("/opt/rocm-*"), reverse=True), "/usr"]
    places += [(Path(home), "in a usual place") for home in usual]
    return [*named, *(Candidate(root, why) for root, why in places if (root / _HEADER).exists())]


def _version(root: Path) -> tuple[int, int]:
    text = (root / _HEADER).read_text(errors="replace")
    parts = dict(re.findall(r"#define HIP_VERSION_(MAJOR|MINOR) +([0-9]+)", text))
    return int(parts.get("MAJOR", 0)), int(parts.get("MINOR", 0))


def _holding(pattern: str, folders: Iterable[Path], what: str, fix: str) -> Path:
    """The first folder that holds a file which matches `pattern`."""
    searched = list(folders)
    for folder in searched:
        if any(folder.glob(pattern)):
            return folder
    raise ToolchainError(f"{what} was not found in {', '.join(map(str, searched))}", fix)


def _from_variables(environment: Environment, *names: str) -> list[Path]:
    return [environment.cwd / folder for folder in map(environment.get, names) if folder]


def _clang_dirs(root: Path, environment: Environment) -> Iterator[Path]:
    yield from (root / "lib/llvm/bin", root / "llvm/bin")
    # Distributions build HIP for one of their own clang releases, and hipconfig knows which.
    if (hipconfig := root / "bin/hipconfig").exists():
        yield from map(Path, ask([str(hipconfig), "--hipclangpath"], environment).stdout.split())
    yield root / "bin"


def _probe(root: Path, reason: str, machine: Machine) -> Rocm:
    environment, store = machine.environment, machine.store
    folders = _from_variables(environment, "HIP_CLANG_PATH") or _clang_dirs(root, environment)
    tools = _holding("clang++", folders, "ROCm's clang++", "set HIP_CLANG_PATH to its folder")
    clang = probe_host([str(tools / "clang++")], environment, store)
    resources = Path(ask([clang.program.path, "-print-resource-dir"], environment).stdout.strip())
    usual = [root / "amdgcn/bitcode", root / "lib/amdgcn/bitcode", resources / "lib/amdgcn/bitcode"]
    usual += [resources / "amdgcn/bitcode", *root.glob("lib/*/amdgcn/bitcode")]
    bitcode = _holding(
        "ocml.bc",
        _from_variables(environment, "HIP_DEVICE_LIB_PATH", "DEVICE_LIB_PATH") or usual,
        "ROCm's device library",
        "install rocm-device-libs, or set HIP_DEVICE_LIB_PATH to the folder of ocml.bc",
    )
    lib_dirs = [root / "lib", root / "lib64", *root.glob("lib/*-linux-gnu")]
    runtime = _holding("libamdhip64.so*", lib_dirs, "the HIP runtime", _INSTALL)
    parts = [*sorted(bitcode.glob("*.bc")), tools / "lld", tools / "clang-offload-bundler"]
    identity = fingerprint(clang.program.identity, identify(store, *map(str, parts)))
    clang = replace(clang, program=Program(clang.program.path, identity))
    return Rocm(root, _version(root), clang, bitcode, runtime, reason)


def find_rocm(machine: Machine, wanted: str | None = None) -> Rocm:
    """`wanted` is the HIP release of torch, whose major version the toolkit must have."""
    found = candidates(machine)
    if not found:
        looked = f"{', '.join(HOME_VARIABLES)}, AMD's wheels, PATH, conda, /opt/rocm and /usr"
        raise ToolchainError(f"ROCm was not found; looked at {looked}", _INSTALL)
    chosen = found[0]
    described = f"{chosen.root} ({chosen.reason})"
    if not (chosen.root / _HEADER).exists():
        raise ToolchainError(f"{described} is not ROCm: it has no {_HEADER}", _INSTALL)
    if wanted:
        major = int(wanted.partition(".")[0])  # as in 6.4.43482-0f2d60242, which PEP 440 refuses
        allowed = [chosen] if chosen.is_named else found
        fitting = [each for each in allowed if _version(each.root)[0] == major]
        if not fitting:
            raise ToolchainError(
                f"torch was built with HIP {wanted}, but {described} "
                f"has HIP {'.'.join(map(str, _version(chosen.root)))}",
                f"set ROCM_PATH to a ROCm {major}, or install the torch for this ROCm",
            )
        chosen = fitting[0]
    return _probe(machine.environment.cwd / chosen.root, chosen.reason, machine)


def installed_gpus() -> list[str]:
    """The target of each kind of AMD GPU, as `gfx942`."""
    found = []
    for path in sorted(_TOPOLOGY.glob("*/properties")):
        try:
            match = re.search(r"(?m)^gfx_target_version ([0-9]+)", path.read_text())
        except OSError:
            continue  # a container may list devices that it is not allowed to use
        if match and (number := int(match[1])):
            found.append(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    return list(dict.fromkeys(found))


def visible_gpus(environment: Environment) -> list[str]:
    """The targets to build for. A selection of some GPUs counts as all, as their order is HIP's."""
    variables = ("HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES")
    selections = [each for each in map(environment.lookup, variables) if each is not None]
    if any(selection.strip() in ("", "-1") for selection in selections):
        return []
    # With this the runtime treats every GPU as another, and loads only that one's code.
    override = re.fullmatch(r"(\d+)\.(\d+)\.(\d+)", environment.get("HSA_OVERRIDE_GFX_VERSION"))
    found = installed_gpus()
    if found and override:
        return [f"gfx{override[1]}{int(override[2]):x}{int(override[3]):x}"]
    return found
