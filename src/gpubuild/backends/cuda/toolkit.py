"""CUDA toolkits: a system install, a wrapper script, conda, Debian, wheels, or one we fetched."""

from __future__ import annotations

import glob
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.version import Version

from gpubuild.backends.cuda.dryrun import NvccRefused, dry_run
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError, ToolchainError, UsageError
from gpubuild.flags.shell import split_words
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import (
    HostCompiler,
    default_cxx,
    locate_compiler,
    without_launcher,
)
from gpubuild.machine.fetched import Part, fetched
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch

_NVCC_VARIABLES = ("CUDACXX", "PYTORCH_NVCC")
_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDAHOME")
TOOLKIT_VARIABLES = (*_NVCC_VARIABLES, *_HOME_VARIABLES)
_USUAL_HOMES = ("/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr/lib/cuda")
_TOOLS = ("cicc", "ptxas")
_HOST_CONFIG = "crt/host_config.h"
FIRST_WITH_WHEELS = Version("13.0")  # before it, NVIDIA's wheels held no nvcc
_FIRST_ON_CONDA_FORGE = Version("12.0")
_PINNED_WHEELS = ("nvidia-nvvm", "nvidia-cuda-crt")


class NoToolkit(ToolchainError):
    """No toolkit fits and the user has named none, so a build would take one that is fetched."""


@dataclass(frozen=True)
class Candidate:
    """A place where an nvcc is, or where the user says that one is."""

    nvcc: str
    reason: str
    variable: str | None = None  # the variable that names it


@dataclass(frozen=True)
class CudaToolkit:
    """One installation of nvcc, with its parts where nvcc itself says that they are."""

    nvcc: str
    root: Path
    version: tuple[int, int]
    include_dirs: tuple[str, ...]
    library_dirs: tuple[str, ...]  # stub folders last
    found_by: str
    tool_path: str  # where nvcc looks for cicc and ptxas
    environment: Environment = field(compare=False, repr=False)
    passed_over: tuple[str, ...] = ()  # what was wrong with each candidate before it

    def __str__(self) -> str:
        return f"{self.title} at {self.root}"

    @property
    def title(self) -> str:
        return f"CUDA {self.release}"

    @property
    def path(self) -> str:
        return self.nvcc

    @property
    def reason(self) -> str:
        if not self.passed_over:
            return self.found_by
        return f"{self.found_by}; passed over: {'; '.join(self.passed_over)}"

    @property
    def release(self) -> str:
        return f"{self.version[0]}.{self.version[1]}"

    @property
    def is_fetched(self) -> bool:
        folders = (each.folder.resolve() for each in fetched(self.environment, "cuda"))
        return any(map(self.root.is_relative_to, folders))

    @cached_property
    def capabilities(self) -> tuple[int, ...]:
        """The compute capabilities that it can build for, in ascending order."""
        listed = ask([self.nvcc, "--list-gpu-arch"], self.environment).stdout
        numbers = {int(number) for number in re.findall(r"compute_([0-9]+)", listed)}
        if not numbers:
            raise ToolchainError(f"{self} lists no GPU architecture", "use CUDA 11.1 or later")
        return tuple(sorted(numbers))

    def find_header(self, name: str) -> Path | None:
        paths = (Path(folder, name) for folder in self.include_dirs)
        return next((path for path in paths if path.exists()), None)

    def newest_host(self, family: str) -> int | None:
        """The newest major version of gcc or clang that this toolkit accepts."""
        header = self.find_header(_HOST_CONFIG)
        text = header.read_text(errors="replace") if header else ""
        macro = "__GNUC__" if family == "gcc" else "__clang_major__"
        # As in: #if __GNUC__ > 14 (newline) #error -- unsupported GNU version!
        refusal = r"#error -- unsupported (?:GNU|clang) version"
        limit = re.search(rf"#if \(?{macro} (>=?) ([0-9]+)[^\n]*\s+{refusal}", text)
        if limit is None:
            return None
        return int(limit[2]) - 1 if limit[1] == ">=" else int(limit[2])

    def accepts(self, compiler: HostCompiler) -> bool:
        newest = self.newest_host(compiler.family)
        return newest is None or compiler.version[0] <= newest

    def fits(self, torch_cuda: str | None) -> bool:
        """Whether its code can share a process with a torch that was built with that release."""
        return not torch_cuda or self.version[0] == Version(torch_cuda).major

    def fault(self, torch_cuda: str | None) -> str | None:
        """Why a build cannot use it, as the rest of a sentence that starts with its name."""
        if not self.fits(torch_cuda):
            return f"does not match torch's CUDA {torch_cuda}"
        defects = self.defects()
        return f"cannot compile: {', and '.join(defects)}" if defects else None

    def defects(self) -> list[str]:
        """Parts that are missing or of another release. Wheels and conda install each apart."""
        missing = [tool for tool in _TOOLS if not self.environment.which(tool, self.tool_path)]
        missing += [] if self.find_header(_HOST_CONFIG) else [_HOST_CONFIG]
        found = [f"it lacks {', '.join(missing)}"] if missing else []
        for wheel in _PINNED_WHEELS if self.root.parent.name == "nvidia" else ():
            records = self.root.parent.parent.glob(f"{wheel.replace('-', '_')}-*.dist-info")
            versions = [Version(each.stem.partition("-")[2]) for each in records]
            releases = [f"{version.major}.{version.minor}" for version in versions]
            if releases and self.release not in releases:
                found.append(f"its {wheel} is from CUDA {releases[0]}")
        return found


def compiler_wheels(release: str) -> str:
    return f"cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,culibos]=={release}.*"


def fetchable(cuda: str | None) -> Part | None:
    """What to fetch for that CUDA release, or for any. None if gpubuild cannot fetch it."""
    release = Version(cuda) if cuda else FIRST_WITH_WHEELS
    if sys.platform != "linux" or release < _FIRST_ON_CONDA_FORGE:
        return None
    return Part("cuda", (release.major, release.minor))


def fetch_hint(cuda: str | None) -> str:
    """The commands that get a compiler of that CUDA release, for a machine that has none."""
    if part := fetchable(cuda):
        return f"gpubuild toolkit install {part.release}, or {install_hint(cuda)}"
    return install_hint(cuda)


def install_hint(cuda: str | None) -> str:
    """The command that installs that CUDA release's compiler in the environment, or repairs it."""
    release = cuda or str(FIRST_WITH_WHEELS)
    if Version(release) >= FIRST_WITH_WHEELS:
        return f"pip install '{compiler_wheels(release)}'"
    return f"conda install -c conda-forge cuda-nvcc cuda-cudart-dev cuda-version={release}"


def _nvcc_in(home: str) -> str:
    """The nvcc of a CUDA_HOME, which people also set to the `bin` folder or to nvcc itself."""
    usual = os.path.join(home, "bin/nvcc")
    return next(filter(os.path.isfile, (usual, os.path.join(home, "nvcc"), home)), usual)


def _named_candidates(environment: Environment) -> Iterator[Candidate]:
    for variable in _NVCC_VARIABLES:
        if command := without_launcher(environment.command(variable)):
            yield Candidate(
                environment.which(command[0]) or command[0], f"from {variable}", variable
            )
    for variable in _HOME_VARIABLES:
        homes = [home.strip(" \"'") for home in environment.folders(variable)]
        paths = [_nvcc_in(os.path.expanduser(home)) for home in homes if home]
        for path in [path for path in paths if os.path.isfile(path)] or paths[:1]:
            yield Candidate(path, f"from {variable}", variable)


def _fetched_folders(machine: Machine) -> list[str]:
    """The `bin` of each fetched toolkit: torch's own release, and then the newest first."""
    toolkits = fetched(machine.environment, "cuda")
    if len(toolkits) > 1 and (torch := machine.torch):
        toolkits.sort(key=lambda each: each.part.release != torch.cuda)
    return [str(each.program.parent) for each in toolkits]


def candidates(machine: Machine) -> list[Candidate]:
    """Every nvcc in order of preference. Only one that a variable names may be missing."""
    environment, python = machine.environment, machine.python
    places = [(folder, "on PATH") for folder in environment.exec_path if folder]
    if conda := environment.get("CONDA_PREFIX"):
        places.append((f"{conda}/bin", "in the conda environment"))
    places.append((os.path.dirname(python.executable), "beside Python"))
    for entry in python.search_path:
        wheels = glob.glob(f"{glob.escape(entry)}/nvidia/cu[0-9]*/bin")
        places += [(folder, "from NVIDIA's wheels") for folder in sorted(wheels, reverse=True)]
    for pattern in _USUAL_HOMES:
        homes = sorted(glob.glob(pattern), reverse=True)
        places += [(f"{home}/bin", "in a usual place") for home in homes]
    places += [(folder, "fetched by gpubuild") for folder in _fetched_folders(machine)]
    found: dict[str, Candidate] = {}
    for candidate in _named_candidates(environment):
        found.setdefault(os.path.realpath(candidate.nvcc), candidate)
    for folder, reason in places:
        if nvcc := environment.which("nvcc", folder):
            found.setdefault(os.path.realpath(nvcc), Candidate(nvcc, reason))
    return list(found.values())


def probe_toolkit(
    candidate: Candidate, host_compiler: str, environment: Environment
) -> CudaToolkit:
    """Ask nvcc where its parts are: its own path may be a link or a wrapper script."""
    nvcc = os.path.realpath(candidate.nvcc)
    if os.path.basename(nvcc) != "nvcc":
        nvcc = environment.absolute(candidate.nvcc)  # ccache and its kin go by the link's name
    try:
        listing = dry_run(nvcc, host_compiler, ["-c"], environment)
    except NvccRefused as refusal:
        raise ToolchainError(f"{nvcc} does not work: {refusal}") from None
    text = " ".join(listing.commands)
    # The commands hold -D__CUDACC_VER_MAJOR__=13 -D__CUDACC_VER_MINOR__=0.
    version = re.search(r"VER_MAJOR__=([0-9]+).*?VER_MINOR__=([0-9]+)", text)
    if not version or "_HERE_" not in listing.variables:
        raise ToolchainError(f"{nvcc} does not answer as nvcc does")
    here = Path(listing.variables["_HERE_"]).resolve()
    proper = (here / "nvcc").resolve()
    if proper.parent != here and proper.name == "nvcc" and str(proper) != nvcc:
        # A wrapper ran a link, and from there nvcc cannot find its own parts.
        return probe_toolkit(replace(candidate, nvcc=str(proper)), host_compiler, environment)
    root = here.parent

    def folders(*variables: str) -> list[str]:
        words = split_words(" ".join(listing.variables.get(name, "") for name in variables))
        return [os.path.normpath(re.sub(r"^-[IL]", "", word)) for word in words if "/" in word]

    # Debian keeps the headers with the system's, and the wheels have no lib64.
    includes = [*folders("INCLUDES", "SYSTEM_INCLUDES")] or ["/usr/include"]
    libraries = [*folders("LIBRARIES"), str(root / "lib64"), str(root / "lib")]
    existing = dict.fromkeys(os.path.realpath(each) for each in libraries if os.path.isdir(each))
    tools = [listing.variables.get(name, environment.get(name)) for name in ("CICC_PATH", "PATH")]
    return CudaToolkit(
        nvcc,
        root,
        (int(version[1]), int(version[2])),
        tuple(includes),
        tuple(sorted(existing, key=lambda folder: folder.endswith("stubs"))),
        candidate.reason,
        os.pathsep.join([*filter(None, tools), str(here)]),
        environment,
    )


def _fitting_toolkit(
    candidate: Candidate, wanted: str | None, host_compiler: str, environment: Environment
) -> CudaToolkit:
    """The candidate's toolkit, if it is whole and of the major version of the `wanted` release."""
    if not os.path.isfile(candidate.nvcc):
        raise ToolchainError(
            f"there is no {candidate.nvcc} ({candidate.reason})",
            f"correct or unset that variable; to get a toolkit: {fetch_hint(wanted)}",
        )
    toolkit = probe_toolkit(candidate, host_compiler, environment)
    if fault := toolkit.fault(wanted):
        cause = f"{toolkit} ({toolkit.reason}) {fault}"
        if not toolkit.fits(wanted):
            fix = f"unset that variable, and if no other toolkit fits: {fetch_hint(wanted)}"
            raise UsageError(cause, fix)
        raise ToolchainError(cause, install_hint(wanted or toolkit.release))
    return toolkit


def _default_compiler(environment: Environment) -> str:
    path, _ = locate_compiler(default_cxx(environment), environment)
    return path


def default_toolkit(environment: Environment, python: str | None = None) -> CudaToolkit | None:
    """What a build for that Python would choose, if anything. The build says what is wrong."""
    with Machine.temporary(environment, python) as machine:
        try:
            return choose_toolkit(machine, machine.torch, _default_compiler(environment))
        except GpubuildError:
            return None


def unfit_home(machine: Machine) -> str | None:
    """Where the first nvcc's toolkit is, however unfit for a build. torch's builder takes that."""
    environment = machine.environment
    for candidate in candidates(machine):
        try:
            return str(probe_toolkit(candidate, _default_compiler(environment), environment).root)
        except GpubuildError:
            return os.path.dirname(os.path.dirname(candidate.nvcc)) or candidate.nvcc
    return None


def choose_toolkit(machine: Machine, torch: Torch | None, host_compiler: str) -> CudaToolkit:
    """The first toolkit of torch's major version. One that the user named is never passed over."""
    wanted = torch.cuda if torch else None
    passed_over: list[str] = []
    found = candidates(machine)
    for index, candidate in enumerate(found):
        try:
            toolkit = _fitting_toolkit(candidate, wanted, host_compiler, machine.environment)
        except GpubuildError as error:
            # A variable may list several homes, and then one of them has to do.
            still_to_try = [each.variable for each in found[index + 1 :]]
            if candidate.variable and candidate.variable not in still_to_try:
                raise
            passed_over.append(error.cause)
            continue
        return replace(toolkit, passed_over=tuple(passed_over))
    looked = ", ".join([*TOOLKIT_VARIABLES, "PATH", "CONDA_PREFIX"])
    where = f"looked in {looked}, NVIDIA's wheels, {', '.join(_USUAL_HOMES)}"
    cause = f"no usable CUDA toolkit was found ({'; '.join([where, *passed_over])})"
    raise NoToolkit(cause, fetch_hint(wanted))
