"""The command. It fails on a difference, on an invalid program, or if nothing was narrowed."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import generated
from generated.compare import compare
from generated.programs import generate
from generated.reference import find_compiler
from generated.summary import summarise, verdict


def _arguments():
    parser = argparse.ArgumentParser(
        prog="python -m generated",
        description=generated.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--seed", type=int, nargs="+", help="these seeds, in place of --first and --count")
    add("--first", type=int, default=0, help="the first seed (default: 0)")
    add("--count", type=int, default=500, help="the number of programs (default: 500)")
    add("--show", action="store_true", help="print the programs' files, and build nothing")
    add("--jobs", type=int, default=len(os.sched_getaffinity(0)), help="default: every core")
    add("--seconds", type=float, help="start no program after this time, and sum up the rest")
    add("--keep", type=Path, metavar="DIR", help="build in a new folder below DIR, and leave it")
    arguments = parser.parse_args()
    if min(arguments.count, arguments.jobs) < 1 or min(arguments.seed or [arguments.first]) < 0:
        parser.error("--count and --jobs must be at least 1, and a seed at least 0")
    return arguments


def _run(programs, root, arguments):
    start, results, compiler = time.monotonic(), [], find_compiler()
    print(
        f"torch {compiler.torch_version}, {' '.join(compiler.command[:2])}, in {root}", flush=True
    )
    for result in compare(programs, compiler, root, arguments.jobs, arguments.seconds):
        results.append(result)
        progress = f"[{len(results)}/{len(programs)}, {time.monotonic() - start:.0f} s]"
        print(f"{progress} seed {result.program.seed}: {verdict(result)}", flush=True)
    print(summarise(results, len(programs)))
    # A run in which nothing was narrowed has compared the compiler with itself.
    tested = len(results) == len(programs) and any(each.narrowed.is_narrowed for each in results)
    return 0 if tested and not any(each.invalid or each.differs for each in results) else 1


def main():
    arguments = _arguments()
    seeds = arguments.seed or range(arguments.first, arguments.first + arguments.count)
    programs = [generate(seed) for seed in dict.fromkeys(seeds)]
    if arguments.show:
        print("\n".join(program.listing() for program in programs))
        return 0
    if arguments.keep:
        arguments.keep.mkdir(parents=True, exist_ok=True)
        return _run(programs, Path(tempfile.mkdtemp(dir=arguments.keep.resolve())), arguments)
    with tempfile.TemporaryDirectory(prefix="generated-") as root:
        return _run(programs, Path(root), arguments)


if __name__ == "__main__":
    sys.exit(main())
