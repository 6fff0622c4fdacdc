"""Kernels that are compiled on demand, on CUDA's own runtime."""

import pytest
from on_demand_support import build, call, case_names, compiled, results

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("loading", ["LAZY", "EAGER"])
@pytest.mark.parametrize("cudart", ["shared", "static"])
def test_kernels_run_from_threads_and_inside_a_capture(work, cudart, loading):
    build(work, "kernels.cu", "--cudart", cudart, arch=None)
    calls = ["run_in_capture 1", "run_in_threads 2", "run_in_capture 3"]
    calls += [f"run {number}" for number in (5, 6, 7, 8)]
    for count in (7, 0):
        done = call(work, "kernels.so", *calls, env={"CUDA_MODULE_LOADING": loading})
        assert results(done) == [1111, 2222, 3333, 5, 6, 7, 8]
        assert len(compiled(done)) == count


def test_ptx_alone_runs(work):
    build(work, "kernels.cu", arch="75-virtual")
    assert results(call(work, "kernels.so", "run 1", "run 2")) == [1111, 2222]


@pytest.mark.parametrize("part", range(4))
def test_every_call_works_as_a_first_use(work, part):
    flags = ["--default-stream=per-thread"] if part % 2 else []
    build(work, "every_call.cu", flags=flags, arch=None)
    # Those that load the whole source come last, or no other case would compile anything.
    names = case_names(work.root / "every_call.so")[part // 2 :: 2]
    names.sort(key=lambda name: name == "InitModule" or "Symbol" in name.replace("BySymbol", ""))
    answers = {name: results(call(work, "every_call.so", f"case_{name}")) for name in names}
    assert answers == {name: [1] for name in names}


@pytest.mark.parametrize("shared", range(1, 7))
def test_shared_state_has_one_copy(work, shared):
    build(work, "state.cu", flags=[f"-DSHARED={shared}"], arch=None)
    assert results(call(work, "state.so", "run")) == [42]


def test_a_torch_module_raises_in_python_and_goes_on(work):
    code = '''
        import gpubuild, torch
        source = """
        template <int N> __global__ void fill(float* out) { static_assert(N < 3); *out = N; }
        float filled(int n) {
          auto out = torch::zeros({1}, torch::kCUDA);
          auto kernel = n == 2 ? fill<2> : fill<3>;
          kernel<<<1, 1>>>(out.data_ptr<float>());
          return out.item<float>();
        }
        """
        declared = "float filled(int);"
        module = gpubuild.load_inline("m", declared, source, functions="filled", on_demand=True)
        try:
            module.filled(3)
        except RuntimeError as error:
            print("static assertion failed" in str(error))
        print(module.filled(2))
    '''
    assert work.python(code).split() == ["True", "2.0"]
