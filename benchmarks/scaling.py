"""Planning and a build with nothing to do, at 100 and at 1,000 sources.

python benchmarks/scaling.py [--work DIR] [--only cpp,cuda,torch] [--against CHECKOUT]

The first run compiles everything, which takes minutes; with --work, later runs reuse that. With
--against, each time is followed by that of another checkout of gpubuild, and by their ratio.
"""

from __future__ import annotations

import argparse
import compileall
import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

SIZES = (100, 1000)
NO_OP_LIMIT_SECONDS = 2.0
TORCH_LIMIT_SECONDS = 1.0
LINEAR_SLACK = 1.2

SOURCES = {
    "cpp": '#include "common.h"\n#include "part{n}.h"\nint f{n}(int x) {{ return x + PART; }}\n',
    "cu": '#include "common.h"\n#include "part{n}.h"\n'
    "__global__ void k{n}(int* x) {{ *x += PART; }}\n",
}
TORCH_SOURCE = """\
#include <torch/extension.h>
torch::Tensor twice(torch::Tensor x) { return x * 2; }
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
"""
PLAN = """\
import sys
from pathlib import Path
from gpubuild.model import Extension, Options, Project, Settings, Source
from gpubuild.pipeline import plan_project
sources = tuple(map(Source, sys.argv[1:]))
settings = Settings(include_dirs=("include",))
extension = Extension("out", Path("out.so").absolute(), sources, "none", "shared", settings)
plan_project(Project(Path.cwd(), (extension,)), Options(arch="9.0"))
"""


def write(path: Path, text: str) -> None:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def generate(root: Path, suffix: str, count: int) -> list[str]:
    write(root / "include/common.h", "#include <cstddef>\n#include <cstdint>\n#include <utility>\n")
    names = [f"src/{n // 25}/part{n}.{suffix}" for n in range(count)]
    for n, name in enumerate(names):
        write(root / name, SOURCES[suffix].format(n=n))
        write((root / name).with_suffix(".h"), f"#define PART {n}\n")
    return names


@dataclass(frozen=True)
class Bench:
    work: Path
    checkouts: list[Path]  # this one comes first

    def best_seconds(self, *arguments: str, repeats: int = 9) -> list[float]:
        """For each checkout, Python's quickest run after a first one. They take turns."""
        times: list[list[float]] = [[] for _ in self.checkouts]
        for _ in range(1 + repeats):
            for index, checkout in enumerate(self.checkouts):
                env = os.environ | {
                    "PYTHONPATH": str(checkout / "src"),
                    "GPUBUILD_CACHE_DIR": str(self.work / f"cache{index}"),
                }
                argv, start = [sys.executable, *arguments], time.perf_counter()
                done = subprocess.run(argv, cwd=self.work, env=env, capture_output=True, text=True)
                times[index].append(time.perf_counter() - start)
                if done.returncode:
                    sys.exit(done.stderr)
        return [min(each[1:]) for each in times]

    def no_op_seconds(self, *arguments: str) -> list[float]:
        command = ("-m", "gpubuild", "compile", *arguments, "-o", "out.so")
        seconds = self.best_seconds(*command)
        self.best_seconds(*command, "--report", "report.json", repeats=1)
        steps = json.loads((self.work / "report.json").read_text())["steps"]
        if not all(step["cached"] for step in steps):
            sys.exit("that was no no-op build")
        return seconds


def shown(seconds: list[float]) -> str:
    ours, *others = seconds
    return f"{ours:.2f}" + "".join(f" against {each:.2f} ({ours / each:.2f}x)" for each in others)


def scale(bench: Bench, label: str, suffix: str, sizes: list[int]) -> bool:
    rows = []
    for count in sizes:
        names = generate(bench.work, suffix, count)
        no_op = bench.no_op_seconds(*names, "-I", "include", "--arch", "9.0")
        planning = bench.best_seconds("-c", PLAN, *names)
        rows.append((planning[0], no_op[0]))
        print(f"| {count:,} {label} sources | {shown(planning)} | {shown(no_op)} |", flush=True)
    growth = [large / small for small, large in zip(rows[0], rows[-1], strict=True)]
    factor = sizes[-1] / sizes[0]
    print(f"| growth for {factor:g}x the sources | {growth[0]:.1f}x | {growth[1]:.1f}x |")
    return max(growth) <= factor * LINEAR_SLACK and rows[-1][1] < NO_OP_LIMIT_SECONDS


def with_torch(bench: Bench) -> bool:
    write(bench.work / "module.cpp", TORCH_SOURCE)
    seconds = bench.no_op_seconds("module.cpp", "--binding", "torch")
    print(f"| one source with torch/extension.h | | {shown(seconds)} |")
    return seconds[0] < TORCH_LIMIT_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, help="keep the sources and their cache here")
    parser.add_argument("--only", default="cpp,cuda,torch")
    parser.add_argument("--sizes", type=int, nargs=2, default=SIZES)
    parser.add_argument("--against", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    checkouts = [Path(__file__).resolve().parent.parent]
    checkouts += [arguments.against.resolve()] if arguments.against else []
    for checkout in checkouts:
        compileall.compile_dir(checkout / "src", quiet=2)  # as an installer would
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench((arguments.work or Path(temporary)).absolute(), checkouts)
        cases = {
            "cpp": lambda: scale(bench, "C++", "cpp", arguments.sizes),
            "cuda": lambda: scale(bench, "CUDA", "cu", arguments.sizes),
            "torch": lambda: with_torch(bench),
        }
        print("| project | planning, s | no-op build, s |\n| --- | --- | --- |")
        missed = [name for name in arguments.only.split(",") if not cases[name]()]
    sys.exit(f"missed the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
