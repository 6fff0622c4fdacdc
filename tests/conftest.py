import compileall
import os

import pytest

from gpubuild.backends.cuda.targets import VARIABLES
from gpubuild.environment import Environment
from gpubuild.machine.nvidia_gpus import visible_devices
from support import REPOSITORY, Workspace

pytest_plugins = ["bare_machine", "time_limits", "toolkit_fixtures"]


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """Each test has an empty cache of its own, and none of the caller's build variables."""
    for name in list(os.environ):
        if name.startswith("GPUBUILD_") or name in (*VARIABLES, "MAX_JOBS", "MAKEFLAGS"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("GPUBUILD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("GPUBUILD_TOOLKIT_DIR", str(tmp_path_factory.mktemp("toolkits")))
    # Tests that run side by side must not wait for each other's steps.
    monkeypatch.setenv("GPUBUILD_SLOT_DIR", str(tmp_path_factory.mktemp("slots")))


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


def pytest_sessionstart(session):
    # Under PYTHONDONTWRITEBYTECODE, each of the many runs of gpubuild would compile it anew.
    if not hasattr(session.config, "workerinput"):  # once, and not in each worker of xdist
        compileall.compile_dir(REPOSITORY / "src", quiet=2)


def pytest_collection_modifyitems(items):
    if not visible_devices(Environment.current()):
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))
