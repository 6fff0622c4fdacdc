import json
import os
import time

import pytest
from engine_support import Build, cache_files, write_project

from gpubuild.engine.cache import upkeep
from gpubuild.engine.cache.store import Store, cache_dir, parse_size
from gpubuild.environment import Environment


def cache():
    return cache_dir(Environment.current())


def info(work):
    return json.loads(work.gpubuild("cache", "info", "--json").stdout)


@pytest.mark.parametrize(
    ("text", "size"), [("0", 0), ("512", 512), ("1.5k", 1536), ("2 MB", 2 << 20), ("1GiB", 1 << 30)]
)
def test_sizes(text, size):
    assert parse_size(text, "here") == size


def test_a_bad_limit_names_its_variable(work):
    said = work.gpubuild("cache", "info", env={"GPUBUILD_CACHE_SIZE": "lots"}, status=2).stderr
    assert "GPUBUILD_CACHE_SIZE" in said and "500M" in said


def test_trim_keeps_what_was_used_last(tmp_path):
    store = Store(cache(), tmp_path)
    blobs = [store.put(bytes([number]) * 1000) for number in range(3)]
    for hours, blob in zip((9, 8, 7), blobs, strict=True):
        (path,) = (path for path in cache_files("blobs") if path.name == blob.digest)
        os.utime(path, (time.time() - 3600 * hours,) * 2)
    store.read(blobs[0])
    assert upkeep.trim(cache(), 2000) == upkeep.Usage(1, 1000)
    assert [store.has(blob) for blob in blobs] == [True, False, True]


def test_builds_keep_the_cache_within_its_limit(work, monkeypatch):
    monkeypatch.setenv("GPUBUILD_CACHE_SIZE", "60K")
    for value in range(6):
        write_project(work, value)
        Build(work)
        assert 0 < upkeep.usage(cache()).bytes <= 60 << 10
    assert work.call("out.so") == 55


def test_the_logs_of_builds_with_nothing_to_do_count_too(work, monkeypatch):
    write_project(work)
    Build(work)
    for log in cache().glob("v1/logs/*"):
        log.write_bytes(bytes(1 << 20))
        os.utime(log, (0, 0))
    monkeypatch.setenv("GPUBUILD_CACHE_SIZE", "200K")
    assert Build(work).ran == []
    assert upkeep.usage(cache()).bytes <= 200 << 10


def test_info_trim_and_clear(work):
    write_project(work)
    steps = len(Build(work).ran)
    theirs = cache() / "v1/notes.txt"
    theirs.write_text("not ours")
    full = info(work)
    assert full["path"] == str(cache()) and full["bytes"] > 10_000 < full["limit"]
    work.gpubuild("cache", "trim", "--max-size", "10000")
    assert info(work)["bytes"] <= 10_000
    work.gpubuild("cache", "clear")
    assert info(work)["files"] == 0 and theirs.exists()
    assert len(Build(work).ran) == steps


def test_no_cache_neither_reads_nor_writes(work):
    write_project(work)
    assert Build(work, no_cache=True).ran and not list(cache().iterdir())
    assert len(Build(work).ran) == len(Build(work, no_cache=True).ran)
