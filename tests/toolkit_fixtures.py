"""A pytest plugin: fixtures for the tests that need a CUDA toolkit, a driver or a failed build."""

import json

import pytest
from fake_driver import fake_driver

from gpubuild.backends.context import Context
from gpubuild.backends.cuda.toolkit import choose_toolkit
from gpubuild.engine.cache.store import Store
from gpubuild.environment import Environment
from gpubuild.machine.machine import Machine
from gpubuild.model import Options
from support import REPOSITORY

KERNEL = """
__global__ void fill(int* out) { *out = 42; }
extern "C" int answer() { return 42; }
"""


@pytest.fixture(scope="session")
def with_gpus(tmp_path_factory):
    return fake_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="session")
def machine(tmp_path_factory):
    return Machine(Environment.current(), Store(None, tmp_path_factory.mktemp("probes")))


@pytest.fixture(scope="session")
def toolkit(machine):
    """The CUDA 13 that a build picks here."""
    return choose_toolkit(machine, machine.torch, machine.host().program.path)


@pytest.fixture
def no_named_toolkit(monkeypatch, toolkit):
    for name in ("CUDACXX", "PYTORCH_NVCC", "CUDA_HOME", "CUDA_PATH", "CUDAHOME", "CXX"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def kernel(work):
    return work.write("k.cu", KERNEL).name


@pytest.fixture
def inspect(work):
    def run(path, env=None):
        return json.loads(work.gpubuild("inspect", path, "--json", env=env).stdout)

    return run


@pytest.fixture
def refusal(work):
    """The error of a `compile` that must fail."""

    def run(*arguments, env=None, status=1):
        argv = ["compile", "-o", "out.so", *arguments]
        stderr = work.gpubuild(*argv, env=env, status=status).stderr
        assert not (work.root / "out.so").exists()
        return stderr.partition("gpubuild: error: ")[2]

    return run


@pytest.fixture
def toolchain():
    def find(name):
        folder = REPOSITORY / ".toolchains" / name
        assert folder.exists(), "run make test-toolchains or make test-backends"
        return folder

    return find


@pytest.fixture
def context(machine, tmp_path):
    """Makes a `Context` from the variables as they are now. Its events go to the list `events`."""

    def make(events=None, for_shipping=False, **options):
        now = Machine(Environment.current(), machine.store)
        listener = pytest.fail if events is None else events.append
        return Context(tmp_path, Options(**options), now, listener, for_shipping)

    return make
