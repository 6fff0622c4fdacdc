"""Says what to install when a header or a library is missing.

The text becomes the `fix:` line of an error, whether the compiler, the linker, the checks before a
build or `gpubuild doctor` found the problem.
"""

from __future__ import annotations

import re
import shlex
from pathlib import Path
from typing import NamedTuple

from gpubuild.report.wording import Change, Wording


class CudaPart(NamedTuple):
    """A part of the CUDA toolkit that is packaged by itself."""

    pattern: str  # for the start of a header's or library's name
    extra: str  # of PyPI's cuda-toolkit package
    wheel: str  # as in nvidia-WHEEL-cu12; empty if it became a part of its own in CUDA 13
    conda: str  # the package on conda-forge


CUDA_PARTS = (
    CudaPart(r"cublas", "cublas", "cublas", "libcublas-dev"),
    CudaPart(r"cusparse(?!Lt)", "cusparse", "cusparse", "libcusparse-dev"),
    CudaPart(r"cusolver", "cusolver", "cusolver", "libcusolver-dev"),
    CudaPart(r"cufft", "cufft", "cufft", "libcufft-dev"),
    CudaPart(r"curand", "curand", "curand", "libcurand-dev"),
    CudaPart(r"npp", "npp", "npp", "libnpp-dev"),
    CudaPart(r"nvjpeg", "nvjpeg", "nvjpeg", "libnvjpeg-dev"),
    CudaPart(r"nvJitLink", "nvjitlink", "nvjitlink", "libnvjitlink-dev"),
    CudaPart(r"nvrtc", "nvrtc", "cuda-nvrtc", "cuda-nvrtc-dev"),
    CudaPart(r"nvml|nvidia-ml", "nvml", "nvml-dev", "cuda-nvml-dev"),
    CudaPart(r"nvtx|nvToolsExt", "nvtx", "nvtx", "cuda-nvtx-dev"),
    CudaPart(r"cupti", "cupti", "cuda-cupti", "cuda-cupti-dev"),
    CudaPart(r"cuda_profiler_api", "profiler", "cuda-profiler-api", "cuda-profiler-api"),
    CudaPart(r"culibos", "culibos", "", "cuda-culibos-static"),
    CudaPart(r"thrust/|cub/|(?:cuda|nv)/[^.]+$", "cccl", "cuda-cccl", "cuda-cccl"),
    CudaPart(r"crt/", "crt", "", "cuda-crt"),
    CudaPart(
        r"cuda(?:\.h|_runtime|_fp|_bf16|rt|devrt)", "cudart", "cuda-runtime", "cuda-cudart-dev"
    ),
)
# NVIDIA's libraries outside the toolkit. Each has the wheel nvidia-NAME-cu13, in nvidia/NAME.
_BESIDE_CUDA = re.compile(r"cudnn|nccl|cusparseLt")
_FIRST_RELEASE_ON_PYPI = (12, 6)  # of the cuda-toolkit package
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
# The fix for each header, by a pattern for the start of its name.
_HEADER_FIXES = {
    # Only a CUDA build generates these, though every build has the headers that include them.
    r"c10/cuda/impl/cuda_cmake_macros\.h|ATen/cuda/CUDAConfig\.h": "this torch has no CUDA; "
    + CUDA_TORCH_FIX,
    r"Python\.h": "install Python's headers: apt install python3-dev",
    r"THC?/": "torch removed its TH and THC headers in 1.11: include ATen/cuda/CUDAContext.h,"
    " ATen/cuda/Atomic.cuh or c10/cuda/CUDAException.h instead",
    r"omp\.h": "install OpenMP's headers: apt install libomp-dev, or brew install libomp",
    r"(?:cutlass|cute|glm|Eigen)/": "projects usually keep this library in a submodule: run"
    " git submodule update --init --recursive, and check the include folders",
    r"\w*intrin\.h": "x86 intrinsics exist only on x86: guard them with #if defined(__x86_64__)",
}


def _numbers(release: str) -> tuple[int, ...]:
    return tuple(map(int, release.split(".")))


def _searched(wording: Wording, field: str) -> list[Path]:
    """The extension's `include_dirs` or `library_dirs`, with the toolkit's among them."""
    settings = wording.extension.settings
    system = settings.system_include_dirs if field == "include_dirs" else ()
    return [wording.root / folder for folder in (*getattr(settings, field), *system)]


def _has_header(header: str, wording: Wording) -> bool:
    return any((folder / header).exists() for folder in _searched(wording, "include_dirs"))


def _conda_prefix(wording: Wording) -> Path | None:
    """The conda environment that holds the toolkit. Packages of any other would not be found."""
    toolkits = (f for f in _searched(wording, "include_dirs") if (f / "crt").is_dir())
    prefixes = (each.parents[2] for each in toolkits if each.match("targets/*/include"))
    return next((prefix for prefix in prefixes if (prefix / "conda-meta").is_dir()), None)


def _conda_fix(package: str, release: str, prefix: Path) -> str:
    place = shlex.quote(str(prefix))
    return f"`conda install -p {place} -c conda-forge {package} cuda-version={release}`"


def _wheel_fix(requirement: str, package: str, file: str, wording: Wording) -> str | None:
    """Say how to use the wheel that has `file`, such as "lib/libnccl.*", below `package`."""
    places = [Path(site, package) for site in wording.package_folders]
    installed = next((place for place in places if any(place.glob(file))), None)
    needed = {"include_dirs": (installed or places[0]) / "include"}
    if file.startswith("lib/"):
        needed["library_dirs"] = (installed or places[0]) / "lib"
    steps = [
        wording.change(Change(field, (str(folder),)))
        for field, folder in needed.items()
        if folder not in _searched(wording, field)
    ]
    if not installed:
        return "; then ".join([f"run `{wording.pip_install} {shlex.quote(requirement)}`", *steps])
    return (
        f"it is installed where this build does not look: {'; then '.join(steps)}"
        if steps
        else None
    )


def cuda_requirement(part: CudaPart, release: str) -> str:
    """What to ask pip for. The wheels of a major release all work with each of its compilers."""
    if _numbers(release) >= _FIRST_RELEASE_ON_PYPI:
        return f"cuda-toolkit[{part.extra}]=={release}.*"
    return f"nvidia-{part.wheel}-cu{_numbers(release)[0]}"


def _cuda_part(name: str) -> CudaPart | None:
    return next((part for part in CUDA_PARTS if re.match(part.pattern, name)), None)


def _without_cuda_source_fix(wording: Wording) -> str:
    return f"it is CUDA's, and this extension has no CUDA source: {wording.cuda_toolkit()}"


def _numpy_fix(header: str, wording: Wording) -> str | None:
    if wording.extension.front_door == "table" and not wording.is_torchs_interface:
        return 'add `include-packages = ["numpy"]` to its table'
    has_numpy_1 = any(Path(site, "numpy/core/include").is_dir() for site in wording.package_folders)
    package = "numpy/core" if has_numpy_1 else "numpy/_core"
    return _wheel_fix("numpy", package, f"include/{header}", wording)


def _cuda_fix(name: str, file: str, release: str | None, wording: Wording | None) -> str | None:
    """Say how to get a header or library of NVIDIA's, if it is one. A wheel has it as `file`."""
    part, beside = _cuda_part(name), _BESIDE_CUDA.match(name)
    if not (part or beside):
        return None
    if release is None:
        if wording is None or wording.backend != "cpu":
            return None
        return _without_cuda_source_fix(wording)
    major = _numbers(release)[0]
    if beside:
        package = beside[0].lower()
        requirement = f"nvidia-{package}-cu{major}"
    elif part and (part.wheel or major >= 13):
        package = f"cu{major}" if major >= 13 else part.wheel.replace("-", "_")
        requirement = cuda_requirement(part, release)
    else:
        return None
    if wording is None:
        return f"run `pip install {shlex.quote(requirement)}` in this environment"
    if part and part.extra == "cccl" and _has_header("thrust/version.h", wording):
        return f"CUDA {release} has Thrust, CUB and libcu++, and this header is not in them"
    fix = _wheel_fix(requirement, f"nvidia/{package}", file, wording)
    if fix and part and (prefix := _conda_prefix(wording)):
        return f"run {_conda_fix(part.conda, release, prefix)}; or, with no conda, {fix}"
    return fix


def _binding_fix(header: str, wording: Wording) -> str | None:
    """Say how to get a header of torch, pybind11 or nanobind, if it is one."""
    folder, extension = header.partition("/")[0], wording.extension
    if folder in ("torch", "ATen", "c10"):
        if extension.binding == "torch":
            return "this torch has no such header: use the release that the project asks for"
        return f"it is torch's: {wording.binding('torch')}"
    if folder not in ("pybind11", "nanobind") or extension.binding == folder:
        return None
    if wording.is_torchs_interface:
        # nanobind also needs its own sources, which only its binding adds.
        is_enough = folder == "pybind11"
        return _wheel_fix(folder, folder, f"include/{header}", wording) if is_enough else None
    return f"run `{wording.pip_install} {folder}`; then {wording.binding(folder)}"


def header_fix(
    header: str, cuda_release: str | None, on_rocm: bool = False, wording: Wording | None = None
) -> str:
    """Say how to get a header, given as in its #include. `cuda_release` is such as "12.8"."""
    if on_rocm and (part := _ROCM_PARTS.match(header.replace("thrust/", "rocthrust/"))):
        return f"install that part of ROCm: apt install {part[0]}-dev"
    for pattern, fix in _HEADER_FIXES.items():
        if re.match(pattern, header):
            return fix
    return (
        (wording and _binding_fix(header, wording))
        or (wording and header.startswith("numpy/") and _numpy_fix(header, wording))
        or _cuda_fix(header, f"include/{header}", cuda_release, wording)
        or "add the folder that holds it to the include folders; if it is in a submodule,"
        " run git submodule update --init --recursive"
    )


def _static_library_fix(name: str, part: CudaPart, release: str, wording: Wording) -> str:
    shared = name.partition("_static")[0]
    fix = f"NVIDIA's wheels have no static libraries: link `{shared}` in its place"
    if prefix := _conda_prefix(wording):
        fix += f", or run {_conda_fix(part.conda.replace('-dev', '-static'), release, prefix)}"
    return fix


def library_fix(name: str, cuda_release: str | None = None, wording: Wording | None = None) -> str:
    """Say how to get a library, given as for `-l`: "cublas" and not "libcublas.so"."""
    if name == "cuda" and wording and wording.backend == "cpu":
        return _without_cuda_source_fix(wording)  # a stub is made from the toolkit's cuda.h
    if name == "nvToolsExt":
        return "NVTX 3 is only headers, so take `nvToolsExt` out of the libraries"
    part = _cuda_part(name)
    if "_static" in name and part and part.extra != "cudart" and cuda_release and wording:
        return _static_library_fix(name, part, cuda_release, wording)
    return _cuda_fix(name, f"lib/lib{name}.*", cuda_release, wording) or (
        "install its development package, or add its folder to the library folders"
    )
