"""Builds and runs programs both ways, on every core."""

import json
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from itertools import zip_longest

from generated import loader, reference
from generated.programs import PROBE_END, Program

_BATCH_SIZE = 60
_BUILD_TIME_LIMIT = 900


@dataclass
class Narrowed:
    """What came of gpubuild's build of one program."""

    output: str
    is_narrowed: bool = False
    reason: str = ""
    setbacks: list[str] = field(default_factory=list)  # the attempts that gpubuild gave up

    @property
    def fallback(self):
        """Why it was not narrowed at the first attempt, or nothing if it was."""
        return next(iter(self.setbacks), "" if self.is_narrowed else self.reason or "no reason")


@dataclass
class Result:
    program: Program
    narrowed: Narrowed
    written: str = ""
    invalid: str = ""  # why the program does not work as written, which is the generator's fault

    @property
    def differs(self):
        return not self.invalid and self.narrowed.output != self.written

    @property
    def differing_kinds(self):
        """The labels of the probes whose outputs differ, if the narrowed program ran."""
        if PROBE_END not in self.narrowed.output:
            return []
        outputs = (text.split(PROBE_END) for text in (self.written, self.narrowed.output))
        probes = zip_longest(self.program.kinds, *outputs)
        return [kinds for kinds, written, narrowed in probes if kinds and written != narrowed]


def _environment(root):
    """The caller's, less the variables that could switch narrowing off, with a new cache."""
    variables = {k: v for k, v in os.environ.items() if not k.startswith("GPUBUILD_")}
    if paths := variables.get("PYTHONPATH"):  # gpubuild runs in another folder
        variables["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, paths.split(os.pathsep)))
    return {**variables, "GPUBUILD_CACHE_DIR": str(root / "cache")}


def _setbacks(report):
    found = []
    for step in report["steps"]:
        if step["status"] == "failed":
            errors = (line for line in step["output"].splitlines() if "error" in line)
            found.append(f"{step['tool']} failed: {next(errors, '').rpartition('error: ')[2]}")
    if sum(step["tool"] == "link" for step in report["steps"]) > 1:
        found.append("it was linked twice")
    return found


def _run_narrowed(program, root):
    folder = root / program.name
    library, report_path = folder / f"{program.name}.so", folder / "report.json"
    command = [sys.executable, "-m", "gpubuild", "compile", program.source, "--binding", "torch"]
    command += ["-o", library, "--report", report_path]
    for flag, path in program.search_path:
        command += ["-I", path] if flag == "-I" else [f"--host-flag={flag}{path}"]
    if shutil.which("ld.gold"):  # the default linker takes a second to read torch's libraries
        command.append("--link-flag=-fuse-ld=gold")
    try:
        done = subprocess.run(
            [*command, "--", "-O0"],
            cwd=folder,
            env=_environment(root),
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_BUILD_TIME_LIMIT,
        )
    except subprocess.TimeoutExpired:
        return Narrowed("gpubuild did not finish", reason="gpubuild did not finish")
    if done.returncode:
        return Narrowed(f"gpubuild failed:\n{done.stderr[-3000:]}", reason="gpubuild failed")
    report = json.loads(report_path.read_text())
    source = report["sources"][-1]
    output = loader.run(library, program.entry)
    return Narrowed(output, source["narrowed"], source["reason"], _setbacks(report))


def _run_as_written(compiler, programs, root):
    """For each seed, the output and why it is invalid."""
    library, errors = reference.build_as_written(compiler, programs, root)
    outcomes = {seed: ("", error) for seed, error in errors.items()}
    for program in programs:
        if program.seed not in errors:
            output = loader.run(library, program.entry)
            outcomes[program.seed] = (output, "" if output.endswith(PROBE_END) else output)
    return outcomes


def compare(programs, compiler, root, jobs, seconds=None):
    """Yields a result for each program as it finishes. None is started after `seconds`."""
    start = time.monotonic()

    def narrowed_in_time(program):
        if seconds is None or time.monotonic() - start < seconds:
            return _run_narrowed(program, root)

    for program in programs:
        program.write(root / program.name)
    pool = ThreadPoolExecutor(jobs)
    try:
        references = {}
        for batch in reference.batches(programs, _BATCH_SIZE):
            future = pool.submit(_run_as_written, compiler, batch, root)
            references |= {program.seed: future for program in batch}
        builds = {pool.submit(narrowed_in_time, program): program for program in programs}
        for future in as_completed(builds):
            if narrowed := future.result():
                program = builds[future]
                yield Result(program, narrowed, *references[program.seed].result()[program.seed])
    finally:
        pool.shutdown(cancel_futures=True)
