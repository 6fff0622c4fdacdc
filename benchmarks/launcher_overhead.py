"""Measures what gpubuild-launcher adds to a cold build with no torch, on a sample of llama.cpp.

A machine's speed drifts by more than the difference. So each source is compiled with and without
the launcher at the same time and on the same core, and their CPU times are compared. The cache
starts empty. `make benchmark-launcher-overhead` puts cmake and ninja on PATH.
"""

from __future__ import annotations

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from launcher import LAUNCHERS, configure, llama, variables


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    assert process.returncode == 0, f"{process.args} failed"
    return usage.ru_utime + usage.ru_stime


def compile_both_ways(entry: dict[str, str], env: dict[str, str]) -> tuple[float, float]:
    """The CPU seconds of one entry of compile_commands.json, plain and through the launcher."""
    argv = [*shlex.split(entry["command"]), "-MD"]  # as Ninja would run it
    at = argv.index("-o") + 1
    launched = [LAUNCHERS["gpubuild"], *argv[:at], f"{argv[at]}.launched.o", *argv[at + 1 :]]
    options = {"cwd": entry["directory"], "env": env, "stderr": subprocess.DEVNULL}
    both = [subprocess.Popen(each, **options) for each in (argv, launched)]
    plain_seconds, launched_seconds = map(cpu_seconds, both)
    return plain_seconds, launched_seconds


def show(name: str, times: list[tuple[float, float]]) -> None:
    plain, launched = map(sum, zip(*times, strict=True))
    print(f"{name:48} {plain:6.1f} {launched:6.1f} CPU-s {launched / plain - 1:+7.1%}", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=10, help="take one source in so many")
    arguments = parser.parse_args()
    by_language = defaultdict(list)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        case, env, build = llama(folder), variables(folder), folder / "build"
        configure(case, build, "none", "Ninja", env)
        entries = json.loads((build / "compile_commands.json").read_text())
        # The others are generated during the build.
        present = [each for each in entries if os.path.exists(each["file"])]
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
        for entry in sorted(present, key=lambda each: each["output"])[:: arguments.every]:
            times = compile_both_ways(entry, env)
            show(os.path.basename(entry["file"]), [times])
            by_language["CUDA" if entry["file"].endswith(".cu") else "C and C++"].append(times)
    everything = [each for times in by_language.values() for each in times]
    for language, times in (*by_language.items(), ("all", everything)):
        show(f"{language}: {len(times)} sources", times)
    return 0


if __name__ == "__main__":
    sys.exit(main())
