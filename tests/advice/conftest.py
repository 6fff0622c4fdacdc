import pytest


@pytest.fixture(scope="session")
def common_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("advice-cache")


@pytest.fixture(autouse=True)
def warm(isolated, monkeypatch, common_cache):
    """Many of these tests compile the same few lines, so they share a cache."""
    monkeypatch.setenv("GPUBUILD_CACHE_DIR", str(common_cache))
