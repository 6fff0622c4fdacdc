"""Each test here runs under the environments that `make test-torches` installs."""

import json
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import REPOSITORY

TOOLCHAINS = (REPOSITORY / ".toolchains").resolve()
# Each torch, and its toolkit. conda's environment has its own, and CUDA 13 comes with `make setup`.
TOOLKITS = {
    "2.4": TOOLCHAINS / "cuda-12.9",
    "2.6": TOOLCHAINS / "cuda-12.9",
    "2.8": TOOLCHAINS / "cuda-12.9",
    "2.11": None,
    "2.14": None,
    "2.16": None,
    "conda": None,
}


@dataclass(frozen=True)
class Environment:
    name: str
    python: Path
    variables: dict

    def run(self, work, code, **env):
        """What `code` prints in that Python."""
        argv = (self.python, "-c", textwrap.dedent(code))
        return work.run(*argv, env=self.variables | env).stdout.strip()

    def build(self, work, *arguments, **env):
        return work.build(*arguments, env=self.variables | env)

    def run_with_drop_in(self, work, code, **env):
        """The last line that `code` prints under `gpubuild run`, read as JSON."""
        argv = ("run", "--", self.python, "-c", textwrap.dedent(code))
        return json.loads(work.gpubuild(*argv, env=self.variables | env).stdout.splitlines()[-1])


@pytest.fixture(scope="session", params=list(TOOLKITS))
def torch(request, tmp_path_factory):
    """One environment, with one cache for all of its tests."""
    name = request.param
    folder = (TOOLCHAINS / f"torch-{name}").resolve()
    assert (folder / ".ready").exists(), "run make test-torches"
    wheels = next(Path(sys.prefix).glob("lib/*/site-packages/nvidia/cu13"))
    variables = {
        **dict.fromkeys(("CUDACXX", "PYTORCH_NVCC", "CUDA_PATH", "CUDAHOME", "CC", "CXX")),
        "CUDA_HOME": folder if name == "conda" else TOOLKITS[name] or wheels,
        "GPUBUILD_CACHE_DIR": tmp_path_factory.mktemp(f"cache-{name}"),
        "TORCH_CUDA_ARCH_LIST": "8.0",
    }
    return Environment(name, folder / "bin/python", variables)
