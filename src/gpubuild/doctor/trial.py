"""A tiny real build, loaded in a process of its own, and run where there is a GPU."""

from __future__ import annotations

import tempfile
from pathlib import Path

from gpubuild.doctor.findings import Trial
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.machine.command import ask
from gpubuild.model import Choice, Extension, Options, Project, Source
from gpubuild.pipeline import run_build

_ANSWER = "42"
# <cmath> and <string> are where a toolkit and the system's headers most often disagree.
_PRELUDE = """\
#include <cmath>
#include <string>
static std::string said;
static const char* say(const std::string& text) { return (said = text).c_str(); }
"""
_HOST = 'extern "C" const char* trial(int) { return say(std::to_string(6 * 7)); }\n'
_CUDA = """\
#include <cuda_runtime.h>
__global__ void multiply(int* value) { *value *= 7; }
extern "C" const char* trial(int on_gpu) {
  int value = 6, *copy = nullptr;
  if (!on_gpu) return say(std::to_string(value * 7));
  cudaError_t error = cudaMalloc(&copy, sizeof value);
  if (!error) error = cudaMemcpy(copy, &value, sizeof value, cudaMemcpyHostToDevice);
  if (!error) {
    multiply<<<1, 1>>>(copy);
    error = cudaGetLastError();
  }
  if (!error) error = cudaMemcpy(&value, copy, sizeof value, cudaMemcpyDeviceToHost);
  return say(error ? cudaGetErrorString(error) : std::to_string(value));
}
"""
_SYCL = """\
#include <sycl/sycl.hpp>
extern "C" const char* trial(int on_gpu) {
  int value = 6;
  if (!on_gpu) return say(std::to_string(value * 7));
  sycl::queue queue;
  int* copy = sycl::malloc_device<int>(1, queue);
  queue.copy(&value, copy, 1).wait();
  queue.single_task([=] { *copy *= 7; }).wait();
  queue.copy(copy, &value, 1).wait();
  return say(std::to_string(value));
}
"""
_SOURCES = {"cuda": (".cu", _CUDA), "hip": (".cu", _CUDA), "sycl": (".sycl", _SYCL)}
_LOAD = (
    "import ctypes, sys; f = ctypes.CDLL(sys.argv[1]).trial; f.restype = ctypes.c_char_p;"
    " print(f(int(sys.argv[2])).decode())"
)


def run_trial(
    trial: Trial, environment: Environment, python: str, options: Options, on_gpu: bool
) -> None:
    """Fill in `trial` as far as it gets, and raise where it stops."""
    suffix, code = _SOURCES.get(trial.backend, (".cpp", _HOST))
    on_gpu = on_gpu and trial.backend in _SOURCES
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as folder:
        root = Path(folder)
        (root / f"trial{suffix}").write_text(_PRELUDE + code)
        extension = Extension("trial", root / "trial.so", (Source(f"trial{suffix}"),))
        backend = Choice(trial.backend, "a trial")
        run_build(Project(root, (extension,), backend, python), options, environment=environment)
        trial.compiled = True
        argv = [python, "-I", "-c", _LOAD, str(extension.output), "1" if on_gpu else "0"]
        answer = ask(argv, environment)
    if answer.returncode:
        said = answer.stderr.strip().rpartition("\n")[2] or f"exit status {answer.returncode}"
        raise ToolchainError(
            f"a trial library was built, but did not load or crashed: {said}",
            "check LD_LIBRARY_PATH, and that Python's libstdc++ is as new as the compiler's",
        )
    trial.loaded = True
    right = answer.stdout.strip() == _ANSWER
    trial.ran = right if on_gpu else None
    if not right:
        raise ToolchainError(
            f"a trial kernel did not run: {answer.stdout.strip()}",
            "check that the GPU is free and the driver works (nvidia-smi), then the targets",
        )
