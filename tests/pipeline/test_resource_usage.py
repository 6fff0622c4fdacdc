import re
import sys

import pytest
from engine_support import Build

from gpubuild.binaries.ptxas_log import Resources, read_resources
from gpubuild.environment import Environment
from gpubuild.machine.kernel_names import readable_names
from gpubuild.model import Settings

KERNELS = """
    template <int N> __global__ void mix(float* x, int step) {
      float held[N];
      _Pragma("unroll") for (int i = 0; i < N; ++i) held[i] = x[i * step];
      __syncthreads();
      _Pragma("unroll") for (int i = 0; i < N; ++i) x[i] = held[i] * held[N - 1 - i];
    }
    template __global__ void mix<64>(float*, int);
    static __global__ void NAME(float* x) {
      __shared__ float tile[TILE];
      tile[threadIdx.x] = x[0];
      __syncthreads();
      x[1] = tile[3];
    }
    extern "C" int answer() { NAME<<<1, 1>>>(nullptr); return 42; }
    """


def build(work, name="swap", tile=8, resource_usage=True, **settings):
    work.write("k.cu", KERNELS)
    settings = Settings(macros=(f"NAME={name}", f"TILE={tile}"), **settings)
    return Build(work, ["k.cu"], settings, arch="8.0", resource_usage=resource_usage)


def table(built):
    (note,) = built.notes
    title, _, *rows = note.splitlines()
    assert title.startswith("resource usage of k.cu for sm_80")
    return {cells[-1]: cells[:-1] for cells in (re.split(r"  +", row.strip()) for row in rows)}


def test_the_table_changes_no_code_and_shows_what_changed(work):
    plain, first = build(work, resource_usage=False), build(work)
    assert not plain.notes and first.bytes == plain.bytes and work.call("out.so") == 42
    assert [step.tool for step in first.ran] == ["ptxas"]
    registers, *memory = table(first)["mix<64>(float*, int)"]
    assert int(registers) > 32 and memory == ["0"] * 4
    assert table(first)["swap(float*)"][1:] == ["0", "0", "0", "32"]

    changed = table(build(work, "turn", tile=16, max_registers=32))
    capped, stores, *_ = changed["mix<64>(float*, int)"]
    assert capped == f"32 ({32 - int(registers)})" and re.fullmatch(r"([1-9]\d+) \(\+\1\)", stores)
    assert changed["turn(float*) (new)"][-1] == "64" and "swap(float*) (gone)" in changed

    back, again = build(work), build(work)
    assert not back.ran and table(back)["mix<64>(float*, int)"][0].startswith(f"{registers} (+")
    assert not again.ran and table(again) == table(first)


@pytest.mark.slow
def test_a_source_without_figures_is_named(work):
    (note,) = build(work, device_flags=("-Xcompiler", "-g3")).notes
    assert note.startswith("no resource usage for k.cu") and "plain nvcc" in note


@pytest.mark.slow
def test_kernel_files_and_cached_loads_have_a_table(work):
    work.write("k.cu", KERNELS.replace("NAME", "swap").replace("TILE", "8"))
    command = ("compile", "k.cu", "-o", "k.cubin", "--emit", "cubin", "--arch", "9.0")
    assert "32  swap(float*)" in work.gpubuild(*command, "--resource-usage").stderr
    load = "import gpubuild; gpubuild.load('k', 'k.cu', binding='none', arch='8.0', rdc=True)"
    for _ in range(2):
        said = work.run(sys.executable, "-c", load, env={"GPUBUILD_RESOURCE_USAGE": 1}).stderr
        assert "32  swap(float*)" in said
    assert "(0 steps ran" in said


def test_reading_the_log():
    log = """\
ptxas info    : Compiling entry function 'a' for 'sm_80'
ptxas info    : Function properties for a
    168 bytes stack frame, 204 bytes spill stores, 200 bytes spill loads
ptxas info    : Used 24 registers, used 1 barriers, 32 bytes smem, 360 bytes cmem[0]
ptxas info    : Function properties for lean
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Function properties for spilling
    16 bytes stack frame, 8 bytes spill stores, 4 bytes spill loads
ptxas info    : Compiling entry function 'b' for 'sm_80'
ptxas info    : Function properties for b
ptxas         .     0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 8 registers
"""
    assert read_resources(log) == {
        "a": Resources(24, 204, 200, 168, 32),
        "spilling": Resources(None, 8, 4, 16, None),
        "b": Resources(8, 0, 0, 0, 0),
    }


def test_names_lose_the_module_id():
    names = ["__nv_static_25__b840b14b_4_k_cu_8214fae4__Z4tilePf", "plain"]
    assert list(readable_names(names, Environment.current()).values()) == ["tile(float*)", "plain"]
