"""Sources that only compile once they are mended."""

import json
import re
import sys

import pytest

from gpubuild.binaries.stamp import read_stamp
from gpubuild.pipeline.mends.table import SOURCE_MENDS
from support import ran

OLD = 'extern "C" int answer() { return (FLT_MAX > 1) + sizeof(uint16_t) + %d; }\n'
BUILD = ("compile", "a.cpp", "-o", "a.so")
CUDA = ("compile", "k.cu", "--arch", "8.0", "-o", "k.so")
NO_HALF = [f"-D__CUDA_NO_{name}__" for name in ("HALF_OPERATORS", "HALF2_OPERATORS")] + [
    f"-D__CUDA_NO_{name}_CONVERSIONS__" for name in ("HALF", "BFLOAT16")
]


def stamped(work, library):
    return read_stamp((work.root / library).read_bytes()).get("mends", [])


def mended(work, library):
    return {entry["mend"] for entry in stamped(work, library)}


def failed(report):
    return [step for step in report["steps"] if step["status"] == "failed"]


def fix_of(done):
    return re.search(r"^fix: (.*)", done.stderr, re.MULTILINE)[1]


def test_a_mend_is_told_stamped_remembered_and_ended_by_its_edit(work):
    source = work.write("a.cpp", OLD % 10)
    work.write("b.cpp", "int other() { return 0; }\n")
    done = work.gpubuild(*BUILD, "b.cpp")
    assert work.call("a.so") == 13
    assert source.read_text() == OLD % 10
    assert stamped(work, "a.so") == [
        {"mend": "include <float.h>", "source": "a.cpp"},
        {"mend": "include <stdint.h>", "source": "a.cpp"},
    ]
    edits = re.findall(r"mended a\.cpp: .* permanent, add (#include .*)", done.stderr)
    assert len(edits) == 2

    work.write("a.cpp", OLD % 10 + "int more() { return 1; }\n")
    report = work.build(*BUILD, "b.cpp")
    assert not failed(report)
    assert len(ran(report, "compile")) == 1

    work.write("a.cpp", "\n".join([*edits, OLD % 20]))
    work.gpubuild(*BUILD, "b.cpp")
    assert (work.call("a.so"), stamped(work, "a.so")) == (23, [])


def test_no_mend_names_the_edit_even_after_a_mend_was_remembered(work):
    old = 'extern "C" int answer() { return FLT_MAX > 1; }\n'
    work.write("a.cpp", old)
    work.gpubuild(*BUILD)
    fix = fix_of(work.gpubuild(*BUILD, "--no-mend", status=1))
    work.write("a.cpp", f"{fix.removeprefix('add ')}\n{old}")
    work.gpubuild(*BUILD, "--no-mend")
    assert work.call("a.so") == 1


def test_the_error_that_is_left_after_a_mend_is_the_one_reported(work):
    work.write("a.cpp", "float most = FLT_MAX;\nint wrong = tpyo;\n")
    done = work.gpubuild(*BUILD, status=1)
    assert "tpyo" in done.stderr and "FLT_MAX" not in done.stderr


def test_a_header_is_not_forced_in_ahead_of_a_macro_that_configures_it(work):
    # With <assert.h> first, this assertion would be on, and would end the process.
    work.write("config.h", "#define NDEBUG\n")
    work.write("a.cpp", '#include "config.h"\nextern "C" int answer() { assert(0); return 1; }\n')
    done = work.gpubuild(*BUILD, "--debug", status=1)
    assert "assert.h" in fix_of(done)
    assert not (work.root / "a.so").exists()


def test_jit_mends_too(work):
    code = f"""
        import gpubuild
        print(gpubuild.load_inline("old", {OLD % 0!r}, binding="none").answer())
    """
    assert work.python(code) == "3"


@pytest.mark.slow
def test_every_header_of_the_table_exists(work):
    headers = [mend.flags[1] for mend in SOURCE_MENDS if mend.name.startswith("include ")]
    work.write("k.cu", "".join(f"#include <{header}>\n" for header in headers))
    work.gpubuild("compile", "k.cu", "--arch", "8.0", "-o", "k.ptx", "--no-mend")
    assert len(headers) > 50 and (work.root / "k.ptx").exists()


@pytest.mark.slow
def test_thrust_is_used_with_none_of_its_headers(work):
    body = "int v[] = {3, 1, 2}; thrust::sort(thrust::seq, v, v + 3); return v[2];"
    work.write("k.cu", f'extern "C" int answer() {{ {body} }}\n')
    work.gpubuild(*CUDA)
    assert work.call("k.so") == 3


@pytest.mark.slow
def test_names_that_cuda_13_moved_or_removed(work):
    work.write(
        "k.cu",
        """
        #include <cub/thread/thread_operators.cuh>
        #include <nvToolsExt.h>
        #include <thrust/execution_policy.h>
        struct Twice : thrust::unary_function<int, int> {
          __host__ __device__ result_type operator()(argument_type x) const { return 2 * x; }
        };
        __global__ void most(float* v) { v[0] = cub::Max()(v[1], -FLT_MAX); }
        extern "C" int answer() {
          nvtxRangePushA("answer");
          int values[] = {3, 1, 2};
          thrust::sort(thrust::seq, values, values + 3);
          nvtxRangePop();
          return Twice()(cub::Sum()(values[0], cub::Min()(values[2], 20)));
        }
        """,
    )
    work.gpubuild(*CUDA, "-l", "nvToolsExt")
    assert work.call("k.so") == 8
    assert mended(work, "k.so") >= {"NVTX 2", "CUB's function objects", "Thrust's function bases"}
    assert not ran(work.build(*CUDA, "-l", "nvToolsExt"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "mend"),
    [
        ("void f(__half2* a) { a[0] *= a[1]; }", "half operators"),
        ("void f(__half* a, float* b) { b[0] = a[0]; }", "half operators"),
        ("void f(__half* a) { a[0] = __half(1.5f); }", "half operators"),
        ("void f(__nv_bfloat16* a, float* b) { b[0] = (float)a[0]; }", "bfloat16 conversions"),
    ],
)
def test_half_operators_are_turned_on_for_that_source_alone(work, body, mend):
    work.write("k.cu", f"#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n__global__ {body}\n")
    work.write("other.cu", "#ifndef __CUDA_NO_HALF_OPERATORS__\n#error turned on\n#endif\n")
    work.gpubuild(*CUDA, "other.cu", "--", *NO_HALF)
    assert stamped(work, "k.so") == [{"mend": mend, "source": "k.cu"}]
    fix = fix_of(work.gpubuild(*CUDA, "--no-mend", "--", *NO_HALF, status=1))
    work.gpubuild(*CUDA, "--no-mend", "--", *NO_HALF, *re.findall(r"-U\w+", fix))


@pytest.mark.slow
def test_a_field_that_cuda_13_removed_is_explained(work):
    work.write("k.cu", "int khz(cudaDeviceProp& all) { return all.memoryClockRate; }\n")
    call = re.search(r"cudaDeviceGetAttribute.*", fix_of(work.gpubuild(*CUDA, status=1)))[0]
    work.write("k.cu", f"int khz(int device) {{ int value; {call}; return value; }}\n")
    work.gpubuild(*CUDA)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "advice"),
    [
        ("texture<float, 1, cudaReadModeElementType> pixels;", "cudaCreateTextureObject"),
        ("namespace cub {}\ncub::CountingInputIterator<int> first(0);", "counting_iterator"),
    ],
)
def test_other_removed_names_are_explained(work, source, advice):
    work.write("k.cu", source)
    assert advice in fix_of(work.gpubuild(*CUDA, status=1))


@pytest.mark.slow
def test_a_source_written_for_torch_1_builds_narrowed_and_runs(work):
    work.write(
        "old.cu",
        """
        #include <torch/extension.h>
        #include <THC/THC.h>
        extern THCState* state;
        int64_t size_in_blocks(at::Tensor x) {
          AT_CHECK(x.dim() == 1, "x must be a vector");
          int64_t bytes = 0;
          AT_DISPATCH_FLOATING_TYPES(
              x.type(), "size", [&] { bytes = x.numel() * sizeof(scalar_t); });
          if (x.is_cuda()) THCudaCheck(cudaGetLastError());
          return THCCeilDiv(bytes, int64_t(16));
        }
        PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("size_in_blocks", size_in_blocks); }
        """,
    )
    report = work.build("compile", "old.cu", "--binding", "torch", "--arch", "8.0", "-o", "old.so")
    assert report["sources"][0]["narrowed"]
    assert mended(work, "old.so") == {"THC", "AT_CHECK", "dispatch on type()"}
    code = """
        import torch, old
        print(old.size_in_blocks(torch.ones(5)), old.size_in_blocks(torch.ones(5).double()))
        try: old.size_in_blocks(torch.ones(2, 2))
        except RuntimeError as error: print(str(error).splitlines()[0])
    """
    assert work.python(code).splitlines() == ["2 3", "x must be a vector"]
    inspected = work.run(
        sys.executable, "-m", "gpubuild", "inspect", "--json", "old.so", status=None
    )
    assert json.loads(inspected.stdout)["stamp"]["mends"] == stamped(work, "old.so")


@pytest.mark.gpu
def test_a_mended_kernel_runs_and_the_real_driver_takes_the_place_of_its_stub(work):
    work.write(
        "k.cu",
        """
        #include <cub/block/block_reduce.cuh>
        #include <cuda.h>
        #include <cuda_fp16.h>
        __device__ float largest;
        __global__ void find_largest() {
          __shared__ cub::BlockReduce<float, 32>::TempStorage storage;
          __half index = (float)threadIdx.x;
          float value = threadIdx.x < 20 ? (float)(index + index) : -FLT_MAX;
          value = cub::BlockReduce<float, 32>(storage).Reduce(value, cub::Max());
          if (threadIdx.x == 0) largest = value;
        }
        extern "C" int answer() {
          float value = 0;
          if (cuInit(0) != CUDA_SUCCESS) return -1;
          find_largest<<<1, 32>>>();
          cudaMemcpyFromSymbol(&value, largest, sizeof value);
          return value;
        }
        """,
    )
    work.gpubuild("compile", "k.cu", "-o", "k.so", "-l", "cuda", "--", *NO_HALF)
    assert "half operators" in mended(work, "k.so")
    assert work.call("k.so") == 38
