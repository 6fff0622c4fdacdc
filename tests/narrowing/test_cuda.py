"""A CUDA source that includes torch's headers, narrowed for the host and for the device."""

import json
from pathlib import Path

import pytest

from support import ran

KERNEL = Path(__file__).with_name("kernel.cu")
BUILD = ("compile", KERNEL, "--binding", "torch", "-o", "kernel.so")


@pytest.mark.slow
def test_a_kernel_verifies(work):
    report = work.build(*BUILD, "--arch", "9.0", "--verify")
    assert report["sources"][0]["narrowed"]
    assert any("verified" in note and "sm_90 match" in note for note in report["notes"])


def test_a_kernel_loads_and_needs_no_torch_import_to_rebuild(work):
    assert work.build(*BUILD, "--arch", "9.0")["sources"][0]["narrowed"]
    assert work.python("import torch, kernel; print(kernel.scaled.__name__)") == "scaled"
    env = {"PYTHONPROFILEIMPORTTIME": "1", "GPUBUILD_REPORT": "again.json"}
    again = work.gpubuild(*BUILD, "--arch", "9.0", env=env)
    # Python logs each import as `import time: 12 | 34 | module`.
    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
    assert "gpubuild.pipeline" in imported and "torch" not in imported
    assert ran(json.loads((work.root / "again.json").read_text())) == []


@pytest.mark.gpu
def test_a_narrowed_kernel_runs(work):
    assert work.build(*BUILD)["sources"][0]["narrowed"]
    code = "import torch, kernel; print(kernel.scaled(torch.arange(3.).cuda().half()).tolist())"
    assert work.python(code) == "[1.0, 12.0, 23.0]"
