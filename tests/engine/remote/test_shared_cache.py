import asyncio
import gc
import importlib.util
import json
import shutil
import sys
import threading
import zlib
from pathlib import Path

import fsspec
import pytest
from engine_support import COMPILE, LOCAL_TOOLS, SOURCES, Build, write_kernel, write_project
from fsspec.asyn import AsyncFileSystem
from fsspec.implementations.memory import MemoryFileSystem

from gpubuild.engine.remote import shared
from gpubuild.engine.remote.bundle import Bundle, DamagedBundle
from gpubuild.engine.remote.urls import redact
from gpubuild.engine.step import digest_of
from support import Workspace, ran


@pytest.fixture
def url(tmp_path_factory):
    return str(tmp_path_factory.mktemp("shared") / "cache")


@pytest.fixture
def colleague(tmp_path_factory, monkeypatch):
    """Gives another checkout, and an empty local cache."""

    def checkout():
        monkeypatch.setenv("GPUBUILD_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        work = Workspace(tmp_path_factory.mktemp("checkout"))
        write_project(work)
        write_kernel(work)
        return work

    return checkout


def compiled(build):
    return [step for step in build.ran if step.tool not in LOCAL_TOOLS]


def entries(url):
    return sorted(Path(url).glob("v1/*/*"))


def test_a_second_checkout_compiles_nothing(colleague, url):
    first, second = (
        Build(colleague(), (*SOURCES, "kernel.cu"), arch="9.0", remote_cache=url) for _ in range(2)
    )
    assert {"compile", "cicc", "cudafe++", "ptxas"} <= {step.tool for step in compiled(first)}
    assert compiled(second) == [] and second.bytes == first.bytes
    assert sum(step.where == "shared cache" for step in second.steps) == len(compiled(first))


TORCH_SOURCE = """
#include <c10/util/Exception.h>
extern "C" int answer() { return 42; }
extern "C" void check(int x) { TORCH_CHECK(x, "zero"); }
"""


TORCH_KERNEL = """
#include <ATen/ATen.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
void launch(at::Tensor x) { twice<<<1, 32>>>(x.data_ptr<float>()); }
"""


def environment_with_torch(work, venv, copied):
    """A venv whose torch has its own copy of some header folders, and links for the rest."""
    installed = Path(importlib.util.find_spec("torch").origin).parent
    work.run(sys.executable, "-m", "venv", "--without-pip", venv)
    torch = next(venv.glob("lib/python*/site-packages")) / "torch"
    for part in copied:
        shutil.copytree(installed / "include" / part, torch / "include" / part)
    for path in installed.iterdir():
        if path.name != "include":
            (torch / path.name).symlink_to(path)
    return torch


@pytest.mark.parametrize(
    ("name", "text", "copied"),
    [
        ("t.cpp", TORCH_SOURCE, ("c10", "torch/headeronly")),
        pytest.param("t.cu", TORCH_KERNEL, (".",), marks=pytest.mark.slow),
    ],
    ids=["c++", "cuda"],
)
def test_hits_survive_another_environment(colleague, url, tmp_path, name, text, copied):
    reports = []
    for place in ("one", "elsewhere/two"):
        work, venv = colleague(), tmp_path / place
        torch = environment_with_torch(work, venv, copied)
        work.write(name, text)
        env = {"GPUBUILD_PYTHON": venv / "bin/python", "GPUBUILD_REMOTE_CACHE": url}
        arguments = (name, "--binding", "torch", "--arch", "9.0", "--emit", "obj", "-o", "t.o")
        reports.append(work.build("compile", *arguments, env=env))
        assert str(torch) in json.dumps(reports[-1]["steps"])
    assert ran(reports[0], "compile")
    assert {step["tool"] for step in ran(reports[1])} <= LOCAL_TOOLS


def test_read_only_takes_and_never_gives(colleague, url):
    Build(colleague(), remote_cache=url)
    before, work = entries(url), colleague()
    work.write("a.cpp", "int a() { return 5; }\n")
    build = Build(work, remote_cache=url, remote_cache_read_only=True)
    assert [step.source for step in compiled(build) if step.source in SOURCES] == ["a.cpp"]
    assert entries(url) == before and work.call("out.so") == 15


@pytest.mark.parametrize("damage", ["truncated", "altered", "swapped"])
def test_damaged_entries_are_misses_and_get_replaced(colleague, url, damage):
    first = Build(colleague(), remote_cache=url)
    contents = [path.read_bytes() for path in entries(url)]
    for index, path in enumerate(entries(url)):
        data = contents[index]
        changed = {"truncated": data[:-9], "altered": data[:-9] + bytes(9)}
        path.write_bytes(changed.get(damage, contents[index - 1]))
    second = Build(colleague(), remote_cache=url)
    assert len(compiled(second)) == len(compiled(first)) and second.bytes == first.bytes
    assert compiled(Build(colleague(), remote_cache=url)) == []


@pytest.mark.parametrize(
    "change",
    [
        {"version": 2},
        {"files": [["../other", 4, 12]]},
        {"files": [["out", 3, 12]]},
        {"files": [["out", 1 << 60, 12]]},
        {"files": [["out", "4", 12]]},
        {"files": None},
        {"seconds": "soon"},
    ],
)
def test_a_malformed_entry_with_a_right_checksum_is_refused(change):
    def entry(**more):
        header = {"version": 1, "key": "k", "log": "", "seconds": 1, "files": [["out", 4, 12]]}
        body = json.dumps(header | more).encode() + b"\n" + zlib.compress(b"data")
        return digest_of(body).encode() + b"\n" + body

    assert Bundle.unpack("k", entry(), ("out",)).files == {"out": b"data"}
    with pytest.raises(DamagedBundle):
        Bundle.unpack("k", entry(**change), ("out",))


@pytest.mark.parametrize(
    ("location", "problem"),
    [("a.cpp/cache", "Not a directory"), ("nonesuch://me:hunter2@store/x?k=hunter2", "protocol")],
)
def test_an_unusable_store_costs_one_warning_and_shows_no_secret(colleague, location, problem):
    work = colleague()
    said = work.gpubuild(*COMPILE, "-v", "--remote-cache", location, "--report", "r.json").stderr
    assert said.count("warning") == 1 and problem in said
    assert work.call("out.so") == 11
    written = [path.read_bytes() for path in work.root.parent.rglob("*.log")]
    written += [(work.root / name).read_bytes() for name in ("r.json", "out.so")]
    assert not any(b"hunter2" in data for data in [said.encode(), *written])


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        ("s3://bucket/cache", "s3://bucket/cache"),
        ("s3://KEY:se/cr@et@bucket/cache", "s3://bucket/cache"),
        ("https://host/c?sig=secret", "https://host/c"),
        ("https://host/c?sig=a@secret", "https://..."),
        ("simplecache::sftp://me:secret@host/c", "simplecache::sftp://host/c"),
        ("me:secret@host:8786", "host:8786"),
        ("/mnt/a@b/cache", "/mnt/a@b/cache"),
    ],
)
def test_redaction(typed, shown):
    assert redact(typed) == shown


@pytest.fixture
def stalling():
    """Gives a store whose requests each take some seconds, or until the test is over."""
    over = threading.Event()

    def store(seconds):
        class Stalling(MemoryFileSystem):
            protocol, cachable = "stalling", False

            def cat_file(self, path):
                over.wait(seconds)
                raise FileNotFoundError(path)

            def pipe_file(self, path, data):
                over.wait(seconds)

        fsspec.register_implementation("stalling", Stalling, clobber=True)
        return "stalling://cache"

    yield store
    over.set()


def use(url, lookups):
    notes = []

    async def main():
        cache = shared.SharedCache(url, False, notes.append, patience=0.2)
        found = await asyncio.gather(*(cache.get(f"{n:064}", ()) for n in range(lookups)))
        cache.put("0" * 64, lambda: Bundle({}))
        await cache.finish()
        await cache.aclose()
        return found

    assert not any(asyncio.run(asyncio.wait_for(main(), 60)))
    (warning,) = notes
    return warning.text


def test_a_store_that_never_answers_is_given_up(stalling):
    assert "cannot be read (no answer" in use(stalling(None), lookups=1000)


def test_uploads_that_never_end_are_given_up(stalling):
    assert "too slow to take the last 1" in use(stalling(None), lookups=0)


def test_a_store_that_always_answers_slowly_is_given_up(stalling, monkeypatch):
    monkeypatch.setattr(shared, "_FAIR_SECONDS", 0)
    assert "slower than compiling" in use(stalling(0.02), lookups=2000)


@pytest.mark.parametrize(("error", "logged"), [(ConnectionResetError, False), (KeyError, True)])
def test_a_dropped_connection_costs_the_warning_and_no_traceback(caplog, error, logged):
    async def write():
        raise error

    class Dropping(AsyncFileSystem):
        protocol, cachable = "dropping", False

        async def _pipe_file(self, path, data):
            writer = asyncio.ensure_future(write())  # aiohttp, too, never reads this task's error
            await asyncio.wait([writer])
            del writer
            raise ConnectionResetError

    fsspec.register_implementation("dropping", Dropping, clobber=True)
    assert "cannot be written" in use("dropping://cache", lookups=0)
    gc.collect()
    assert ("never retrieved" in caplog.text) == logged
