"""A cold build on a Dask cluster of 8 workers, against one of a single worker.

python benchmarks/cluster.py [--workers 8] [--files 136]

Each worker is a process with one thread on this machine, so it needs a core for each and some more.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from distributed import Client

TARGET = 6 / 8  # of a perfect speed-up
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
KERNEL = """\
template <int Taps> __global__ void filter{n}(const float* in, float* out, int size) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
#pragma unroll
  for (int k = 0; k < Taps; ++k) sum += sinf(in[(i + k) % size] * {n}.5f) * expf(sum + k);
  out[i] = sum;
}}
extern "C" void launch{n}(const float* in, float* out, int size) {{
  filter{n}<8><<<size / 256, 256>>>(in, out, size);
  filter{n}<16><<<size / 256, 256>>>(in, out, size);
  filter{n}<24><<<size / 256, 256>>>(in, out, size);
  filter{n}<32><<<size / 256, 256>>>(in, out, size);
}}
"""


@contextlib.contextmanager
def cluster(folder: Path, workers: int) -> Iterator[str]:
    folder.mkdir()
    contact = folder / "scheduler.json"
    env = {**os.environ, "GPUBUILD_CACHE_DIR": str(folder), "TMPDIR": str(folder)}
    roles = [("scheduler", "--port", "0"), *[("worker", "--nthreads", "1", "--no-nanny")] * workers]
    with contextlib.ExitStack() as stack:
        for role, *arguments in roles:
            command = [sys.executable, "-m", f"distributed.cli.dask_{role}", *LOOPBACK, *arguments]
            command += ["--scheduler-file", str(contact)]
            process = subprocess.Popen(command, cwd=folder, env=env, stderr=subprocess.DEVNULL)
            stack.enter_context(process)
            stack.callback(process.kill)
        with Client(scheduler_file=str(contact), timeout=60) as client:
            client.wait_for_workers(workers, timeout=60)
            address = client.scheduler.address
        yield address


def build(project: Path, sources: list[str], workers: int) -> tuple[float, bytes]:
    """The seconds and the library."""
    command = [sys.executable, "-m", "gpubuild", "compile", *sources, "-o", "out.so"]
    command += ["--arch", "9.0", "--no-cache", "--report", "report.json", "--executor", "dask"]
    with cluster(project.parent / f"cluster{workers}", workers) as address:
        start = time.perf_counter()
        done = subprocess.run(
            [*command, "--scheduler", address], cwd=project, capture_output=True, text=True
        )
        seconds = time.perf_counter() - start
    if done.returncode or "gpubuild: warning" in done.stderr:
        sys.exit(done.stderr)
    steps = json.loads((project / "report.json").read_text())["steps"]
    work, sent = sum(step["seconds"] for step in steps), sum(bool(s["where"]) for s in steps)
    print(f"{workers} workers: {seconds:.1f} s, for {work:.0f} s of steps; they ran {sent} steps")
    return seconds, (project / "out.so").read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--files", type=int, default=136)
    arguments = parser.parse_args()
    sources = [f"filter{n}.cu" for n in range(arguments.files)]
    print(f"{len(sources)} kernel files, {len(os.sched_getaffinity(0))} cores")
    results = []
    with tempfile.TemporaryDirectory() as temporary:
        project = Path(temporary, "project")
        project.mkdir()
        for n, name in enumerate(sources):
            (project / name).write_text(KERNEL.format(n=n))
        for workers in (arguments.workers, 1):
            results.append(build(project, sources, workers))
    (many, library), (one, reference) = results
    if library != reference:
        sys.exit("the two builds differ")
    print(f"{one / many:.1f}x faster, and the same bytes")
    sys.exit(0 if one / many >= TARGET * arguments.workers else "missed the target")


if __name__ == "__main__":
    main()
