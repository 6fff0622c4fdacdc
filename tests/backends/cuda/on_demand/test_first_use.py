"""The run-time part and the compile that it starts, against a stand-in for CUDA's runtime."""

import collections
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from on_demand_support import (
    SCALE,
    build,
    call,
    caller,
    case_names,
    compiled,
    launches,
    module,
    ready,
    results,
    stand_in_runtime,
)

from gpubuild.binaries.devicecode import read_fatbins
from support import REPOSITORY

pytestmark = pytest.mark.xdist_group("on demand")

BROKEN = """
    #include <cstdio>
    #include <stdexcept>
    template <int N> __global__ void checked() { static_assert(N == 1, "only one will do"); }
    extern "C" int run(int n) { return (n == 1 ? checked<1> : checked<2>)<<<1, 1>>>(), 0; }
    extern "C" int run_and_catch(int n) try { return run(n); }
    catch (const std::exception& error) { return fprintf(stderr, "caught: %s", error.what()), -2; }
"""

# Its second kernel takes minutes to compile.
ENDLESS = """
    template <int Depth, int Id> struct Tree {
      static constexpr int size = Tree<Depth - 1, 2 * Id>::size + Tree<Depth - 1, 2 * Id + 1>::size;
    };
    template <int Id> struct Tree<0, Id> { static constexpr int size = 1; };
    template <int Depth> __global__ void k(int* x) { *x = Tree<Depth, 1>::size; }
    extern "C" int run(int n) { return (n == 1 ? k<1> : k<20>)<<<1, 1>>>(0), 0; }
"""
ARITHMETIC = """
    template <int> __global__ void k(float* x, double* d) {
      x[0] = x[10] / x[11], x[1] = 1 / x[12], x[2] = x[13] * x[14] + x[15], x[3] = x[16] > x[17];
      x[4] = sqrtf(x[18]), x[5] = __builtin_sqrtf(x[19]), x[6] = 1 / sqrtf(x[20]);
      x[7] = hypotf(x[21], x[22]) + expf(x[23]), d[0] = d[1] * d[2] + x[24];
    }
    extern "C" int run(int n) { return (n == 1 ? k<1> : k<2>)<<<1, 1>>>(0, 0), 0; }
"""


def cache():
    return Path(os.environ["GPUBUILD_CACHE_DIR"])


def tools_that_ran():
    logs = (path.read_text() for path in sorted(cache().glob("v1/logs/*"), key=os.path.getmtime))
    return [[x.split()[2] for x in log.splitlines() if x.startswith("== ran")] for log in logs]


def codes(fatbin):
    (images,) = read_fatbins(fatbin, range(len(fatbin)))
    return sorted(image.code for image in images)


def start(work, library, *calls, env):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    argv = caller(work.root / library, *calls)
    return subprocess.Popen(argv, cwd=work.root, env=os.environ | env, **pipes)


def ended(process):
    stdout, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr
    return subprocess.CompletedProcess(process.args, 0, stdout, stderr)


def test_each_kernel_is_compiled_once_and_then_comes_from_the_cache(work, kernels, pretend):
    assert call(work, kernels, env=pretend(90)).stdout == ""  # loading registers nothing
    first = call(work, kernels, "run 1", "run 1", "run 5", env=pretend(90))
    assert launches(first) == [(SCALE[1], 1), (SCALE[1], 1), ("plain", 2)]
    assert first.stderr.splitlines() == [
        "gpubuild: compiling scale<1>(int*) of kernels.cu for sm_90, at its first use",
        "gpubuild: compiling plain of kernels.cu for sm_90, at its first use",
    ]
    assert first.stdout.endswith("unloaded 2\nunloaded 1\n")
    assert codes(module(work, 1)) == ["sm_90"]
    assert SCALE[1].encode() in module(work, 1) and SCALE[2].encode() not in module(work, 1)
    assert b"plain" in module(work, 2) and b"plain_too" not in module(work, 2)
    assert "cicc" not in tools_that_ran()[1] and "nvlink" in tools_that_ran()[1]
    assert ready(work, kernels) == {
        "kernels": 7,
        "ready": {"sm_80": 0, "sm_90": 2, "compute_90": 0},
    }

    again = call(work, kernels, "run 5", "run 1", env=pretend(90))
    assert launches(again) == [("plain", 1), (SCALE[1], 2)] and again.stderr == ""
    assert len(tools_that_ran()) == 2


def test_gpus_of_several_kinds_share_one_module(work, kernels, pretend):
    done = call(work, kernels, "run 8", env=pretend(86, 120, 75, 80))
    assert [number for _, number in launches(done)] == [1]
    assert codes(module(work, 1)) == ["compute_90", "sm_80"]


@pytest.mark.slow
def test_a_gpu_that_it_was_not_built_for_raises(work, kernels, pretend):
    done = call(work, kernels, "run_and_catch 1", env=pretend(75, 90))
    assert launches(done) == [] and "fix: rebuild with --arch 7.5" in done.stderr
    build(work, "kernels.cu", arch="7.5")
    assert launches(call(work, kernels, "run 1", env=pretend(75, 90))) == [(SCALE[1], 1)]


def test_with_no_gpu_the_runtime_gets_the_call_and_nothing_is_compiled(work, kernels, pretend):
    done = call(work, kernels, "run 1", env=pretend())
    assert "LaunchKernel unregistered" in done.stdout and done.stderr == ""


def test_threads_and_ranks_compile_a_kernel_once_between_them(work, kernels, pretend):
    ranks = [start(work, kernels, "run_in_threads 2", env=pretend(90)) for _ in range(3)]
    finished = list(map(ended, ranks))
    assert [launches(each) for each in finished] == [[(SCALE[2], 1)] * 8] * 3
    assert sum(len(compiled(each)) for each in finished) == 1


@pytest.mark.parametrize("victim", ["rank", pytest.param("compiler", marks=pytest.mark.slow)])
def test_a_killed_rank_leaves_nobody_waiting(work, kernels, pretend, victim):
    first = start(work, kernels, "run_and_catch 3", env=pretend(90))
    assert "compiling" in first.stderr.readline()
    (stand_in,) = psutil.Process(first.pid).children()
    (compiler,) = stand_in.children()
    compiler.suspend()  # so that it cannot finish first
    second = start(work, kernels, "run 3", env=pretend(90))
    if victim == "rank":
        first.kill()
        first.wait()
        compiler.resume()
    else:
        compiler.kill()
    assert launches(ended(second)) == [(SCALE[3], 1)]
    _, said = first.communicate(timeout=60)  # its compiler holds the pipe for as long as it lives
    assert victim == "rank" or "caught: gpubuild was stopped while it compiled" in said


@pytest.mark.slow
def test_a_launch_does_not_wait_for_the_other_kernels_and_nothing_outlives_it(work, pretend):
    work.write("endless.cu", ENDLESS)
    build(work, "endless.cu")
    program = "import ctypes, os; ctypes.CDLL('./endless.so').run(1); os.close(2); input()"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    marked = os.environ | pretend(90) | {"GPUBUILD_JOBS": "2", "GPUBUILD_SLOT_DIR": str(work.root)}

    def running():
        processes = psutil.process_iter(["environ"])
        folders = {p: (p.info["environ"] or {}).get("GPUBUILD_SLOT_DIR") for p in processes}
        return [p for p, folder in folders.items() if folder == str(work.root)]

    with subprocess.Popen([sys.executable, "-c", program], cwd=work.root, env=marked, **pipes) as p:
        assert b"compiling" in p.stderr.read()  # to its end, so nobody else holds it
        assert ready(work, "endless.so")["ready"] == {"sm_90": 1}
        left = running()
        assert "cicc" in [each.name() for each in left]
        p.stdin.write(b"\n")
    psutil.wait_procs(left, timeout=8)
    assert running() == []


@pytest.mark.slow
def test_the_next_launch_neither_waits_for_unfinished_ir_nor_speaks_of_it(work, pretend):
    slower = ENDLESS.replace("n == 1 ? k<1> :", "n == 1 ? k<1> : n == 2 ? k<16> :")
    work.write("endless.cu", slower)
    build(work, "endless.cu")
    program = "import ctypes; run = ctypes.CDLL('./endless.so').run; run(1); run(2)"
    done = work.run(sys.executable, "-c", program, env=pretend(90) | {"GPUBUILD_JOBS": "4"})
    assert len(launches(done)) == len(compiled(done)) == len(done.stderr.splitlines()) == 2


@pytest.mark.follows("gpubuild finish")
def test_without_jit_only_what_is_in_the_cache_runs(work, kernels, pretend):
    forbidden = pretend(90) | {"GPUBUILD_NO_JIT": "1"}
    refused = call(work, kernels, "run_and_catch 1", env=forbidden)
    assert results(refused) == [-2] and launches(refused) == []
    assert f"fix: gpubuild finish {work.root / kernels}," in refused.stderr

    said = work.gpubuild("finish", work.root / kernels, "--arch", "9.0").stderr
    assert "all 7 kernels are ready for sm_90" in said
    assert ready(work, kernels)["ready"] == {"sm_80": 0, "sm_90": 7, "compute_90": 0}
    done = call(work, kernels, *(f"run {n}" for n in (1, 2, 5, 7, 8)), env=forbidden)
    assert [number for _, number in launches(done)] == [1] * 5

    work.gpubuild("cache", "clear")
    assert results(call(work, kernels, "run_and_catch 1", env=forbidden)) == [-2]


def test_a_damaged_or_misplaced_file_is_not_loaded(work, kernels, pretend):
    call(work, kernels, "run 1", "run 2", env=pretend(90))
    one, two = sorted(cache().glob("v1/kernels/*/sm_90-????????"), key=os.path.getmtime)
    intact = one.read_bytes()
    forbidden = pretend(90) | {"GPUBUILD_NO_JIT": "1"}
    for content in (
        intact[:-1],
        intact[:-1] + b"?",
        two.read_bytes(),
        b"",
        intact[:8] + b"\xff" * 99,
    ):
        one.write_bytes(content)
        assert results(call(work, kernels, "run_and_catch 1", env=forbidden)) == [-2]
    assert launches(call(work, kernels, "run 1", env=pretend(90))) == [(SCALE[1], 1)]
    assert one.read_bytes() == intact


@pytest.mark.slow
def test_a_kernel_that_cannot_be_compiled_raises_or_aborts(work, pretend):
    work.write("broken.cu", BROKEN)
    build(work, "broken.cu")
    caught = call(work, "broken.so", "run_and_catch 2", "run 1", env=pretend(90))
    assert results(caught) == [-2, 0] and launches(caught) == [("_Z7checkedILi1EEvv", 1)]
    assert "caught: checked<2>() of broken.cu for sm_90 cannot be compiled" in caught.stderr
    assert "broken.cu(4): error" in caught.stderr and "only one will do" in caught.stderr

    uncaught = call(work, "broken.so", "run 2", env=pretend(90), status=-signal.SIGABRT)
    assert "only one will do" in uncaught.stderr and launches(uncaught) == []
    assert "only one will do" in work.gpubuild("finish", "broken.so", status=1).stderr


@pytest.mark.slow
@pytest.mark.follows("build it without --on-demand")
def test_old_code_in_a_kernel_needs_an_ordinary_build(work, pretend):
    work.write("old.cu", BROKEN.replace("static_assert(N == 1,", "static_assert(FLT_MAX > N,"))
    build(work, "old.cu")
    assert "fix: build it without --on-demand" in work.gpubuild("finish", "old.so", status=1).stderr
    work.gpubuild("compile", "old.cu", "--arch", "9.0", "-o", "old.so")
    assert launches(call(work, "old.so", "run 2", env=pretend(90))) == [("_Z7checkedILi2EEvv", 1)]


@pytest.mark.slow
def test_it_needs_no_writable_cache_and_not_even_its_own_file(work, kernels, pretend):
    work.write("not-a-folder", "")
    # A module in the working folder must not hide gpubuild's, nor one meant for this Python.
    work.write("click.py", "raise SystemExit")
    code = f"""
        import ctypes, os, signal
        library = ctypes.CDLL("./{kernels}")
        os.unlink("{kernels}")
        os.environ["PYTHONPATH"] = "."
        os.close(0)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        library.run(1)
    """
    said = work.python(code, env=pretend(90) | {"GPUBUILD_CACHE_DIR": "not-a-folder/cache"})
    assert f"LaunchKernel {SCALE[1]} 1" in said


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables", [{"XDG_CACHE_HOME": "{}/x"}, {"GPUBUILD_CACHE_DIR": "~/c"}, {}]
)
def test_the_run_time_part_looks_in_the_cache_that_gpubuild_uses(work, kernels, pretend, variables):
    env = {"HOME": work.root, "XDG_CACHE_HOME": None, "GPUBUILD_CACHE_DIR": None}
    env |= {name: value.format(work.root) for name, value in variables.items()}
    work.gpubuild("finish", kernels, "--arch", "9.0", env=env)
    done = call(work, kernels, "run 1", env=env | pretend(90) | {"GPUBUILD_NO_JIT": "1"})
    assert launches(done) == [(SCALE[1], 1)]


@pytest.mark.slow
def test_a_gpubuild_on_the_path_stands_in_for_the_builds(work, pretend):
    build(work, "kernels.cu", env={"_GPUBUILD_OWN_PYTHON": work.root / 'deleted "python"'})
    bare = pretend(90) | {"PATH": "/usr/bin:/bin"}
    said = call(work, "kernels.so", "run_and_catch 1", env=bare).stderr
    assert 'deleted "python" cannot start it\nfix: put gpubuild on PATH' in said
    with_it = bare | {"PATH": f"{Path(sys.executable).parent}:{bare['PATH']}"}
    assert launches(call(work, "kernels.so", "run 1", env=with_it)) == [(SCALE[1], 1)]


@pytest.mark.parametrize(
    "shared", [2, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 3, 4, 5, 6))]
)
def test_kernels_that_share_something_share_a_module(work, pretend, shared):
    build(work, "state.cu", flags=[f"-DSHARED={shared}"])
    done = call(work, "state.so", "run", env=pretend(90))
    _, (_, writers), (_, readers) = launches(done)
    assert writers == readers
    assert b"writer" in module(work, readers) and b"reader" in module(work, readers)
    assert shared != 3 or f"cudaMemcpyToSymbol cell {readers}" in done.stdout


def with_toolkit(name):
    return pytest.param(name, marks=pytest.mark.toolchains)


OTHER_TOOLKITS = list(map(with_toolkit, ["cuda-12.0", "cuda-12.9", "cuda-13.5/nvidia/cu13"]))


@pytest.fixture
def toolkit(request, monkeypatch, tmp_path):
    """Chooses a toolkit, and gives the stand-in for its runtime."""
    if request.param:
        monkeypatch.setenv("CUDA_HOME", str((REPOSITORY / ".toolchains" / request.param).resolve()))
    return stand_in_runtime(tmp_path, 12 if "cuda-12" in (request.param or "") else 13)


@pytest.mark.parametrize(
    ("toolkit", "flags"),
    [
        (None, []),
        pytest.param(None, ["--default-stream=per-thread"], marks=pytest.mark.slow),
        *(pytest.param(*each.values, [], marks=each.marks) for each in OTHER_TOOLKITS),
    ],
    indirect=["toolkit"],
)
def test_every_call_that_takes_a_kernel_or_a_variable_loads_it_first(work, toolkit, flags):
    report = build(work, "every_call.cu", flags=flags)
    assert not any("compiled now" in note for note in report["notes"])
    work.gpubuild("finish", "every_call.so")
    names = case_names(work.root / "every_call.so")
    assert len(names) >= 30
    for name in names:
        said = call(work, "every_call.so", f"case_{name}", env=toolkit(90)).stdout
        if name == "InitModule":
            assert said.startswith("module 1\n__cudaInitModule module 1\n")
            continue
        assert name in said and "unregistered" not in said, said


@pytest.mark.parametrize("toolkit", OTHER_TOOLKITS, indirect=True)
def test_other_releases_compile_single_kernels(work, toolkit):
    build(work, "kernels.cu")
    done = call(work, "kernels.so", "run 1", "run 2", "run 7", "run 8", env=toolkit(90))
    assert [number for _, number in launches(done)] == [1, 2, 3, 4]
    assert SCALE[2].encode() in module(work, 2) and SCALE[1].encode() not in module(work, 2)
    assert "nvlink" in tools_that_ran()[-1]
    build(work, "state.cu", flags=["-DSHARED=2"])
    assert [n for _, n in launches(call(work, "state.so", "run", env=toolkit(90)))] == [1, 2, 2]


@pytest.mark.parametrize(
    ("toolkit", "flags"),
    [
        (None, ["--use_fast_math", "-fmad=false", "-maxrregcount=40"]),
        *(
            pytest.param(None, [flag], marks=pytest.mark.slow)
            for flag in ("-O3", "-ftz=true", "-prec-div=false", "-prec-sqrt=false", "-fmad=false")
        ),
        *(pytest.param(*t.values, ["--use_fast_math"], marks=t.marks) for t in OTHER_TOOLKITS),
    ],
    indirect=["toolkit"],
)
def test_a_kernel_linked_from_ir_has_the_arithmetic_of_its_flags(work, toolkit, flags):
    work.write("arithmetic.cu", ARITHMETIC)
    build(work, "arithmetic.cu", flags=flags, arch="8.0+PTX")
    call(work, "arithmetic.so", "run 1", "run 2", env=toolkit(90))
    can_link = "cuda-12.0" not in os.environ.get("CUDA_HOME", "")
    assert ("cicc" not in tools_that_ran()[-1]) == can_link
    # fma.rn.ftz.f32 or .maxnreg 40
    operation = re.compile(rb"(?m)^\s*((?!ld|st|mov)[a-z][\w.]*\.f(?:32|64)|\.maxnreg \d+)")
    alone, linked = (collections.Counter(operation.findall(module(work, n))) for n in (1, 2))
    assert alone == linked and len(alone) > 5
