import shutil

import pytest
from on_demand_support import build, stand_in_runtime

from support import Workspace


@pytest.fixture(scope="session")
def pretend(tmp_path_factory):
    return stand_in_runtime(tmp_path_factory.mktemp("stand-in"))


@pytest.fixture(scope="session")
def built_kernels(tmp_path_factory):
    """Its source and the cache that built it are gone, as after pip and `cache clear`."""
    work = Workspace(tmp_path_factory.mktemp("built"))
    build(work, "kernels.cu", arch="8.0;9.0+PTX", env={"GPUBUILD_CACHE_DIR": work.root / "cache"})
    (work.root / "kernels.cu").unlink()
    shutil.rmtree(work.root / "cache")
    return work.root / "kernels.so"


@pytest.fixture
def kernels(work, built_kernels):
    shutil.copy(built_kernels, work.root)
    return "kernels.so"
