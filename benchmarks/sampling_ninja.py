"""Stands in for ninja under torch's builder, and runs only a sample of its CUDA compiles.

The other CUDA objects are left empty, so the library loads only with lazy binding. SAMPLE lists the
sources' file names. The CPU time of each, and how many CUDA sources there are, go to SAMPLE_TIMES.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil


def _cpu_seconds(command: str, limit: float) -> tuple[float, bool]:
    """What a command took, and whether it ended before the limit, at which it is killed."""
    process, deadline = psutil.Popen(["sh", "-c", command]), time.monotonic() + limit
    while time.monotonic() < deadline:
        pid, status, usage = os.wait4(process.pid, os.WNOHANG)
        if pid and status:
            raise SystemExit(f"failed: {command}")
        if pid:
            return usage.ru_utime + usage.ru_stime, True
        time.sleep(0.2)
    seconds = 0.0
    for each in [process, *process.children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            seconds += sum(each.cpu_times()[:4])
            each.kill()
    return seconds, False


def main() -> None:
    ninja = os.environ["REAL_NINJA"]
    if "--version" in sys.argv:
        os.execv(ninja, [ninja, "--version"])
    listed = subprocess.run([ninja, "-t", "commands"], capture_output=True, text=True, check=True)
    sample, limit = os.environ["SAMPLE"].split(), float(os.environ["SAMPLE_LIMIT"])
    commands = {}
    for command in listed.stdout.splitlines():
        source, output = re.search(r" -c (\S+) -o (\S+)", command).groups()
        Path(output).parent.mkdir(parents=True, exist_ok=True)
        Path(output).touch()
        commands[Path(source).name] = command
    chosen = [name for name in commands if name in sample or not name.endswith(".cu")]
    with ThreadPoolExecutor(len(chosen)) as pool:
        taken = list(pool.map(lambda name: _cpu_seconds(commands[name], limit), chosen))
    times = {name: each for name, each in zip(chosen, taken, strict=True) if name in sample}
    count = sum(name.endswith(".cu") for name in commands)
    Path(os.environ["SAMPLE_TIMES"]).write_text(json.dumps({"times": times, "sources": count}))


if __name__ == "__main__":
    main()
