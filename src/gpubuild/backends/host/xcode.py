"""Apple's tools: the Metal shader compiler, and an OpenMP runtime, which Xcode lacks."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from gpubuild.engine import Program
from gpubuild.engine.step import fingerprint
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


def find_xcrun() -> str | None:
    return shutil.which("xcrun")


def find_metal() -> tuple[Program, str]:
    """xcrun, with the identity of the shader compiler behind it, and that compiler's version."""
    xcrun = find_xcrun()
    if xcrun is None:
        raise ToolchainError(
            "xcrun was not found, and .metal sources can be compiled only on macOS", _INSTALL_METAL
        )
    # Since Xcode 26 `xcrun --find metal` finds a stub, so only running it tells.
    answer = ask([xcrun, *SDK, "metal", "--version"])
    if answer.returncode:
        raise ToolchainError(
            f"the Metal shader compiler is not installed: {answer.stderr.strip()}", _INSTALL_METAL
        )
    sdk = ask([xcrun, *SDK, "--show-sdk-version"]).stdout
    return Program(xcrun, fingerprint(answer.stdout, sdk)), answer.stdout.partition("\n")[0]


def find_openmp(first: Iterable[Path] = ()) -> tuple[Path, Path]:
    """The folders of omp.h and of libomp.dylib. The prefixes in `first` are preferred."""
    named = [os.environ.get(name) for name in ("OpenMP_ROOT", "CONDA_PREFIX")]
    homes = [*first, *map(Path, filter(None, [*named, *_OPENMP_HOMES]))]
    headers = [home / "include" for home in homes if (home / "include/omp.h").exists()]
    libraries = [home / "lib" for home in homes if (home / "lib/libomp.dylib").exists()]
    if not (headers and libraries):
        raise ToolchainError(
            "OpenMP was asked for, but Apple's clang comes without libomp and none was found",
            "brew install libomp, or conda install llvm-openmp, or set OpenMP_ROOT to its prefix",
        )
    return headers[0], libraries[0]
