"""Says what to install when a header or a library is missing.

The text becomes the `fix:` line of an error, whether the compiler, the linker, the checks before a
build or `gpubuild doctor` found the problem.
"""

from __future__ import annotations

import re

# Each row has a pattern for the start of a header's or library's name, the extra of PyPI's
# cuda-toolkit package that provides it, and the conda-forge package that does.
_CUDA_PARTS = (
    (r"cublas", "cublas", "libcublas-dev"),
    (r"cusparse(?!Lt)", "cusparse", "libcusparse-dev"),
    (r"cusolver", "cusolver", "libcusolver-dev"),
    (r"cufft", "cufft", "libcufft-dev"),
    (r"curand", "curand", "libcurand-dev"),
    (r"npp", "npp", "libnpp-dev"),
    (r"nvjpeg", "nvjpeg", "libnvjpeg-dev"),
    (r"nvJitLink", "nvjitlink", "libnvjitlink-dev"),
    (r"nvrtc", "nvrtc", "cuda-nvrtc-dev"),
    (r"nvml|nvidia-ml", "nvml", "cuda-nvml-dev"),
    (r"nvtx|nvToolsExt", "nvtx", "cuda-nvtx-dev"),
    (r"cupti", "cupti", "cuda-cupti-dev"),
    (r"cuda_profiler_api", "profiler", "cuda-profiler-api"),
    (r"culibos", "culibos", "cuda-culibos-static"),
    (r"(?:thrust|cub|cuda|nv)/", "cccl", "cuda-cccl"),
    (r"crt/", "crt", "cuda-crt"),
    (r"cuda(?:\.h|_runtime|_fp|_bf16|rt|devrt)", "cudart", "cuda-cudart-dev"),
)
HEADER_ONLY_LIBRARIES = ("nvToolsExt",)  # CUDA has replaced these with headers alone
_FIRST_RELEASE_ON_PYPI = "12.6"  # of the cuda-toolkit package
# The start of `hipblas/hipblas.h` or `rocprim/rocprim.hpp`, which is also the package's name.
_ROCM_PARTS = re.compile(
    r"""
    (?: hip | roc )
    (?: thrust | cub | prim | blaslt | blas | sparse | solver | fft | rand )
    """,
    re.VERBOSE,
)
CUDA_TORCH_FIX = (
    "install a CUDA build of torch: pip install --force-reinstall torch (PyPI's Linux wheels have"
    " CUDA), or conda install -c conda-forge pytorch-gpu"
)
# The fix for each header, by a pattern for the start of its name. {major} is CUDA's major version.
_HEADER_FIXES = {
    # Only a CUDA build generates these, though every build has the headers that include them.
    r"c10/cuda/impl/cuda_cmake_macros\.h|ATen/cuda/CUDAConfig\.h": "this torch has no CUDA; "
    + CUDA_TORCH_FIX,
    r"Python\.h": "install Python's headers (apt install python3-dev), and choose a binding",
    r"pybind11/": "pip install pybind11, and set the binding to pybind11 or torch",
    r"nanobind/": "pip install nanobind, and set the binding to nanobind",
    r"(?:torch|ATen|c10)/": "set the binding to torch; if it is, this torch has no such header",
    r"THC?/": "torch removed its TH and THC headers in 1.11: include ATen/cuda/CUDAContext.h,"
    " ATen/cuda/Atomic.cuh or c10/cuda/CUDAException.h instead",
    r"numpy/": "pip install numpy, and add numpy.get_include() to the include folders",
    r"cudnn": "pip install nvidia-cudnn-cu{major}, and add its include folder",
    r"nccl": "pip install nvidia-nccl-cu{major}, and add its include folder",
    r"omp\.h": "install OpenMP's headers: apt install libomp-dev, or brew install libomp",
    r"(?:cutlass|cute|glm|Eigen)/": "projects usually keep this library in a submodule: run"
    " git submodule update --init --recursive, and check the include folders",
    r"\w*intrin\.h": "x86 intrinsics exist only on x86: guard them with #if defined(__x86_64__)",
}


def _is_on_pypi(release: str) -> bool:
    # Every torch build imports this module, and only a failed one needs to compare versions.
    from packaging.version import Version

    return Version(release) >= Version(_FIRST_RELEASE_ON_PYPI)


def _cuda_fix(name: str, release: str | None) -> str | None:
    """Say how to install the part of the CUDA toolkit that has `name`, if any part does."""
    for pattern, extra, conda in _CUDA_PARTS:
        if re.match(pattern, name):
            from_conda = f"conda install -c conda-forge {conda}"
            if release is None:
                return f"pip install 'cuda-toolkit[{extra}]' in nvcc's release, or {from_conda}"
            from_pip = f"pip install 'cuda-toolkit[{extra}]=={release}.*'"
            from_conda += f" cuda-version={release}"
            return f"{from_pip}, or {from_conda}" if _is_on_pypi(release) else from_conda
    return None


def header_fix(header: str, cuda_release: str | None, on_rocm: bool = False) -> str:
    """Say how to get a header, given as in its #include. `cuda_release` is such as "12.8"."""
    if on_rocm and (part := _ROCM_PARTS.match(header.replace("thrust/", "rocthrust/"))):
        return f"install that part of ROCm: apt install {part[0]}-dev"
    for pattern, fix in _HEADER_FIXES.items():
        if re.match(pattern, header):
            major, _, _ = (cuda_release or "13").partition(".")
            return fix.format(major=major)
    return _cuda_fix(header, cuda_release) or (
        "add the folder that holds it to the include folders (-I); if it is in a submodule,"
        " run git submodule update --init --recursive"
    )


def library_fix(name: str, cuda_release: str | None = None) -> str:
    """Say how to get a library, given as for `-l`: "cublas" and not "libcublas.so"."""
    if name == "cuda":
        return (
            "that is the driver's library. Link a stub of it: conda install -c conda-forge"
            " cuda-driver-dev, or add the lib64/stubs of a full toolkit to the library folders"
        )
    if name in HEADER_ONLY_LIBRARIES:
        return f"CUDA has replaced that library with headers: remove {name} from the libraries"
    if name.endswith(("_static", "_static_nocallback")) and not name.startswith("cudart"):
        package = f"lib{name.partition('_')[0]}-static"
        return f"NVIDIA's wheels have no static libraries: conda install -c conda-forge {package}"
    return _cuda_fix(name, cuda_release) or (
        "install its development package, or add its folder to the library folders (-L)"
    )
