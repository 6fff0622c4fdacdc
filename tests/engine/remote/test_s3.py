"""The shared cache on a real S3 server."""

import json
import os
import subprocess
import sys

import pytest
from engine_support import (
    LOCAL_TOOLS,
    SOURCES,
    compiler_with_hook,
    free_port,
    wait_for,
    write_kernel,
    write_project,
)

from support import REPOSITORY, Workspace, ran

pytestmark = pytest.mark.servers

TOOLCHAINS = REPOSITORY / ".toolchains"
SECRET = "dummy-secret-for-this-test"
BUILD = ("compile", *SOURCES, "kernel.cu", "-I", "include", "--arch", "9.0", "-o", "out.so")
MAKE_BUCKET = """
import s3fs
store = s3fs.S3FileSystem()
store.makedirs('builds', exist_ok=True)
store.pipe('builds/ready', b'1')
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    key = {"accessKey": "dummy", "secretKey": SECRET}
    actions = ["Admin", "Read", "Write", "List"]
    config = tmp_path / "s3.json"
    config.write_text(
        json.dumps({"identities": [{"name": "test", "credentials": [key], "actions": actions}]})
    )
    parts = ("master", "volume", "filer", "s3")
    ports = {f"{part}.port{kind}": free_port() for part in parts for kind in ("", ".grpc")}
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
        "PYTHONPATH": str(TOOLCHAINS / "s3fs"),
        "GPUBUILD_REMOTE_CACHE": "s3://builds/cache",
    }.items():
        monkeypatch.setenv(name, value)
    command = [
        *(TOOLCHAINS / "seaweedfs/bin/weed", f"-logdir={tmp_path}", "server", f"-dir={tmp_path}"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=64", "-volume.max=32", "-s3", f"-s3.config={config}"),
        "-s3.port.iceberg=0",
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    with (tmp_path / "server.txt").open("wb") as log:
        process = subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log)

    def ready():
        assert process.poll() is None, (tmp_path / "server.txt").read_text()[-2000:]
        return not subprocess.run([sys.executable, "-c", MAKE_BUCKET], timeout=200).returncode

    try:
        wait_for(ready)
        yield process
    finally:
        process.kill()
        process.wait()


def checkout(folder, monkeypatch):
    monkeypatch.setenv("GPUBUILD_CACHE_DIR", str(folder / "cache"))
    work = Workspace(folder / "project")
    write_project(work)
    write_kernel(work)
    return work


def test_a_second_checkout_runs_no_compile_step(server, tmp_path, monkeypatch):
    first = checkout(tmp_path / "first", monkeypatch)
    assert ran(first.build(*BUILD), "cicc")
    second = checkout(tmp_path / "second/deeper", monkeypatch)
    report = second.build(*BUILD)
    assert {step["tool"] for step in ran(report)} == LOCAL_TOOLS
    assert (second.root / "out.so").read_bytes() == (first.root / "out.so").read_bytes()

    refused = checkout(tmp_path / "third", monkeypatch)
    report = refused.build(*BUILD, env={"AWS_SECRET_ACCESS_KEY": "a-wrong-dummy-secret"})
    assert sum("shared cache" in note for note in report["notes"]) == 1
    assert "dummy" not in json.dumps(report) and refused.call("out.so") == 11


@pytest.mark.parametrize("stop", ["KILL", "STOP"])
def test_the_server_stops_mid_build(server, tmp_path, monkeypatch, stop):
    work = checkout(tmp_path, monkeypatch)
    compiler = compiler_with_hook(tmp_path, "-c", f"kill -{stop} {server.pid}")
    report = work.build(*BUILD, env={"CXX": compiler})
    assert sum("shared cache" in note for note in report["notes"]) == 1
    assert work.call("out.so") == 11
