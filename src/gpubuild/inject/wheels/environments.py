"""The environment of one combination, which uv makes and which is kept for the next run.

It serves both the build and the trial of the wheel. Before each, uv makes it hold exactly what that
needs, so a wheel is imported beside its declared dependencies and nothing else.
"""

from __future__ import annotations

import contextlib
import os
import shutil
from collections.abc import Iterator, Sequence
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from gpubuild.backends.cuda.fetch.store import acquire
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.inject.fetching import announce
from gpubuild.machine.fetched import toolkit_dir
from gpubuild.machine.python import find_python
from gpubuild.machine.torch import Torch, find_torch
from gpubuild.pyproject.publishing.matrix import CPU, Combination, index_folder
from gpubuild.pyproject.publishing.tools import run_tool

# Each would lead a cell to the packages of the environment from which gpubuild was started.
_OF_THE_CALLER = ("PYTHONPATH", "PYTHONHOME", "GPUBUILD_PYTHON", "UV_PYTHON", "UV_SYSTEM_PYTHON")


class KeptEnvironment:
    """Making one provides the combination's Python and torch. The caller holds its lock."""

    def __init__(
        self, combination: Combination, folder: Path, uv: str, caller: Environment, torch_index: str
    ) -> None:
        self.combination, self.folder, self._uv = combination, folder, uv
        self._venv = folder / "venv"
        self._executable = str(self._venv / "bin/python")
        self._caller = caller.with_variables(dict.fromkeys(_OF_THE_CALLER))
        path = os.pathsep.join([str(self._venv / "bin"), *caller.exec_path])
        self.activated = self._caller.with_variables({"PATH": path, "VIRTUAL_ENV": str(self._venv)})
        self._provide_python()
        self.python = find_python(self._caller, self._executable)
        self.torch = self._provide_torch(torch_index) if combination.torch else None

    @property
    def installer(self) -> list[str]:
        return [self._uv, "pip", "install", "--python", self._executable]

    def _provide_python(self) -> None:
        if os.path.exists(self._executable):  # it is a link, which an uninstalled Python breaks
            return
        release = self.combination.python
        request = ["--no-project", "--clear", "--python", f"cpython@{release}"]
        run_tool(
            [self._uv, "venv", "--quiet", *request, self._venv],
            self._caller,
            f"uv found no Python {release}, and could not download it",
            "put that Python on PATH, or check the network",
        )

    def _torch_version(self) -> str | None:
        """As the installer knows it. torch's own files add a local version that PyPI's lacks."""
        found = metadata.distributions(name="torch", path=[self.python.site_packages])
        return next((each.version for each in found), None)

    def _provide_torch(self, index: str) -> Torch:
        release, cuda = self.combination.torch, self.combination.cuda
        wanted = SpecifierSet(f"=={release}.*")
        if not wanted.contains(self._torch_version() or "0", prereleases=True):
            announce(f"installing torch {release} into {self._venv}")
            source = [f"--default-index={index.rstrip('/')}/{index_folder(cuda)}"] if cuda else []
            run_tool(
                [*self.installer, "--quiet", *source, f"torch{wanted}"],
                self._caller,
                f"uv could not install torch for {self.combination.name}",
                "check the network; if there is no such torch, leave this combination out",
            )
            # This writes torch's bytecode, which a build may not, and would make in each hook.
            importing = [self._executable, "-I", "-c", "import torch"]
            run_tool(importing, self._caller, f"torch {release} cannot be imported")
        torch = find_torch(self.python)
        if torch is None or torch.hip or torch.xpu or cuda not in (None, torch.cuda or CPU):
            found = f"torch {torch.version} (CUDA {torch.cuda})" if torch else "no torch"
            # The next run has to ask the index again.
            shutil.rmtree(self._venv)
            raise ToolchainError(f"{self.combination.name} got {found} from the index")
        return torch

    def _hold_exactly(self, arguments: Sequence[str], failure: str) -> None:
        torch = [f"torch=={self._torch_version()}"] if self.torch else []
        run_tool([*self.installer, "--quiet", "--exact", *torch, *arguments], self._caller, failure)

    def prepare_build(self, requirements: Sequence[str]) -> None:
        self._hold_exactly(requirements, "uv could not install what the build requires")

    def install(self, wheel: Path) -> None:
        project, *_ = parse_wheel_filename(wheel.name)
        arguments = [f"--reinstall-package={project}", f"{project} @ {wheel.as_uri()}"]
        self._hold_exactly(arguments, f"{wheel.name} cannot be installed")


@contextlib.contextmanager
def kept_environment(
    combination: Combination, uv: str, caller: Environment, torch_index: str
) -> Iterator[KeptEnvironment]:
    """The combination's environment, which no other gpubuild changes until the block ends."""
    folder = toolkit_dir(caller) / "environments" / combination.name
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "a") as lock:
        acquire(lock, announce)
        yield KeptEnvironment(combination, folder, uv, caller, torch_index)
