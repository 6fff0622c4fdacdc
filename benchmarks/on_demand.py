"""--on-demand against torch's builder on unedited projects, for docs/on-demand.md.

    python benchmarks/on_demand.py causal-conv1d mamba-ssm flash-attn flash-attn-4-archs

All the builds run at once, so that both builders see the same load, and their CPU times are
compared. Launches are timed afterwards, on a quiet machine. It needs ninja and cuobjdump, and a
GPU for the parts `launches` and `tests`.
"""

from __future__ import annotations

import argparse
import itertools
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from builders import builder
from measure import measure
from on_demand_code import count_same_code, time_first_uses
from projects import LARGE_PROJECTS, PROJECTS, Edit, RealProject

HERE = Path(__file__).resolve().parent
PARTS = ("builds", "first-uses", "launches", "code", "tests")


@dataclass(frozen=True)
class Case:
    project: RealProject
    forward: tuple[str, str]  # the source of its forward kernels for fp16, and their name
    env: dict[str, str] = field(default_factory=dict)
    arch: str = "9.0"
    baseline_edit: Edit | None = None  # torch's builder cannot override a hard-coded list of archs
    sample: tuple[str, ...] = ()  # the CUDA sources that torch's builder compiles, if not all
    own_tests: str = ""  # the arguments of on_demand_own_tests.py
    tests_edit: Edit | None = None


def _flash_sources(*names: str) -> tuple[str, ...]:
    return tuple(f"flash_{name}_sm80.cu" for name in names)


_FLASH = {"FLASH_ATTENTION_FORCE_BUILD": "TRUE"}
_FLASH_FORWARD = ("flash_fwd_hdim64_fp16_sm80.cu", "flash_fwd_kernel")
CASES = {
    "causal-conv1d": Case(
        PROJECTS["causal-conv1d"],
        ("causal_conv1d_fwd.cu", "fwd_kernel"),
        baseline_edit=PROJECTS["causal-conv1d"].baseline_edit,
        own_tests="tests/test_causal_conv1d.py 16 test_causal_conv1d test_causal_conv1d_update",
    ),
    "mamba-ssm": Case(
        LARGE_PROJECTS["mamba-ssm"],
        ("selective_scan_fwd_fp16.cu", "selective_scan_fwd_kernel"),
        {"MAMBA_FORCE_BUILD": "TRUE"},
        baseline_edit=Edit("setup.py", "+ cc_flag\n            ),", "),"),
        own_tests="tests/test_generation.py 1 test_generation",
        # The sdist tests only Mamba2, which is written in Triton and launches none of the kernels.
        tests_edit=Edit("tests/test_generation.py", 'layer="Mamba2"', 'layer="Mamba1"'),
    ),
    "flash-attn": Case(
        LARGE_PROJECTS["flash-attn"],
        _FLASH_FORWARD,
        {**_FLASH, "FLASH_ATTN_CUDA_ARCHS": "90"},
        sample=_flash_sources(
            *("fwd_hdim64_fp16", "bwd_hdim64_fp16", "fwd_split_hdim32_bf16_causal"),
            *("fwd_hdim128_bf16_causal", "bwd_hdim128_bf16_causal", "fwd_split_hdim192_fp16"),
        ),
        own_tests="tests/test_flash_attn.py 12 test_flash_attn_output test_flash_attn_causal"
        " test_flash_attn_varlen_output test_flash_attn_kvcache",
    ),
    "flash-attn-4-archs": Case(
        LARGE_PROJECTS["flash-attn"],
        _FLASH_FORWARD,
        _FLASH,
        arch="8.0;9.0;10.0;12.0",
        sample=_flash_sources("fwd_hdim64_fp16"),
    ),
}


@dataclass(frozen=True)
class Build:
    root: str
    env: dict[str, str]
    cpu_seconds: float
    remark: str


def _sampling(case: Case, folder: Path, limit: float) -> dict[str, str]:
    ninja = folder / "bin/ninja"
    ninja.parent.mkdir()
    command = shlex.join([sys.executable, str(HERE / "sampling_ninja.py")])
    ninja.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
    ninja.chmod(0o755)
    return {
        "PATH": f"{ninja.parent}{os.pathsep}{os.environ['PATH']}",
        "LDFLAGS": "-Wl,-z,lazy",
        "REAL_NINJA": shutil.which("ninja") or "ninja",
        "SAMPLE": " ".join(case.sample),
        "SAMPLE_LIMIT": str(limit),
        "SAMPLE_TIMES": str(folder / "times.json"),
    }


def _build(case: Case, name: str, folder: Path, limit: float) -> Build:
    record = folder / "build.json"
    if record.exists():
        return Build(**json.loads(record.read_text()))
    folder.mkdir(parents=True)
    root = case.project.unpack(folder)
    env = {**os.environ, **case.project.env, **case.env, "TORCH_CUDA_ARCH_LIST": case.arch}
    if name == "gpubuild":
        env |= {"GPUBUILD_ON_DEMAND": "1", "GPUBUILD_ARCH": case.arch}
        env["GPUBUILD_REPORT"] = str(folder / "report.json")
        if case.tests_edit:
            case.tests_edit.apply(root)
    else:
        env |= _sampling(case, folder, limit) if case.sample else {}
        if case.baseline_edit:
            case.baseline_edit.apply(root)
    with builder(name, folder) as chosen:
        env |= chosen.env
        # torch's compiles are few and long, so the run is shortest if they go first.
        priority = ["nice"] if name == "gpubuild" else []
        argv = [*priority, *chosen.prefix, *case.project.command]
        taken = measure(argv, root, env, folder / "log")
    size = sum(path.stat().st_size for path in root.glob("*.so")) / 1e6
    seconds, remark = taken.cpu_seconds, f"{taken.wall_seconds:.0f} s wall, {size:.0f} MB"
    if name == "gpubuild":
        by_tool: dict[str, float] = {}
        for step in json.loads((folder / "report.json").read_text())["steps"]:
            by_tool[step["tool"]] = by_tool.get(step["tool"], 0) + step["seconds"]
        remark += "; " + ", ".join(f"{tool} {each:.0f}" for tool, each in by_tool.items())
    elif case.sample:
        sampled = json.loads((folder / "times.json").read_text())
        times = sampled["times"].values()
        mean = statistics.mean(each for each, _ in times)
        # The time of a compile that was killed is not among that of the script's children.
        seconds += mean * sampled["sources"] - sum(each for each, ended in times if ended)
        listed = (
            f"{n} {'' if done else 'over '}{s:.0f}" for n, (s, done) in sampled["times"].items()
        )
        remark = f"estimated from {', '.join(listed)}"
    print(f"{case.project.name}, {name}: {seconds:.0f} CPU-s ({remark})", flush=True)
    build = Build(str(root), env, seconds, remark)
    record.write_text(json.dumps(asdict(build)))
    return build


def _call(case: Case, build: Build) -> dict[str, dict[str, float]]:
    argv = [sys.executable, HERE / "on_demand_calls.py", case.project.name, "results.pt"]
    done = subprocess.run(argv, cwd=build.root, env=build.env, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def _compare_launches(case: Case, ours: Build, theirs: Build | None) -> None:
    shutil.rmtree(ours.env["GPUBUILD_CACHE_DIR"], ignore_errors=True)  # the library is enough
    cold = _call(case, ours)
    if theirs is None:
        print(*(f"  {name}: first {each['first']:.2f} s" for name, each in cold.items()), sep="\n")
        return
    rounds = [(_call(case, theirs), _call(case, ours)) for _ in range(2)]
    expected, found = (torch.load(f"{each.root}/results.pt") for each in (theirs, ours))
    for name in cold:
        first, ms = (
            [min(pair[side][name][figure] for pair in rounds) for side in (0, 1)]
            for figure in ("first", "ms")
        )
        difference = (expected[name].float() - found[name].float()).abs().max().item()
        print(
            f"  {name}: first {cold[name]['first']:.2f} s; cached {first[1]:.3f} s against"
            f" {first[0]:.3f} s; runs in {ms[1]:.3f} ms against {ms[0]:.3f} ms"
            f" ({ms[1] / ms[0] - 1:+.1%}); results differ by {difference:g}",
            flush=True,
        )


def _time_first_uses(case: Case, ours: Build) -> str:
    shutil.rmtree(ours.env["GPUBUILD_CACHE_DIR"], ignore_errors=True)
    seconds = time_first_uses(next(Path(ours.root).glob("*.so")), *case.forward, ours.env)
    return "first uses take " + ", ".join(f"{each:.1f} s" for each in seconds)


def _count_code(ours: Build, theirs: Build) -> str:
    libraries = (next(Path(each.root).glob("*.so")) for each in (ours, theirs))
    return "{} of {} kernels have the ordinary machine code".format(
        *count_same_code(*libraries, ours.env)
    )


def _run_own_tests(case: Case, ours: Build) -> str:
    argv = [sys.executable, HERE / "on_demand_own_tests.py", *case.own_tests.split()]
    done = subprocess.run(argv, cwd=ours.root, env=ours.env, stdout=subprocess.PIPE, text=True)
    return f"own tests: {done.stdout.splitlines()[-1:]}"


def _report(name: str, ours: Build, theirs: Build | None, part: str) -> None:
    case = CASES[name]
    if part == "builds" and theirs:
        print(f"{name}: {theirs.cpu_seconds / ours.cpu_seconds:.1f}x", flush=True)
    elif part == "first-uses":
        print(f"{name}: {_time_first_uses(case, ours)}", flush=True)
    elif part == "launches" and case.own_tests:
        print(f"{name}:", flush=True)
        _compare_launches(case, ours, theirs)
    elif part == "code" and theirs:
        print(f"{name}: {_count_code(ours, theirs)}", flush=True)
    elif part == "tests" and case.own_tests:
        print(f"{name}: {_run_own_tests(case, ours)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--no-baseline", action="store_true", help="build only with gpubuild")
    parser.add_argument("--limit", type=float, default=3600, help="seconds for a sampled source")
    parser.add_argument("--folder", type=Path, help="keep the builds here, and use them again")
    arguments = parser.parse_args()
    builders = ["gpubuild"] if arguments.no_baseline else ["gpubuild", "torch"]
    with tempfile.TemporaryDirectory() as scratch:
        folder = (arguments.folder or Path(scratch)).resolve()

        def build(wanted: tuple[str, str]) -> Build:
            return _build(CASES[wanted[0]], wanted[1], folder.joinpath(*wanted), arguments.limit)

        wanted = list(itertools.product(arguments.cases, builders))
        with ThreadPoolExecutor(len(wanted)) as pool:
            builds = dict(zip(wanted, pool.map(build, wanted), strict=True))
        for part, name in itertools.product(arguments.parts, arguments.cases):
            _report(name, builds[name, "gpubuild"], builds.get((name, "torch")), part)


if __name__ == "__main__":
    main()
