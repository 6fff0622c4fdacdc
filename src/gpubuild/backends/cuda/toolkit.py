"""CUDA toolkits: a system install, a wrapper script, conda, Debian or NVIDIA's wheels."""

from __future__ import annotations

import glob
import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gpubuild.backends.cuda.dryrun import NvccRefused, dry_run
from gpubuild.errors import GpubuildError, ToolchainError, UsageError
from gpubuild.flags.shell import split_words
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import (
    HostCompiler,
    command_from,
    default_cxx,
    locate_compiler,
    without_launcher,
)
from gpubuild.machine.python import Python, find_python
from gpubuild.machine.torch import Torch, find_torch

_NVCC_VARIABLES = ("CUDACXX", "PYTORCH_NVCC")
_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH", "CUDAHOME")
_USUAL_HOMES = ("/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr/lib/cuda")
_TOOLS = ("cicc", "ptxas")
_HOST_CONFIG = "crt/host_config.h"
_PINNED_WHEELS = ("nvidia-nvvm", "nvidia-cuda-crt")


@dataclass(frozen=True)
class Candidate:
    nvcc: str
    reason: str
    explicit: bool = False


@dataclass(frozen=True)
class Toolkit:
    nvcc: str
    root: Path
    version: tuple[int, int]
    include_dirs: tuple[str, ...]
    library_dirs: tuple[str, ...]  # stub folders last
    reason: str
    tool_path: str = ""  # where nvcc looks for cicc and ptxas

    def __str__(self) -> str:
        return f"CUDA {self.release} at {self.root}"

    @property
    def release(self) -> str:
        return f"{self.version[0]}.{self.version[1]}"

    @cached_property
    def capabilities(self) -> tuple[int, ...]:
        listed = ask([self.nvcc, "--list-gpu-arch"]).stdout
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
        refusal = r"#error -- unsupported (?:GNU|clang) version"
        limit = re.search(rf"#if \(?{macro} (>=?) ([0-9]+)[^\n]*\s+{refusal}", text)
        return int(limit[2]) - (limit[1] == ">=") if limit else None

    def accepts(self, compiler: HostCompiler) -> bool:
        newest = self.newest_host(compiler.family)
        return newest is None or compiler.version[0] <= newest

    def defects(self) -> list[str]:
        """Parts that are missing or of another release. Wheels and conda install each apart."""
        missing = [tool for tool in _TOOLS if not shutil.which(tool, path=self.tool_path)]
        missing += [] if self.find_header(_HOST_CONFIG) else [_HOST_CONFIG]
        found = [f"it lacks {', '.join(missing)}"] if missing else []
        for wheel in _PINNED_WHEELS if self.root.parent.name == "nvidia" else ():
            records = self.root.parent.parent.glob(f"{wheel.replace('-', '_')}-*.dist-info")
            releases = [".".join(each.name.split("-")[1].split(".")[:2]) for each in records]
            if releases and self.release not in releases:
                found.append(f"its {wheel} is from CUDA {releases[0]}")
        return found


def install_hint(cuda: str | None) -> str:
    release = cuda or "13.0"
    if int(release.split(".")[0]) >= 13:
        return f"pip install 'cuda-toolkit[nvcc,cudart,cccl,crt,nvvm,culibos]=={release}.*'"
    return f"conda install -c conda-forge cuda-nvcc cuda-cudart-dev cuda-version={release}"


def _nvcc_in(home: str) -> str:
    """People also set CUDA_HOME to the `bin` folder, or to nvcc itself."""
    usual = os.path.join(home, "bin/nvcc")
    return next(filter(os.path.isfile, (usual, os.path.join(home, "nvcc"), home)), usual)


def _explicit_candidates() -> Iterator[Candidate]:
    for variable in _NVCC_VARIABLES:
        if command := without_launcher(command_from(variable)):
            yield Candidate(shutil.which(command[0]) or command[0], f"from {variable}", True)
    for variable in _HOME_VARIABLES:
        homes = [home.strip(" \"'") for home in os.environ.get(variable, "").split(os.pathsep)]
        paths = [_nvcc_in(os.path.expanduser(home)) for home in homes if home]
        for path in [path for path in paths if os.path.isfile(path)] or paths[:1]:
            yield Candidate(path, f"from {variable}", True)


def candidates(python: Python) -> list[Candidate]:
    """Every nvcc in order of preference. Only an explicit one may be missing."""
    places = [(folder, "on PATH") for folder in os.get_exec_path() if folder]
    if conda := os.environ.get("CONDA_PREFIX"):
        places.append((f"{conda}/bin", "in the conda environment"))
    places.append((os.path.dirname(python.executable), "beside Python"))
    for entry in python.search_path:
        wheels = glob.glob(f"{glob.escape(entry)}/nvidia/cu[0-9]*/bin")
        places += [(folder, "from NVIDIA's wheels") for folder in sorted(wheels, reverse=True)]
    for pattern in _USUAL_HOMES:
        homes = sorted(glob.glob(pattern), reverse=True)
        places += [(f"{home}/bin", "in a usual place") for home in homes]
    found: dict[str, Candidate] = {}
    for candidate in _explicit_candidates():
        found.setdefault(os.path.realpath(candidate.nvcc), candidate)
    for folder, reason in places:
        if nvcc := shutil.which("nvcc", path=folder):
            found.setdefault(os.path.realpath(nvcc), Candidate(nvcc, reason))
    return list(found.values())


def probe_toolkit(candidate: Candidate, host_compiler: str) -> Toolkit:
    """Ask nvcc where its parts are: its own path may be a link or a wrapper script."""
    nvcc = os.path.realpath(candidate.nvcc)
    if os.path.basename(nvcc) != "nvcc":
        nvcc = os.path.abspath(candidate.nvcc)  # ccache and its kin go by the link's name
    try:
        listing = dry_run(nvcc, host_compiler, ["-c"])
    except NvccRefused as refusal:
        raise ToolchainError(f"{nvcc} does not work: {refusal}") from None
    text = " ".join(listing.commands)
    version = re.search(r"VER_MAJOR__=([0-9]+).*?VER_MINOR__=([0-9]+)", text)
    if not version or "_HERE_" not in listing.variables:
        raise ToolchainError(f"{nvcc} does not answer as nvcc does")
    here = Path(listing.variables["_HERE_"]).resolve()
    proper = (here / "nvcc").resolve()
    if proper.parent != here and proper.name == "nvcc" and str(proper) != nvcc:
        # A wrapper ran a link, and from there nvcc cannot find its own parts.
        return probe_toolkit(replace(candidate, nvcc=str(proper)), host_compiler)
    root = here.parent

    def folders(*variables: str) -> list[str]:
        words = split_words(" ".join(listing.variables.get(name, "") for name in variables))
        return [os.path.normpath(re.sub(r"^-[IL]", "", word)) for word in words if "/" in word]

    # Debian keeps the headers with the system's, and the wheels have no lib64.
    includes = [*folders("INCLUDES", "SYSTEM_INCLUDES")] or ["/usr/include"]
    libraries = [*folders("LIBRARIES"), str(root / "lib64"), str(root / "lib")]
    existing = dict.fromkeys(os.path.realpath(each) for each in libraries if os.path.isdir(each))
    tools = [listing.variables.get(name, os.getenv(name, "")) for name in ("CICC_PATH", "PATH")]
    return Toolkit(
        nvcc,
        root,
        (int(version[1]), int(version[2])),
        tuple(includes),
        tuple(sorted(existing, key=lambda folder: folder.endswith("stubs"))),
        candidate.reason,
        os.pathsep.join([*filter(None, tools), str(here)]),
    )


def fitting_toolkit(candidate: Candidate, wanted: str | None, host_compiler: str) -> Toolkit:
    """The candidate's toolkit, if it is whole and of the major version of the `wanted` release."""
    if not os.path.isfile(candidate.nvcc):
        raise ToolchainError(
            f"there is no {candidate.nvcc} ({candidate.reason})",
            f"correct or unset that variable; to get a toolkit: {install_hint(wanted)}",
        )
    toolkit = probe_toolkit(candidate, host_compiler)
    if wanted and toolkit.version[0] != int(wanted.split(".")[0]):
        raise UsageError(
            f"{toolkit} ({toolkit.reason}) does not match torch's CUDA {wanted}",
            f"unset that variable, or: {install_hint(wanted)}",
        )
    if defects := toolkit.defects():
        raise ToolchainError(
            f"{toolkit} ({toolkit.reason}) cannot compile: {', and '.join(defects)}",
            install_hint(wanted or toolkit.release),
        )
    return toolkit


def default_toolkit(executable: str | None = None) -> Toolkit | None:
    """What a build for that Python would choose, if anything. The build says what is wrong."""
    try:
        python, (compiler, _) = find_python(executable), locate_compiler(default_cxx())
        return choose_toolkit(python, find_torch(python), compiler)
    except GpubuildError:
        return None


def unfit_home(python: Python) -> str | None:
    """Where the first nvcc's toolkit is, however unfit for a build. torch's builder takes that."""
    for candidate in candidates(python):
        try:
            return str(probe_toolkit(candidate, locate_compiler(default_cxx())[0]).root)
        except GpubuildError:
            return os.path.dirname(os.path.dirname(candidate.nvcc)) or candidate.nvcc
    return None


def choose_toolkit(python: Python, torch: Torch | None, host_compiler: str) -> Toolkit:
    """The first toolkit of torch's major version. One that the user named is never passed over."""
    wanted = torch.cuda if torch else None
    passed_over: list[str] = []
    found = candidates(python)
    for index, candidate in enumerate(found):
        try:
            toolkit = fitting_toolkit(candidate, wanted, host_compiler)
        except GpubuildError as error:
            # A variable may list several homes.
            if candidate.explicit and all(c.reason != candidate.reason for c in found[index + 1 :]):
                raise
            passed_over.append(error.cause)
            continue
        if passed_over:
            reason = f"{toolkit.reason}; passed over: {'; '.join(passed_over)}"
            return replace(toolkit, reason=reason)
        return toolkit
    looked = ", ".join([*_NVCC_VARIABLES, *_HOME_VARIABLES, "PATH", "CONDA_PREFIX"])
    where = f"looked in {looked}, NVIDIA's wheels, {', '.join(_USUAL_HOMES)}"
    cause = f"no usable CUDA toolkit was found ({'; '.join([where, *passed_over])})"
    raise ToolchainError(cause, install_hint(wanted))
