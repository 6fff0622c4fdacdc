"""Apple's tools: the Metal shader compiler, and an OpenMP runtime, which Xcode lacks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from gpubuild.engine import Program
from gpubuild.engine.step import fingerprint
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import HostCompiler

SDK = ("-sdk", "macosx")
_OPENMP_HOMES = ("/opt/homebrew/opt/libomp", "/usr/local/opt/libomp")
_INSTALL_METAL = (
    "install Xcode (the command line tools alone lack it), then run "
    "`sudo xcode-select --switch /Applications/Xcode.app` and "
    "`xcodebuild -downloadComponent MetalToolchain`"
)


def targets_apple(compiler: HostCompiler) -> bool:
    return "-apple-" in compiler.target


@dataclass(frozen=True)
class MetalToolkit:
    """Apple's shader compiler, which is started through xcrun."""

    xcrun: Program  # it has the identity of the shader compiler behind it
    title: str  # the first line of that compiler's version
    reason: str = "from xcrun"

    def __str__(self) -> str:
        return self.title

    @property
    def path(self) -> str:
        return self.xcrun.path


def find_metal(environment: Environment) -> MetalToolkit:
    xcrun = environment.which("xcrun")
    if xcrun is None:
        raise ToolchainError(
            "xcrun was not found, and .metal sources can be compiled only on macOS", _INSTALL_METAL
        )
    # Since Xcode 26 `xcrun --find metal` finds a stub, so only running it tells.
    answer = ask([xcrun, *SDK, "metal", "--version"], environment)
    if answer.returncode:
        raise ToolchainError(
            f"the Metal shader compiler is not installed: {answer.stderr.strip()}", _INSTALL_METAL
        )
    sdk = ask([xcrun, *SDK, "--show-sdk-version"], environment).stdout
    program = Program(xcrun, fingerprint(answer.stdout, sdk))
    return MetalToolkit(program, answer.stdout.partition("\n")[0])


def find_openmp(environment: Environment, first: Iterable[Path] = ()) -> tuple[Path, Path]:
    """The folders of omp.h and of libomp.dylib. The prefixes in `first` are preferred."""
    named = [environment.get(name) for name in ("OpenMP_ROOT", "CONDA_PREFIX")]
    homes = [*first, *map(Path, filter(None, [*named, *_OPENMP_HOMES]))]
    headers = [home / "include" for home in homes if (home / "include/omp.h").exists()]
    libraries = [home / "lib" for home in homes if (home / "lib/libomp.dylib").exists()]
    if not (headers and libraries):
        raise ToolchainError(
            "OpenMP was asked for, but Apple's clang comes without libomp and none was found",
            "brew install libomp, or conda install -c conda-forge llvm-openmp,"
            " or set OpenMP_ROOT to its prefix",
        )
    return headers[0], libraries[0]
