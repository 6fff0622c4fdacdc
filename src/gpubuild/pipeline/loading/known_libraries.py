"""The libraries that extensions often call and forget to link."""

from __future__ import annotations

import re

# A pattern for the start of each library's symbols. The first match counts.
_SYMBOLS = {
    "cublasLt": "cublasLt",
    "cublas": "cublas",
    "cudart": "cuda[A-Z]|__cuda",
    "cudnn": "cudnn",
    "cufft": "cufft",
    "cupti": "cupti",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparseLt": "cusparseLt",
    "cusparse": "cusparse",
    "cuda": "cu[A-Z]",
    "gomp": "GOMP_|omp_",
    "nccl": "nccl",
    "nvidia-ml": "nvml",
    "nvJitLink": "(?:__)?nvJitLink",
    "nvjpeg": "nvjpeg",
    "nvrtc": "nvrtc",
    "c10_cuda": "_ZNK?3c104cuda",
    "torch_cuda": "_ZNK?2at4cuda",
}


def library_of(symbol: str) -> str | None:
    """The library that a symbol belongs to, going by its name, as `-l` takes it."""
    return next((name for name, start in _SYMBOLS.items() if re.match(start, symbol)), None)
