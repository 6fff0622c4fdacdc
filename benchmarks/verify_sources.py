"""Narrow real sources one by one, check each with --verify, and count the fallbacks.

    python benchmarks/verify_sources.py                     every source in real_sources.py
    python benchmarks/verify_sources.py gsplat '*.cu'       a project, and a pattern
    python benchmarks/verify_sources.py --no-verify         only narrow and compile

Results are appended to a file, and a source that is in it is not compiled again. The exit status
is 1 if a source fails, or if too few of those with an umbrella header need no fallback.
"""

from __future__ import annotations

import argparse
import fnmatch
import functools
import json
import os
import re
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from projects import LARGE_PROJECTS, PROJECTS
from real_sources import SOURCES, RealSource

from gpubuild.torch import include_paths

UMBRELLA_HEADER = re.compile(r"/(torch/(extension|torch|all|types|script|python)|ATen/ATen)\.h\s")
LEAST_SHARE_WITHOUT_FALLBACK = 0.9


@dataclass
class Outcome:
    source: str
    with_verify: bool
    torch: str = ""
    umbrella: bool = False
    narrowed: bool = False
    no_fallback: bool = False
    verified: bool = False
    reason: str = ""
    error: str | None = None
    seconds: float = 0.0

    @property
    def failed(self) -> bool:
        return bool(self.error) or (self.with_verify and self.narrowed and not self.verified)

    def __str__(self) -> str:
        verdict = "FAILED" if self.failed else "verified" if self.verified else "compiled"
        way = "narrowed" if self.no_fallback else "fell back" if self.narrowed else "as written"
        header = "umbrella" if self.umbrella else "-"
        line = f"{verdict:8} {way:10} {header:8} {self.seconds:4.0f} s  {self.source}"
        details = [] if self.no_fallback else [self.reason]
        details += (self.error or "").splitlines()[:12]
        return "\n    ".join([line, *(each[:240] for each in details if each)])


@functools.cache
def toolkit_options() -> list[str]:
    """A C++ source gets CUDA's headers from its project's kernels, which it lacks here."""
    return [f"-I{folder}" for folder in include_paths("cuda", torch_include_dirs=False)]


class Build:
    """One source, compiled by itself in a folder of its own."""

    def __init__(self, source: RealSource, root: Path, folder: Path, arch: str) -> None:
        self.source, self.root, self.folder, self.arch = source, root, folder, arch
        folder.mkdir(parents=True)

    def run(self, cache: Path, *more: str) -> dict[str, Any]:
        """gpubuild's report. A run that left none gets one that holds its last words."""
        source, report = self.source, self.folder / f"report{''.join(more)}.json"
        command = [sys.executable, "-m", "gpubuild", "compile", source.path, *source.options]
        command += [] if source.is_cuda else toolkit_options()
        command += ["--binding", "torch", "--arch", self.arch, "-j1"]
        command += ["--emit", "obj", "-o", str(self.folder / "unit.o"), "--report", str(report)]
        command += ["--depfile", str(self.folder / "unit.d"), *more]
        command += ["--", *source.device_flags] if source.is_cuda else []
        # --verify leaves the code of a failure in the temporary folder.
        env = os.environ | {"GPUBUILD_CACHE_DIR": str(cache), "TMPDIR": str(self.folder)}
        done = subprocess.run(
            command, cwd=self.root, env=env, capture_output=True, text=True, errors="replace"
        )
        result: dict[str, Any] = {"decisions": [], "sources": [], "steps": [], "notes": []}
        result |= json.loads(report.read_text()) if report.exists() else {}
        if done.returncode and not result.get("error"):
            result["error"] = done.stderr[-1500:] or f"exit status {done.returncode}"
        return result

    def check(self, cache: Path, with_verify: bool) -> Outcome:
        """Build it as a user would, and then with --verify, which finds that build in the cache."""
        start, outcome = time.monotonic(), Outcome(self.source.name, with_verify)
        report = self.run(cache)
        decisions = {each["topic"]: each["value"] for each in report["decisions"]}
        outcome.torch, outcome.error = decisions.get("torch", ""), report.get("error")
        if not outcome.error:
            (built,) = report["sources"]
            outcome.narrowed, outcome.reason = built["narrowed"], built["reason"]
            step_failed = any(step["status"] == "failed" for step in report["steps"])
            outcome.no_fallback = outcome.narrowed and not step_failed
            outcome.umbrella = bool(UMBRELLA_HEADER.search((self.folder / "unit.d").read_text()))
        if with_verify and outcome.narrowed:
            report = self.run(cache, "--verify")
            outcome.verified = any(note.startswith("verified") for note in report["notes"])
            outcome.error = report.get("error")
            if not outcome.verified and not outcome.error:
                outcome.error = f"--verify compared nothing: {report['sources'][0]['reason']}"
        outcome.seconds = time.monotonic() - start
        return outcome

    def keep_evidence(self, failures: Path) -> None:
        failures.mkdir(parents=True, exist_ok=True)
        files = [*self.folder.glob("report*.json"), *self.folder.glob("gpubuild-verify-*/*")]
        name = f"{self.source.name.replace('/', '_')}.tar.xz"
        with tarfile.open(failures / name, "w:xz", preset=2) as archive:
            for file in files:
                archive.add(file, file.name)


def select(patterns: Sequence[str]) -> list[RealSource]:
    """The slowest come first, so that no core is left to finish a long one alone."""
    chosen: set[RealSource] = set()
    for pattern in patterns or ["*"]:
        found = [s for s in SOURCES if s.project == pattern or fnmatch.fnmatch(s.name, pattern)]
        if not found:
            raise SystemExit(f"no source matches {pattern}; --list shows them all")
        chosen.update(found)
    return sorted((each for each in SOURCES if each in chosen), key=lambda each: not each.is_cuda)


def read_results(path: Path, with_verify: bool) -> dict[str, Outcome]:
    lines = path.read_text(encoding="utf-8").splitlines() if path.exists() else []
    outcomes = [Outcome(**json.loads(line)) for line in lines]
    return {each.source: each for each in outcomes if each.with_verify == with_verify}


def run_all(sources: Sequence[RealSource], options: argparse.Namespace, work: Path) -> None:
    deadline = time.monotonic() + options.minutes * 60
    projects = PROJECTS | LARGE_PROJECTS
    roots = {name: projects[name].unpack(work) for name in {each.project for each in sources}}

    def check(source: RealSource) -> Outcome | None:
        if time.monotonic() > deadline:
            return None
        build = Build(source, roots[source.project], work / "builds" / source.name, options.arch)
        outcome = build.check(work / "cache", options.verify)
        if outcome.failed or not outcome.no_fallback:
            build.keep_evidence(options.failures)
        return outcome

    options.results.parent.mkdir(parents=True, exist_ok=True)
    pool = ThreadPoolExecutor(options.jobs)
    try:
        for future in as_completed([pool.submit(check, source) for source in sources]):
            if outcome := future.result():
                with options.results.open("a", encoding="utf-8") as results:
                    print(json.dumps(asdict(outcome)), file=results)
                print(outcome, flush=True)
    finally:
        pool.shutdown(cancel_futures=True)


def summarise(outcomes: Sequence[Outcome], selected: int) -> bool:
    """Print the totals, and say whether they are good enough."""
    umbrella = [each for each in outcomes if each.umbrella]
    clean = sum(each.no_fallback for each in umbrella)
    failed = [each.source for each in outcomes if each.failed]
    releases = ", ".join(sorted({each.torch for each in outcomes if each.torch}))
    print(f"\n{len(outcomes)} of {selected} sources were tried, with torch {releases}")
    print(f"narrowed: {sum(each.narrowed for each in outcomes)}")
    print(f"verified: {sum(each.verified for each in outcomes)}")
    print(f"with an umbrella header and no fallback: {clean} of {len(umbrella)}")
    print(f"failed: {len(failed)}", *failed, sep="\n    ")
    is_complete = len(outcomes) == selected
    return is_complete and not failed and clean >= LEAST_SHARE_WITHOUT_FALLBACK * len(umbrella)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("patterns", nargs="*", metavar="PATTERN", help="a project, or a glob for PROJECT/PATH")
    add("--list", action="store_true", help="print the selected sources, and compile nothing")
    add("--download", action="store_true", help="fetch their projects, and compile nothing")
    add("--no-verify", dest="verify", action="store_false", help="only narrow and compile")
    add("--results", type=Path, default="build/verify/results.jsonl", help="JSON lines")
    add("--failures", type=Path, default="build/verify/failures", help="where their code is kept")
    add("--retry", action="store_true", help="compile again what failed or fell back")
    add("--minutes", type=float, default=float("inf"), help="start no source after this long")
    add("--arch", default="9.0")
    add("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def main() -> int:
    options = parse_arguments()
    selected = select(options.patterns)
    if options.list:
        print(*(source.name for source in selected), sep="\n")
        return 0
    if options.download:
        for name in sorted({source.project for source in selected}):
            print((PROJECTS | LARGE_PROJECTS)[name].sdist())
        return 0
    done = read_results(options.results, options.verify)
    if options.retry:
        done = {name: each for name, each in done.items() if each.no_fallback and not each.failed}
    with tempfile.TemporaryDirectory(prefix="verify-sources-") as work:
        run_all([source for source in selected if source.name not in done], options, Path(work))
    results = read_results(options.results, options.verify)
    outcomes = [results[source.name] for source in selected if source.name in results]
    return 0 if summarise(outcomes, len(selected)) else 1


if __name__ == "__main__":
    sys.exit(main())
