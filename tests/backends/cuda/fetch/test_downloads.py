"""Real downloads, from the package index and from conda-forge."""

import json
import re

import pytest
from table_support import link_packages

pytestmark = pytest.mark.toolchains

INSTALL = ("install", ".", "--arch", "8.6")
COMPILE = ("compile", "k.cu", "-o", "k.so", "--arch", "8.6")


@pytest.fixture(autouse=True)
def with_pip(bare):
    link_packages(bare.venv.site, "pip")


def test_cuda_13_from_wheels(bare):
    bare.with_torch("13.0").write_project()
    bare.gpubuild(*INSTALL)
    assert bare.fetched() == ["cuda-13.0"]
    assert bare.installed_module() == (42, ["86"])


def test_cuda_12_on_a_machine_with_no_compiler(bare, work):
    bare.with_torch("12.4").without_host_compiler().write_project()
    said = bare.gpubuild(*INSTALL).stderr
    toolkit, gcc = bare.fetched()
    assert toolkit == "cuda-12.4" and "fetching CUDA 12.4 from conda-forge: " in said
    work.write("omp.cpp", '#include <omp.h>\nextern "C" int answer() { return omp_get_level(); }')
    bare.gpubuild("compile", "omp.cpp", "-o", "omp.so", "--openmp")
    assert str(bare.store / gcc / "lib") in inspected(work, "omp.so")["rpath"]
    assert work.call("omp.so") == 0

    # torch has the runtime in memory when a module is imported.
    (runtime,) = bare.store.glob("cuda-12.4/lib64/libcudart.so.12.*")
    kept = work.root / runtime.name
    kept.write_bytes(runtime.read_bytes())
    for name in ("12.4", gcc):
        bare.gpubuild("toolkit", "remove", name)
    module = bare.venv.site / "m.so"
    code = f"from ctypes import CDLL; CDLL({str(kept)!r}); print(CDLL({str(module)!r}).answer())"
    assert work.python(code) == "42"
    assert inspected(work, module)["sass"] == ["86"]


def inspected(work, path):
    return json.loads(work.gpubuild("inspect", path, "--json", status=None).stdout)


@pytest.mark.follows("; for one with CUDA: gpubuild toolkit install")
def test_the_advice_for_no_compiler_at_all(bare, work, kernel):
    bare.without_host_compiler()
    said = bare.gpubuild(*COMPILE, status=1).stderr
    assert "for one with CUDA" in said
    bare.follow(said)
    bare.gpubuild(*COMPILE)
    assert work.call("k.so") == 42


@pytest.mark.follows("gpubuild toolkit install {toolkit.release}")
def test_the_advice_for_a_gcc_that_is_too_new(bare, work, kernel, toolchain):
    bare.without_host_compiler()
    (bare.tools / "g++").symlink_to(toolchain("gcc-13") / "bin/x86_64-conda-linux-gnu-g++")
    named = {"CUDA_HOME": toolchain("cuda-12.0")}
    said = bare.gpubuild(*COMPILE, env=named, status=1).stderr
    assert "accepts gcc up to 12" in said
    bare.follow(said)
    assert f"at {bare.store}/gcc-" in bare.gpubuild(*COMPILE, env=named).stderr
    assert work.call("k.so") == 42


@pytest.mark.follows("or set {_CHANNEL_VARIABLE} to a mirror")
def test_a_mirror_serves_a_toolkit_and_the_gcc_for_a_new_glibc(
    bare, work, kernel, toolchain, closed_port
):
    bare.env["CXX"] = f"g++ --sysroot={toolchain('glibc-2.41')}"
    down = {"CONDA_CHANNEL_ALIAS": closed_port}
    said = bare.gpubuild("toolkit", "install", "12.8", env=down, status=1).stderr
    assert "CUDA 12.8 could not be fetched from conda-forge" in said and closed_port in said
    assert bare.fetched() == []
    mirror = {re.search(r"set (\w+) to a mirror", said)[1]: "https://conda.anaconda.org/"}
    bare.gpubuild("toolkit", "install", "12.8", env=mirror)
    said = bare.gpubuild("compile", kernel, "-o", "k.o", "--emit", "obj", "--arch", "8.6").stderr
    assert "CUDA 12.8 accepts glibc's headers up to 2.40" in said
    work.run("g++", "-shared", "k.o", *bare.store.glob("cuda-*/lib64/libcudart_static.a"), "-ok.so")
    assert work.call("k.so") == 42


def test_a_release_that_does_not_exist(bare):
    said = bare.gpubuild("toolkit", "install", "12.77", status=1).stderr
    assert "cuda-version" in said and "fix: check the version" in said
    assert bare.fetched() == []
