import os
import runpy
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

from support import REPOSITORY

HERE = Path(__file__).parent
COMPARISON = HERE / "mx_comparison.py"
NO_TOOLKIT = {"CUDA_HOME": "/no/toolkit/here"}
needs_cargo = pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")


@pytest.fixture
def example(work):
    left_out = shutil.ignore_patterns("target", "build", "mx.ptx*", "*.egg-info")
    shutil.copytree(
        REPOSITORY / "examples/mx_quant", work.root, ignore=left_out, dirs_exist_ok=True
    )
    return work


def compare(example, random_blocks, env=None):
    path = os.pathsep.join([str(example.root), os.environ.get("PYTHONPATH", "")])
    env = {"PYTHONPATH": path, **(env or {})}
    return example.run(sys.executable, COMPARISON, random_blocks, env=env).stdout.strip()


@pytest.mark.gpu
def test_the_seven_kernels_match_numpy_bit_for_bit(example):
    example.gpubuild("build", "--inplace")
    assert compare(example, 30_000) == "equal"


def test_the_source_of_the_kernels_matches_numpy_on_the_cpu(example):
    pytest.importorskip("cuda.bindings")
    example.gpubuild("build", "--inplace", "--arch", "9.0")
    (example.root / "driver").mkdir()
    flags = ["-std=c++17", "-O1", "-shared", "-fPIC", "-Icsrc", "-Wl,-soname,libcuda.so.1"]
    example.run("c++", *flags, HERE / "host_driver.cpp", "-o", "driver/libcuda.so.1", "-ldl")
    assert compare(example, 20, {"LD_LIBRARY_PATH": example.root / "driver"}) == "equal"


@pytest.mark.slow
def test_numpy_agrees_with_torchs_own_e4m3(example):
    pytest.importorskip("torch")
    example.python(f"""
        import runpy, numpy as np, torch, mx_quant as mx
        values = runpy.run_path({str(COMPARISON)!r})["hard_values"](100)
        ours = mx.quantize(values, 8, device="cpu")
        scales = np.repeat(ours.scales.astype(int), 32)[: values.size]
        finite = scales != 255
        scaled = np.ldexp(values[finite].astype("f8"), 127 - scales[finite]).clip(-448, 448)
        theirs = torch.from_numpy(scaled).float().to(torch.float8_e4m3fn).view(torch.uint8)
        assert finite.sum() > 10_000 and (theirs.numpy() == ours.codes[finite]).all()
    """)


def test_with_no_toolkit_python_takes_the_numpy_path(example):
    example.gpubuild("build", "--inplace", env=NO_TOOLKIT)
    assert not (example.root / "mx_quant/mx.ptx").exists()
    reason, restored = example.python("""
        import mx_quant as mx
        print(mx.why_no_gpu())
        print(mx.dequantize(mx.quantize([7.9, 2.5, 3.5, -0.25, 0.75], 4)).tolist())
    """).splitlines()
    assert "/no/toolkit/here" in reason
    assert restored == "[6.0, 2.0, 4.0, -0.0, 1.0]"


@pytest.mark.parametrize(
    ("env", "expected"), [({}, {"mx.ptx", "mx.ptx.json"}), (NO_TOOLKIT, {"mx.ptx.json"})]
)
def test_the_wheel_holds_the_kernels_or_says_why_not(example, env, expected):
    example.gpubuild("build", "--wheel", "dist", env=env)
    (wheel,) = (example.root / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {n[9:] for n in archive.namelist() if n.startswith("mx_quant/mx.")} == expected


def cargo(example, *arguments, env=None, status=0):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    env = {"PATH": path, "CARGO_TARGET_DIR": example.root / "target", **(env or {})}
    where = ("--offline", "--manifest-path", "rust/Cargo.toml")
    return example.run("cargo", *arguments, *where, env=env, status=status)


@needs_cargo
def test_cargo_with_the_feature_off_on_and_on_with_no_toolkit(example):
    for features, env, has_kernels in [
        ("", {}, False),
        ("cuda", {}, True),
        ("cuda", NO_TOOLKIT, False),
    ]:
        built = cargo(example, "build", "--features", features, env=env)
        assert ("warning" in built.stderr) == bool(env), built.stderr
        tested = cargo(example, "test", "--lib", "--features", features, env=env)
        assert ("the_ptx_holds_seven_kernels ... ok" in tested.stdout) == has_kernels


@needs_cargo
def test_cargo_rebuilds_after_a_header_edit_and_only_then(example):
    build = ("build", "--features", "cuda")
    cargo(example, *build)
    (ptx,) = example.root.glob("target/debug/build/*/out/mx.ptx")
    before = ptx.read_text()
    assert "Compiling" not in cargo(example, *build).stderr
    header = example.root / "csrc/formats.cuh"
    header.write_text(header.read_text().replace("0x7FC00000", "0x7FC00001"))
    assert "Compiling" in cargo(example, *build).stderr
    assert ptx.read_text() != before
    header.write_text("not C++")
    assert "formats.cuh" in cargo(example, *build, status=101).stderr


@needs_cargo
def test_rust_matches_numpy_bit_for_bit(example):
    cargo(example, "build", "--example", "round_trip")
    cpu = runpy.run_path(str(example.root / "mx_quant/cpu.py"))
    values = runpy.run_path(str(COMPARISON))["hard_values"](100)
    for bits in (8, 4):
        argv = [example.root / "target/debug/examples/round_trip", str(bits)]
        done = subprocess.run(argv, input=values.tobytes(), capture_output=True, check=True)
        scales, codes = cpu["fused"](values, bits)
        expected = cpu["decode"](codes, scales, values.size, bits).view(np.uint32)
        np.testing.assert_array_equal(np.frombuffer(done.stdout, np.uint32), expected)
