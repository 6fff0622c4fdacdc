"""How near a cold build on many cores comes to the least time that its steps allow.

    python benchmarks/many_cores.py [PROJECT...]

That bound is the longest chain of steps, or the CPU time over the cores, whichever is more. With no
project it builds generated torch sources, of which the last is long and no larger than the others.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from builders import builder
from measure import measure
from projects import PROJECTS

from gpubuild.engine.resources import usable_cores

GENERATED_SOURCES, LONG_INSTANCES = 40, 150
SOURCE = """\
#include <ATen/ATen.h>
#include "cases.h"
template <int Shift> __global__ void filter{n}(const float* in, float* out, int size) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = 0;
#pragma unroll
  for (int k = 0; k < 16; ++k) sum += sinf(in[(i + k + Shift) % size] * {n}.5f) * expf(sum + k);
  out[i] = sum;
}}
at::Tensor launch{n}(const at::Tensor& x, int shift) {{
  auto y = at::empty_like(x);
  int size = x.numel();
#define CASE(N) \\
  if (shift == N) filter{n}<N><<<size / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), size);
  {cases}
  return y;
}}
"""


def _generate(root: Path) -> list[str]:
    """Write the sources, and give the command that builds them."""
    names = [f"filter{n:02}.cu" for n in range(GENERATED_SOURCES)]
    for n, name in enumerate(names):
        is_long = name == names[-1]
        macro = "MANY" if is_long else "SOME"  # the files must have one size, or it is a hint
        (root / name).write_text(SOURCE.format(n=f"{n:02}", cases=f"{macro}_CASES"))
    counts = {"SOME": 2, "MANY": LONG_INSTANCES}
    macros = (
        f"#define {name}_CASES {' '.join(f'CASE({n})' for n in range(count))}\n"
        for name, count in counts.items()
    )
    (root / "cases.h").write_text("".join(macros))
    options = ["--binding", "torch", "-o", "filters.so"]
    return [sys.executable, "-m", "gpubuild", "compile", *names, *options]


def run(name: str | None, folder: Path) -> None:
    cores, report = usable_cores(), folder / "report.json"
    with builder("gpubuild", folder) as chosen:
        env = {**os.environ, **chosen.env, "GPUBUILD_ARCH": "9.0", "GPUBUILD_REPORT": str(report)}
        env["GPUBUILD_JOBS"] = str(cores)
        if name:
            project = PROJECTS[name]
            root, command = project.unpack(folder), [*chosen.prefix, *project.command]
            env |= project.env
        else:
            root, command = folder, _generate(folder)
        taken = measure(command, root, env, folder / "log")
    built = json.loads(report.read_text())
    seconds = {step["id"]: step["seconds"] for step in built["steps"]}
    chain, share = sum(map(seconds.get, built["critical_path"])), taken.cpu_seconds / cores
    print(
        f"{name or 'generated'}, {len(built['sources'])} sources, {cores} cores:"
        f" {taken.wall_seconds:.1f} s; longest chain {chain:.1f} s; CPU time over cores"
        f" {share:.1f} s; {taken.wall_seconds / max(chain, share):.2f}x the bound",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("projects", nargs="*", metavar="PROJECT", help=", ".join(PROJECTS))
    parser.add_argument("--folder", type=Path, help="keep the builds and their reports here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in arguments.projects or [None]:
            folder = (arguments.folder or Path(scratch)).resolve() / (name or "generated")
            folder.mkdir(parents=True)
            run(name, folder)


if __name__ == "__main__":
    main()
