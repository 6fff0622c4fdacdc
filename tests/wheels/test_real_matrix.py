"""An example and torchsort for three real torches and two Pythons, installed from their index.

uv has to find Python 3.11 and 3.12 or download them. The environments and toolkits, about 20 GB,
are kept in .toolchains/wheels.
"""

import json
import shutil
import sys
import time

import pytest
from install_support import without_indexes
from projects import PROJECTS
from table_support import HEAD
from wheels_support import built, serving

from support import REPOSITORY, ran

pytestmark = pytest.mark.torches

CUDA_OF_TORCH = {"2.6": "12.4", "2.9": "12.8", "2.14": "13.0"}
PYTHONS = ("3.11", "3.12")
KEPT = {"GPUBUILD_TOOLKIT_DIR": REPOSITORY / ".toolchains/wheels"}
USE = """\
import importlib.metadata, importlib.util, shutil
import torch, torchsort, torchsort.isotonic_cuda, ocr_ops
assert not importlib.util.find_spec("gpubuild") and not any(map(shutil.which, ["c++", "nvcc"]))
ranks = torchsort.soft_rank(torch.tensor([[8.0, 0.0, 5.0]]), regularization_strength=0.1)
assert ranks.tolist() == [[3, 1, 2]]
square = [[0.0, 0.0], [9.0, 0.0], [9.0, 9.0], [0.0, 9.0]]
assert ocr_ops.quad_nms(torch.tensor([square] * 2), torch.tensor([0.1, 0.9]), 0.5).tolist() == [1]
print(*map(importlib.metadata.version, ["torchsort", "ocr-ops"]))
"""


def build_twice(work, folder):
    flags = [f"--torch={','.join(CUDA_OF_TORCH)}", f"--python={','.join(PYTHONS)}", "--arch=8.0"]
    env = {**KEPT, "GPUBUILD_REPORT": "r.json"}

    def steps(torch, python, *tools):
        return ran(json.loads((work.root / f"r-torch{torch}-py{python}.json").read_text()), *tools)

    for is_first in (True, False):
        started = time.monotonic()
        done = work.gpubuild("wheels", folder, *flags, env=env)
        print(f"{time.monotonic() - started:.0f} s,", done.stderr.partition("gpubuild: summary")[2])
        for torch in CUDA_OF_TORCH:
            if is_first:
                assert steps(torch, PYTHONS[0], "ptxas") and not steps(torch, PYTHONS[1], "ptxas")
            else:
                # uv's hard links for the second Python gave torch's libraries a new ctime.
                assert steps(torch, PYTHONS[0]) == steps(torch, PYTHONS[0], "link")
                assert not steps(torch, PYTHONS[1])


def test_six_wheels_of_each_are_built_once_and_installed_by_pip_and_uv(work, monkeypatch):
    build_twice(work, shutil.copytree(REPOSITORY / "examples/ocr_ops", work.root / "ocr_ops"))
    build_twice(work, PROJECTS["torchsort"].unpack(work.root))
    assert len(built(work)) == 12
    work.gpubuild("index", "wheelhouse", "-o", "site")

    uv = shutil.which("uv")
    environments = {(t, p): work.root / f"{t}-{p}" for t in CUDA_OF_TORCH for p in PYTHONS}
    for (torch, python), venv in environments.items():
        work.run(uv, "venv", "--python", python, venv)
        work.run(uv, "pip", "install", "--python", venv, f"torch=={torch}.*")
    without_indexes(monkeypatch)
    with serving(work.root / "site") as (url, _):
        for (torch, python), venv in environments.items():
            cuda, bare = CUDA_OF_TORCH[torch], {"PATH": venv / "bin", "PYTHONPATH": None}
            pin, label = f"torch=={torch}.*", f"+cu.{cuda}.torch.{torch}"
            index = f"--index-url={url}/simple/cu{cuda.replace('.', '')}/"
            tag = f"-cp{python.replace('.', '')}-"
            wrong = next(w for w in built(work) if tag in w.name and label not in w.name)
            for install in (
                [sys.executable, "-m", "pip", "--python", venv, "install", "--no-cache-dir"],
                [uv, "pip", "install", "--python", venv, "--no-cache"],
            ):
                refusal = work.run(*install, index, pin, wrong, env=bare, status=1).stderr
                assert "conflicting dependencies" in refusal or "unsatisfiable" in refusal
                work.run(*install, index, pin, "torchsort", "ocr-ops", env=bare)
                used = work.run(venv / "bin/python", "-I", "-c", USE, env=bare)
                assert used.stdout.split() == [f"0.1.10{label}", f"0.1.0{label}"]
                work.run(uv, "pip", "uninstall", "--python", venv, "torchsort", "ocr-ops")
            shutil.rmtree(venv)


STABLE_TABLE = """\
binding = "torch"
sources = "op.cpp"
abi3 = "3.10"
torch-stable-abi = "2.9"

[tool.gpubuild.matrix]
torch = ["2.9", "2.14"]
python = ["3.11", "3.12"]
"""
STABLE_OPERATOR = """\
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

void count(StableIValue* stack, uint64_t, uint64_t) {
    stack[0] = from(to<torch::stable::Tensor>(stack[0]).numel());
}
STABLE_TORCH_LIBRARY(pk, m) { m.def("count(Tensor x) -> int"); }
STABLE_TORCH_LIBRARY_IMPL(pk, CPU, m) { m.impl("count", &count); }
"""


def test_one_wheel_for_the_stable_abis_runs_with_each_torch_and_python(work):
    work.write("pyproject.toml", HEAD + STABLE_TABLE)
    check = "import torch\nfrom . import _C\nassert torch.ops.pk.count(torch.ones(2, 3)) == 6"
    work.write("pk/__init__.py", check)
    work.write("op.cpp", STABLE_OPERATOR)
    # The two releases differ in their CUDA, so only a wheel without it serves both.
    done = work.gpubuild("wheels", "--backend=cpu", env=KEPT)
    (wheel,) = built(work)
    assert wheel.name.startswith("pk-1.0+cpu.torch.2.9.stable-cp310-abi3-manylinux")
    assert done.stderr.count("built in torch2.9-py3.11") == 3

    unstable = "#include <ATen/Parallel.h>\nint threads() { return at::get_num_threads(); }\n"
    work.write("op.cpp", STABLE_OPERATOR + unstable)
    done = work.gpubuild("wheels", "--only=torch2.9", env=KEPT, status=1)
    assert "uses what is not part of it:\n        at::get_num_threads()" in done.stderr
