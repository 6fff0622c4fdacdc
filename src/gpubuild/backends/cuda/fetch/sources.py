"""Downloads a compiler: CUDA 13 and later from NVIDIA's wheels, and all else from conda-forge.

pip or uv does the one and py-rattler the other. Each draws its own progress bar.
"""

from __future__ import annotations

import json
import platform
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubuild.backends.cuda.fetch.conda_layout import adapt_cuda, adapt_gcc
from gpubuild.backends.cuda.toolkit import FIRST_WITH_WHEELS, compiler_wheels
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.machine.fetched import Part

Announce = Callable[[str], None]

# Not a dependency of ours: it unpacks to 90 MB, and every isolated build would install it.
# Its interface changes between minor releases.
_RATTLER = "py-rattler==0.30.*"
_CHANNEL_VARIABLE = "CONDA_CHANNEL_ALIAS"
_CONDA_CUDA = ("cuda-nvcc-impl", "cuda-nvcc-tools", "cuda-cudart-dev")
# The glibc of torch's own wheels. CUDA rejects the headers of much newer ones.
_NEWEST_SYSROOT = "2.28"
_STDERR = 2


@dataclass(frozen=True)
class Downloader:
    """`installer` starts a pip or uv command that installs for the interpreter `python`."""

    environment: Environment
    python: str
    installer: Sequence[str]
    announce: Announce

    def download(self, part: Part, staged: Path, final: Path) -> tuple[Path, str]:
        """Unpack `part` into `staged`, to be run from `final`. Give its program and its source.

        The folder that holds `staged` is free for temporary files.
        """
        if part.kind == "gcc":
            subdir = f"linux-{platform.machine().replace('x86_64', '64')}"
            specs = [f"gxx_impl_{subdir}={part.release}", f"sysroot_{subdir}<={_NEWEST_SYSROOT}"]
            self._from_conda(part, specs, staged, final)
            return adapt_gcc(staged, final), "conda-forge"
        if part.version < FIRST_WITH_WHEELS.release:
            self._from_conda(part, [*_CONDA_CUDA, f"cuda-version={part.release}"], staged, final)
            return adapt_cuda(staged), "conda-forge"
        self.announce(f"fetching {part} from NVIDIA's wheels: about 100 MB")
        self._from_index(part, [compiler_wheels(part.release)], staged)
        return staged / f"nvidia/cu{part.version[0]}/bin/nvcc", "NVIDIA's wheels"

    def _from_index(self, part: Part, arguments: list[str], folder: Path) -> None:
        # With no network, the installers' own settings would have them try for minutes. The
        # user's variables and options still win.
        variables = {"PIP_RETRIES": "1", "UV_HTTP_RETRIES": "1"}
        child = variables | self.environment.for_child() | {"TMPDIR": str(folder.parent)}
        argv = [*self.installer, "--only-binary", ":all:", "--target", str(folder), *arguments]
        done = subprocess.run(argv, cwd=self.environment.cwd, env=child, stdout=_STDERR)
        if done.returncode:
            raise ToolchainError(
                f"{part} could not be fetched: the package index cannot be reached, or has no"
                f" {arguments[-1]} for this machine",
                "check the network, and the index and the proxy that pip or uv is set to use",
            )

    def _from_conda(self, part: Part, specs: list[str], staged: Path, final: Path) -> None:
        self.announce(f"fetching py-rattler (about 30 MB), to get {part} from conda-forge")
        scratch = staged.parent
        self._from_index(part, ["--quiet", _RATTLER], scratch / "rattler")
        server = self.environment.get(_CHANNEL_VARIABLE) or "https://conda.anaconda.org"
        job = {
            "channel": f"{server.rstrip('/')}/conda-forge",
            "specs": specs,
            "staged": str(staged),
            "final": str(final),
            "cache": str(scratch / "cache"),
        }
        script = Path(__file__).with_name("_conda_tool.py")
        argv = [self.python, "-I", str(script), str(scratch / "rattler")]
        failure = "py-rattler stopped"
        with subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self.environment.for_child()
        ) as process:
            assert process.stdin and process.stdout
            try:
                # Not an argument, since the channel's URL may hold a token.
                process.stdin.write(json.dumps(job).encode() + b"\n")
                process.stdin.flush()
                for message in map(json.loads, process.stdout):
                    if "error" in message:
                        failure = message["error"]
                    else:
                        size = f"{message['packages']} packages, {message['bytes'] / 1e6:.0f} MB"
                        self.announce(f"fetching {part} from conda-forge: {size}")
                        process.stdin.close()
            except KeyboardInterrupt:
                process.kill()
                raise
        if process.returncode:
            raise ToolchainError(
                f"{part} could not be fetched from conda-forge: {failure}",
                f"check the version and the network, or set {_CHANNEL_VARIABLE} to a mirror",
            )
