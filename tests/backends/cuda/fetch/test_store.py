"""The folder of fetched compilers, and which of them a machine needs."""

import errno
import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import replace

import pytest

from gpubuild.backends.cuda import toolkit as cuda
from gpubuild.backends.cuda.fetch import needs, store
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.machine.compiler import default_cxx
from gpubuild.machine.fetched import RECORD, Part, fetched, toolkit_dir
from gpubuild.machine.machine import Machine

CUDA = Part("cuda", (12, 4))


class Downloads:
    """Stands in for the network. `meanwhile` runs when the files are in the staging folder."""

    def __init__(self, meanwhile=lambda: None, script="exit 0", announce=lambda text: None):
        self.environment, self.announce = Environment.current(), announce
        self.count, self._meanwhile, self._script = 0, meanwhile, script

    def download(self, part, staged, final):
        self.count += 1
        program = staged / "bin" / ("nvcc" if part.kind == "cuda" else "g++")
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\n{self._script}\n")
        program.chmod(0o755)
        self._meanwhile()
        return program, "a test"


@pytest.fixture
def root():
    return toolkit_dir(Environment.current())


def names():
    return [each.part.name for each in fetched(Environment.current())]


def test_a_part_is_fetched_once_listed_and_removed(work, root):
    downloads = Downloads()
    for part in (CUDA, CUDA, Part("cuda", (12, 10)), Part("gcc", (12,))):
        store.install(part, downloads)
    assert downloads.count == 3
    listed = work.gpubuild("toolkit", "list").stdout.splitlines()
    assert [line.split()[0] for line in listed] == ["cuda-12.4", "cuda-12.10", "gcc-12"]
    work.gpubuild("toolkit", "remove", "12.4")
    assert names() == ["gcc-12", "cuda-12.10"]
    assert sorted(os.listdir(root)) == [".gpubuild-lock", "cuda-12.10", "gcc-12"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("remove", "../x"), "is not a CUDA release"),
        (("remove", "12.4"), "is not among the fetched"),
        (("install", "12"), "two numbers"),
        (("install", "11.8"), "only 12.0 and later"),
    ],
)
def test_a_bad_version(work, arguments, cause):
    assert cause in work.gpubuild("toolkit", *arguments, status=2).stderr


def test_the_default_folder_is_the_users_data_folder(monkeypatch, tmp_path):
    monkeypatch.delenv("GPUBUILD_TOOLKIT_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    assert store.install(CUDA, Downloads()).folder == tmp_path / "gpubuild/toolkits/cuda-12.4"


def test_with_no_home_nothing_is_found_and_nothing_can_be_fetched(monkeypatch):
    for name in ("GPUBUILD_TOOLKIT_DIR", "XDG_DATA_HOME", "HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    assert names() == []
    with pytest.raises(UsageError, match="set GPUBUILD_TOOLKIT_DIR"):
        store.install(CUDA, Downloads())


def test_the_second_of_two_at_once_waits_and_downloads_nothing():
    waiting = threading.Event()
    second = Downloads(announce=lambda text: "waiting for another" in text and waiting.set())
    thread = threading.Thread(target=store.install, args=(CUDA, second))

    def meanwhile():
        thread.start()
        assert waiting.wait(60) and names() == []

    store.install(CUDA, Downloads(meanwhile))
    thread.join()
    assert (second.count, names()) == (0, ["cuda-12.4"])


def test_two_at_once_on_a_file_system_without_locks(monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "no locks here")

    monkeypatch.setattr("fcntl.flock", refuse)
    slower = Downloads(meanwhile=lambda: store.install(CUDA, Downloads(script="echo first")))
    assert "first" in store.install(CUDA, slower).program.read_text()


def test_a_kill_leaves_nothing_that_is_used_or_kept(work, root):
    code = (
        f"import os, runpy; here = runpy.run_path({__file__!r});"
        " here['store'].install(here['CUDA'], here['Downloads'](lambda: os.kill(os.getpid(), 9)))"
    )
    work.run(sys.executable, "-c", code, status=-signal.SIGKILL)
    assert names() == [] and list(root.glob("*/cuda-12.4/bin/nvcc"))
    store.install(CUDA, Downloads())
    assert sorted(os.listdir(root)) == [".gpubuild-lock", "cuda-12.4"]


def test_a_compiler_that_does_not_run_is_not_installed(root):
    with pytest.raises(ToolchainError, match="does not run here: needs glibc"):
        store.install(CUDA, Downloads(script="echo needs glibc >&2; exit 1"))
    assert os.listdir(root) == [".gpubuild-lock"]


def test_a_damaged_part_is_fetched_again():
    store.install(CUDA, Downloads()).program.unlink()
    assert store.install(CUDA, Downloads()).program.exists()


@pytest.mark.parametrize(
    "record", [None, "[]", "{", json.dumps({"format": 2, "program": "bin/nvcc", "source": ""})]
)
def test_a_folder_without_our_record_is_never_used_or_deleted(root, record):
    own = store.install(CUDA, Downloads())
    (own.folder / RECORD).unlink()
    if record:
        (own.folder / RECORD).write_text(record)
    assert names() == []
    with pytest.raises(ToolchainError, match="is in the way"):
        store.install(CUDA, Downloads())
    with pytest.raises(UsageError):
        store.remove(CUDA, Environment.current(), print)
    assert own.program.exists()


def test_a_folder_that_cannot_be_made(monkeypatch, work):
    monkeypatch.setenv("GPUBUILD_TOOLKIT_DIR", str(work.write("file", "") / "toolkits"))
    with pytest.raises(ToolchainError, match="set GPUBUILD_TOOLKIT_DIR"):
        store.install(CUDA, Downloads())


def test_fetched_toolkits_come_last_with_torchs_release_first(machine):
    for minor in (1, 4, 8):
        store.install(Part("cuda", (12, minor)), Downloads())
    here = Machine(Environment.current(), machine.store)
    here.torch = replace(machine.torch, cuda="12.4")
    folders = [each.nvcc.split("/")[-3] for each in cuda.candidates(here)]
    assert len(folders) > 3 and folders[-3:] == ["cuda-12.4", "cuda-12.8", "cuda-12.1"]


def test_a_fetched_gcc_is_the_default_only_where_there_is_no_other(monkeypatch):
    monkeypatch.delenv("CXX", raising=False)
    gcc = store.install(Part("gcc", (12,)), Downloads())
    environment = Environment.current()
    assert default_cxx(environment) == ("c++",)
    assert default_cxx(environment.with_variables({"PATH": ""})) == (str(gcc.program),)


@pytest.mark.parametrize(("minor", "gcc"), [(25, 9), (28, 10), (29, 11), (30, 12), (34, 12)])
def test_the_gcc_is_no_newer_than_the_machines_libstdcxx(work, machine, minor, gcc):
    library = work.root / f"libstdc++.so.6.0.{minor}"
    subprocess.run(["gcc", "-shared", "-x", "c", os.devnull, "-o", library], check=True)
    (work.root / "libstdc++.so.6").symlink_to(library)
    changes = {"PATH": "", "CXX": None, "LD_LIBRARY_PATH": str(work.root)}
    bare = Machine(Environment.current().with_variables(changes), machine.store)
    assert next(needs.parts_for_build(bare, None, any_host=False)) == Part("gcc", (gcc,))
