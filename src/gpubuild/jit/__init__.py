"""`load` and `load_inline`: build an extension and load it into this process."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from gpubuild.jit import inline
from gpubuild.jit.importing import load_request
from gpubuild.jit.request import StrPath, listed, make_request
from gpubuild.model import Source
from gpubuild.model.project import for_backend

__all__ = ["load", "load_inline"]


def load(
    name: str, sources: StrPath | Sequence[StrPath], *, binding: str = "torch", **keywords: Any
) -> Any:
    """Build `sources` unless the cache has them, and give the module.

    A library that defines no Python module comes back as a `ctypes.CDLL`. `keywords` are settings
    such as `include_dirs`, `macros`, `device_flags` and `fast_math`, and build options such as
    `arch`, `backend` and `verbose`.
    """
    files = [Source(os.path.abspath(path)) for path in listed(sources, "sources")]
    request = make_request(name, binding, keywords, files=files)
    return load_request(replace(request, files=for_backend(request.files, request.options.backend)))


def load_inline(
    name: str,
    cpp_sources: str | Sequence[str] | None = None,
    cuda_sources: str | Sequence[str] | None = None,
    sycl_sources: str | Sequence[str] | None = None,
    functions: str | Sequence[str] | Mapping[str, str] | None = None,
    *,
    hip_sources: str | Sequence[str] | None = None,
    metal_sources: str | Sequence[str] | None = None,
    objcxx_sources: str | Sequence[str] | None = None,
    binding: str = "torch",
    no_implicit_headers: bool = False,
    **keywords: Any,
) -> Any:
    """As `load`, from text. `functions`, which `cpp_sources` declares, become the module's."""
    given = {
        "cpp_sources": cpp_sources,
        "cuda_sources": cuda_sources,
        "sycl_sources": sycl_sources,
        "hip_sources": hip_sources,
        "metal_sources": metal_sources,
        "objcxx_sources": objcxx_sources,
    }
    texts = inline.source_files(given, functions, binding, headers=not no_implicit_headers)
    return load_request(make_request(name, binding, keywords, texts=texts))
