import ast
import inspect
import sys

import pytest

from gpubuild.environment import Environment
from gpubuild.machine.python import find_python
from gpubuild.machine.torch import find_torch
from gpubuild.torch import jit

TORCH = find_torch(find_python(Environment.current()))
pytestmark = pytest.mark.skipif(TORCH is None, reason="needs torch")

OPERATOR = """
    #include <torch/library.h>
    #include <cassert>
    TORCH_LIBRARY(jit_test, m) {
      m.def("answer", []() -> int64_t { int n = 0; assert(++n); return n + sizeof(TEXT) + MORE; });
    }
"""
DECLARATION = "torch::Tensor square(torch::Tensor x);"
SQUARE = """
    __global__ void square_kernel(const float* in, float* out, int n) {
      int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n) out[i] = in[i] * in[i] + OFFSET;
    }
    torch::Tensor square(torch::Tensor x) {
      TORCH_CHECK(x.is_cuda(), "x must be on a GPU");
      auto y = torch::empty_like(x);
      int n = x.numel();
      square_kernel<<<(n + 255) / 256, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
      return y;
    }
"""


@pytest.mark.parametrize("name", ["load", "load_inline"])
def test_the_signatures_are_torchs(name):
    module = ast.parse((TORCH.root / "utils/cpp_extension.py").read_text())
    (theirs,) = (node.args for node in module.body if getattr(node, "name", None) == name)
    ours = inspect.signature(getattr(jit, name)).parameters.values()
    assert [each.name for each in ours] == [each.arg for each in theirs.args]
    defaults = [each.default for each in ours if each.default is not each.empty]
    assert defaults == list(map(ast.literal_eval, theirs.defaults))


@pytest.mark.slow
def test_run_covers_a_project_that_loads_at_import(work):
    work.write("op.cpp", OPERATOR)
    work.write(
        "project.py",
        r"""
        import os, torch
        from torch.utils.cpp_extension import load
        def load_with(more):
            flags = [f'-O0 -DMORE={more}', r'-DTEXT=\"abc\"']
            return load("op", "op.cpp", flags, build_directory="out", is_python_module=False)
        path = load_with(10)
        print(torch.ops.jit_test.answer(), path == load_with(10), os.listdir("out"))
        try:
            load_with(20)
        except RuntimeError as error:
            print(error)
        """,
    )
    done = work.gpubuild("run", "--", sys.executable, "project.py")
    assert "gpubuild: built op.so" in done.stderr
    assert done.stdout.startswith("15 True ['op.so']\n")
    assert "(jit_test) are already defined" in done.stdout


def test_a_standalone_program(work):
    work.write("main.cpp", '#include <cstdio>\nint main() { puts("alone"); }')
    program = work.python("""
        from gpubuild.torch import load
        print(load("alone", "main.cpp", is_python_module=False, is_standalone=True))
    """)
    assert work.run(program).stdout == "alone\n"


@pytest.mark.slow
def test_inline_cuda_loads_again_after_an_edit_and_its_errors_are_torchs(work):
    said = work.python(f"""
        import gpubuild, torch
        for word in ("a GPU", "the GPU"):
            cuda = {SQUARE!r}.replace("a GPU", word)
            module = gpubuild.load_inline(
                "m", {DECLARATION!r}, cuda, functions="square", macros="OFFSET=0", arch="9.0"
            )
            try:
                module.square(torch.ones(3))
            except RuntimeError as error:
                print(error)
    """)
    assert said.splitlines() == ["x must be on a GPU", "x must be on the GPU"]


@pytest.mark.gpu
def test_an_inline_kernel_runs_and_so_does_its_edit(work):
    said = work.python(f"""
        import torch
        from gpubuild.torch import load_inline
        x = torch.arange(1000.0, device="cuda")
        for offset in (0, 1):
            cuda = {SQUARE!r}.replace("OFFSET", str(offset))
            module = load_inline("m", {DECLARATION!r}, cuda, functions=["square"])
            print(torch.equal(module.square(x), x * x + offset))
    """)
    assert said.split() == ["True", "True"]


@pytest.mark.gpu
def test_an_edited_kernel_runs_with_no_binding(work):
    said = work.python("""
        import gpubuild
        source = '''
            __device__ int result;
            template <int N> __global__ void set() { result = N * VALUE; }
            extern "C" int answer() {
              int found = -1;
              set<2><<<1, 1>>>();
              cudaMemcpyFromSymbol(&found, result, sizeof found);
              return found;
            }
        '''
        texts = (source.replace("VALUE", value) for value in "34")
        loaded = [gpubuild.load_inline("m", cuda_sources=text, binding="none") for text in texts]
        print(*(library.answer() for library in loaded))
    """)
    assert said == "6 8"
