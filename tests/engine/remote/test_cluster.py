"""A real Dask scheduler, and workers that see neither the project nor torch."""

import contextlib
import importlib.util
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from engine_support import (
    COMPILE,
    ENDLESS,
    LOCAL_TOOLS,
    SOURCES,
    Build,
    descendants,
    free_port,
    is_alive,
    script,
    tmpfs,
    wait_for,
    with_mounts,
    write_kernel,
    write_project,
)

from gpubuild.engine.remote import cluster
from gpubuild.errors import BuildError, ToolchainError
from support import GPUBUILD, Workspace, ran

LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Farm:
    def __init__(self, folder, hidden, protocol="tcp", env=None):
        self.folder, self.hidden, self.processes = folder, hidden, []
        self.env = env or {}
        self.address = f"{protocol}://127.0.0.1:{(port := free_port())}"
        self.scheduler = self.start(
            [], "scheduler", {}, "--port", str(port), "--protocol", protocol
        )
        wait_for(lambda: "Scheduler at" in self.log())

    def log(self):
        return (self.folder / "log").read_text()

    def start(self, prefix, role, env, *arguments):
        own = {"GPUBUILD_CACHE_DIR": str(self.folder / "cache"), "TMPDIR": str(self.folder)}
        with (self.folder / "log").open("ab") as log:
            process = subprocess.Popen(
                [
                    *prefix,
                    sys.executable,
                    "-m",
                    f"distributed.cli.dask_{role}",
                    *LOOPBACK,
                    *arguments,
                ],
                cwd=self.folder,
                env={**os.environ, **own, **self.env, **env},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def worker(self, *arguments, hidden=(), **env):
        joined = self.log().count("Registered to")
        blind = with_mounts(*(tmpfs(folder, "4k") for folder in (*self.hidden, *hidden)))
        worker = self.start(blind, "worker", env, self.address, "--no-nanny", *arguments)
        wait_for(lambda: self.log().count("Registered to") > joined)
        return worker

    def close(self):
        for process in self.processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


@pytest.fixture
def work(tmp_path):
    work = Workspace(tmp_path / "project")
    write_project(work)
    write_kernel(work)
    return work


@pytest.fixture
def farm(work, tmp_path_factory):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    hidden = [work.root, Path(os.environ["GPUBUILD_CACHE_DIR"]), torch]
    farm = Farm(tmp_path_factory.mktemp("farm"), hidden)
    yield farm
    farm.close()


def here(build):
    return {step.tool for step in build.ran if not step.where}


def hooked_compiler(folder, action):
    """Runs the shell text `action` before each compile, where the variable HOOKED is set."""
    hook = f'case " $* " in *" -c "*) if [ "$HOOKED" ]; then {action}; fi;; esac'
    return script(folder / "g++", f'{hook}\nexec {shutil.which("g++")} "$@"')


def test_workers_give_the_same_bytes_and_errors(work, farm):
    farm.worker("--nthreads", "2", "--resources", "MEMORY=2e9")
    sources = (*SOURCES, "kernel.cu")
    remote = Build(work, sources, arch="9.0", executor="dask", scheduler=farm.address)
    assert here(remote) == LOCAL_TOOLS and remote.notes == []
    assert remote.bytes == Build(work, sources, arch="9.0", no_cache=True).bytes
    assert Build(work, sources, arch="9.0").ran == []
    work.write("a.cpp", "int a() { return nothing; }\n")
    with pytest.raises(BuildError, match=r"a\.cpp:1.*nothing"):
        Build(work, scheduler=farm.address)


def test_a_worker_killed_mid_step(work, farm, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", str(hooked_compiler(tmp_path, "kill -KILL $PPID $$")))
    doomed = farm.worker("--nthreads", "4", HOOKED="1")
    farm.worker("--nthreads", "1")
    remote = Build(work, scheduler=farm.address)
    assert os.waitid(os.P_PID, doomed.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    assert here(remote) == LOCAL_TOOLS
    assert remote.bytes == Build(work, no_cache=True).bytes


def test_a_worker_with_another_compiler_gets_no_step(work, farm, tmp_path, monkeypatch):
    ours = hooked_compiler(tmp_path / "ours", "sleep 1.5")
    theirs = script(tmp_path / "theirs/g++", f'exec {shutil.which("g++")} "$@" -O0')
    monkeypatch.setenv("CXX", f"{ours} -pthread")
    farm.worker(hidden=[ours.parent], PATH=f"{theirs.parent}:{os.environ['PATH']}")
    alone = Build(work, scheduler=farm.address, no_cache=True)
    assert "compile" in here(alone) and "lacks this machine's g++" in alone.notes[0]

    # The fit worker is slow and takes one step at a time, so the other has its chance to steal.
    moved = Path(shutil.copytree(ours.parent, tmp_path / "moved"))
    path = f"{moved}:{os.environ['PATH']}"
    farm.worker("--nthreads", "1", hidden=[ours.parent], PATH=path, HOOKED="1")
    helped = Build(work, scheduler=farm.address)
    assert here(helped) == LOCAL_TOOLS and helped.bytes == alone.bytes


@pytest.mark.slow
def test_the_only_fit_worker_is_lost(work, farm, tmp_path, monkeypatch):
    ours = hooked_compiler(tmp_path / "ours", "sleep 3; kill -KILL $PPID $$")
    monkeypatch.setenv("CXX", str(ours))
    farm.worker(hidden=[ours.parent])
    farm.worker("--nthreads", "1", HOOKED="1")
    assert "compile" in here(Build(work, scheduler=farm.address))
    assert work.call("out.so") == 11


@pytest.mark.slow
def test_steps_declare_their_memory(work, farm, tmp_path, monkeypatch):
    busy = tmp_path / "busy"
    action = f"mkdir {busy} || touch {tmp_path}/crowded; sleep 0.3; rmdir {busy}"
    monkeypatch.setenv("CXX", str(hooked_compiler(tmp_path, action)))
    farm.worker("--nthreads", "4", "--resources", "MEMORY=1e8", HOOKED="1")
    assert here(Build(work, scheduler=farm.address)) == LOCAL_TOOLS
    assert not (tmp_path / "crowded").exists()


@pytest.mark.slow
def test_a_cluster_with_no_worker_and_then_no_scheduler(work, farm, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(cluster, "_WORKERLESS_SECONDS", 0.5)
        assert "no worker joined" in Build(work, scheduler=farm.address).notes[-1]
    monkeypatch.setattr(cluster, "_ANSWER_SECONDS", 5)
    stop = f"kill -KILL {farm.scheduler.pid}; sleep 60"
    monkeypatch.setenv("CXX", str(hooked_compiler(tmp_path, stop)))
    farm.worker(HOOKED="1")
    assert "scheduler was lost" in " ".join(Build(work, scheduler=farm.address).notes)
    assert work.call("out.so") == 11

    monkeypatch.setattr(cluster, "_ANSWER_SECONDS", 0.5)
    with pytest.raises(ToolchainError, match="cannot reach the Dask scheduler"):
        Build(work, scheduler=farm.address, no_cache=True)


def test_with_no_address_a_cluster_starts_on_loopback(work):
    said = work.gpubuild(*COMPILE, "--executor", "dask", "--report", "r.json").stderr
    steps = json.loads((work.root / "r.json").read_text())["steps"]
    places = {step["where"] for step in steps if step["tool"] == "compile"}
    assert places and all(place.startswith("tcp://127.0.0.1:") for place in places)
    assert all(line.startswith(("gpubuild: ", "[")) for line in said.splitlines())
    assert work.call("out.so") == 11


def test_an_unknown_executor(work):
    assert "local or dask" in work.gpubuild(*COMPILE, "--executor", "ray", status=2).stderr


@pytest.fixture
def tls(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("needs openssl")
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*request, "-keyout", key, "-out", cert], check=True, capture_output=True)
    settings = {"REQUIRE_ENCRYPTION": True, "TLS__CA_FILE": cert}
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {f"TLS__{role}__CERT": cert, f"TLS__{role}__KEY": key}
    return {f"DASK_DISTRIBUTED__COMM__{name}": str(value) for name, value in settings.items()}


@pytest.mark.slow
def test_tls(work, tls, tmp_path_factory):
    with contextlib.closing(Farm(tmp_path_factory.mktemp("farm"), [work.root], "tls", tls)) as farm:
        farm.worker()
        report = work.build(*COMPILE, "--scheduler", farm.address, env=tls)
    assert all(step["where"].startswith("tls://") for step in ran(report, "compile"))
    assert work.call("out.so") == 11


@pytest.mark.slow
def test_an_interrupt_ends_the_compilers_of_workers(work, farm):
    worker = farm.worker()
    work.write("a.cpp", ENDLESS)
    with subprocess.Popen(
        [*GPUBUILD, *COMPILE, "--scheduler", farm.address], cwd=work.root
    ) as build:
        (assembler,) = wait_for(
            lambda: [each for each in descendants(worker, "as") if each.cpu_times().user > 0.5]
        )
        build.terminate()
    wait_for(lambda: not is_alive(assembler), seconds=10)
