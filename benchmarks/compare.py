"""Build real projects with torch's builder and with gpubuild, and print the ratios.

    python benchmarks/compare.py torchsort --arch "8.0;8.6;9.0"

Cases: `cold` starts with an empty cache; `edit` then changes one kernel body and adds a line to
it; `warm` builds a clean tree at the same path; `moved` builds a clean tree in another folder.
The last two are only for builders with a cache.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import builders
from measure import measure
from projects import PROJECTS, RealProject

from gpubuild.environment import Environment
from gpubuild.machine.python import find_python
from gpubuild.machine.torch import find_torch

CASES = ("cold", "edit", "warm", "moved")
METRICS = ("wall_seconds", "cpu_seconds", "step_peak_mb")
Row = dict[str, Any]


def run_cases(
    project: RealProject, name: str, cases: list[str], arch: str, python: str = sys.executable
) -> Iterator[Row]:
    torch = find_torch(find_python(Environment.current(), python))
    if torch is None:
        raise SystemExit(f"{python} has no torch")
    with (
        tempfile.TemporaryDirectory(prefix="bench") as temporary,
        builders.builder(name, Path(temporary), python) as builder,
    ):
        folder = Path(temporary)
        env = {**os.environ, **project.env, **builder.env, "TORCH_CUDA_ARCH_LIST": arch}
        env["PATH"] = os.pathsep.join([str(Path(python).parent), env["PATH"]])
        cores = len(os.sched_getaffinity(0))
        env |= {"MAX_JOBS": str(cores), "GPUBUILD_ARCH": arch}
        root = folder
        for case in (case for case in CASES if case in cases or case == "cold"):
            if case == "edit":
                if project.kernel_edit is None:
                    continue
                edit = project.kernel_edit
                dataclasses.replace(edit, new=f"{edit.new}\n").apply(root)
            elif case != "cold" and name in builders.WITHOUT_CACHE:
                continue
            else:
                parent = folder / ("elsewhere" if case == "moved" else "tree")
                shutil.rmtree(parent, ignore_errors=True)
                root = project.unpack(parent)
                if name != "gpubuild" and project.baseline_edit:
                    project.baseline_edit.apply(root)
            command = [*builder.prefix, *project.command]
            result = measure(command, root, env, folder / "log", builder.server)
            setting = f"torch {torch.version.partition('+')[0]}, arch {arch}, {cores} cores"
            labels = {"project": project.name, "case": case, "setting": setting, "builder": name}
            yield labels | dataclasses.asdict(result)


def print_table(rows: list[Row]) -> None:
    """Each ratio is that builder's figure over gpubuild's, so above 1 favours gpubuild."""
    latest = {(r["setting"], r["case"], r["project"], r["builder"]): r for r in rows}
    by_group: dict[tuple[str, str, str], list[list[float]]] = {}
    print("| setting | case | project | builder | wall s | CPU s | step MB | wall | CPU | memory |")
    print("| --- " * 10 + "|")
    for (setting, case, project, name), row in sorted(latest.items()):
        ours = latest.get((setting, case, project, "gpubuild"))
        shown = ["", "", ""]
        if ours and name != "gpubuild":
            ratios = [row[m] / ours[m] if ours[m] else 0.0 for m in METRICS]
            shown = [f"{ratio:.1f}x" if ratio else "" for ratio in ratios]
            by_group.setdefault((setting, case, name), []).append(ratios)
        cells = [setting, case, project, name, *(f"{row[m]:.1f}" for m in METRICS), *shown]
        print("| " + " | ".join(cells) + " |")
    for (setting, case, name), group in by_group.items():
        if len(group) > 1:
            wall, cpu = (geometric_mean(ratios[i] for ratios in group) for i in (0, 1))
            print(f"{setting}, {case}, {name}: geometric mean {wall:.1f}x wall, {cpu:.1f}x CPU")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("projects", nargs="*", metavar="PROJECT", help=", ".join(PROJECTS))
    parser.add_argument("--arch", default="9.0")
    parser.add_argument(
        "--builders", nargs="+", choices=builders.NAMES, default=["torch", "gpubuild"]
    )
    parser.add_argument(
        "--python", type=os.path.abspath, default=sys.executable, help="the one whose torch is used"
    )
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["cold"])
    parser.add_argument("--results", type=Path, help="append rows here and tabulate them all")
    args = parser.parse_args()
    if unknown := set(args.projects) - set(PROJECTS):
        parser.error(f"unknown project: {', '.join(sorted(unknown))}")
    rows: list[Row] = []
    if args.results and args.results.exists():
        rows = [json.loads(line) for line in args.results.read_text().splitlines()]
    for project in args.projects:
        for name in args.builders:
            for row in run_cases(PROJECTS[project], name, args.cases, args.arch, args.python):
                rows.append(row)
                print(json.dumps(row), file=sys.stderr, flush=True)
                if args.results:
                    with args.results.open("a") as results:
                        print(json.dumps(row), file=results)
    print_table(rows)


if __name__ == "__main__":
    main()
