"""`load` and `load_inline`: build an extension and load it into this process."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gpubuild.environment import Environment
from gpubuild.jit import inline
from gpubuild.jit.importing import load_request
from gpubuild.jit.keywords import read_settings
from gpubuild.jit.request import Request, StrPath, is_for_sycl, listed
from gpubuild.model import Source
from gpubuild.model.project import for_backend
from gpubuild.model.read_options import read_options


def _request(
    environment: Environment,
    name: str,
    binding: str,
    keywords: Mapping[str, Any],
    files: Sequence[Source] = (),
    texts: Mapping[str, str] | None = None,
) -> Request:
    file_names = [*(source.path for source in files), *(texts or ())]
    for_sycl = is_for_sycl(keywords.get("backend"), file_names)
    unused = "extra_cuda_cflags" if for_sycl else "extra_sycl_cflags"
    settings = read_settings({**keywords, unused: None}, environment)
    options = read_options(environment, keywords)
    sources = for_backend(list(dict.fromkeys(files)), options.backend)
    return Request(environment, name, binding, settings, options, sources, texts or {})


def load(
    name: str, sources: StrPath | Sequence[StrPath], *, binding: str = "torch", **keywords: Any
) -> Any:
    """Build `sources` unless the cache has them, and give the module.

    A library that defines no Python module comes back as a `ctypes.CDLL`. `keywords` are settings
    such as `include_dirs`, `macros`, `device_flags` and `fast_math`, and build options such as
    `arch`, `backend` and `verbose`.
    """
    environment = Environment.current()
    files = [Source(environment.absolute(path)) for path in listed(sources, "sources")]
    return load_request(_request(environment, name, binding, keywords, files))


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
    return load_request(_request(Environment.current(), name, binding, keywords, texts=texts))
