"""`load` and `load_inline` with the signatures and the habits of torch's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpubuild.engine.place import place
from gpubuild.errors import GpubuildError
from gpubuild.flags.shell import split_words
from gpubuild.jit import inline
from gpubuild.jit.building import build
from gpubuild.jit.importing import load_request
from gpubuild.jit.request import Request, StrPath, listed, make_request
from gpubuild.model import Source
from gpubuild.model.project import TorchLoad
from gpubuild.torch import _paths
from gpubuild.torch._original import set_by_script
from gpubuild.torch._signatures import as_in_installed_torch

Flags = Sequence[str] | None
_LANGUAGES = {".c": "c++", ".cuh": "cuda"}


class _Failure(GpubuildError, RuntimeError):
    """Projects catch RuntimeError around a load, to fall back on their Python code."""


def _words(flags: Flags) -> list[str]:
    # torch hands these to a shell, so projects quote them and put several in one string.
    return split_words(" ".join(listed(flags, "flags")))


def _with_asserts(flags: list[str]) -> list[str]:
    return flags if any("NDEBUG" in flag for flag in flags) else ["-UNDEBUG", *flags]


def _keywords(call: Mapping[str, Any]) -> dict[str, Any]:
    """gpubuild's keywords for the arguments that torch's two functions share."""
    import torch

    paths = [path.strip() for path in listed(call["extra_include_paths"], "extra_include_paths")]
    compilers = ("extra_cflags", "extra_cuda_cflags", "extra_sycl_cflags")
    flags = {name: _words(call[name]) for name in compilers}
    if torch.version.hip:
        flags["extra_cuda_cflags"][:0] = ["-DWITH_HIP", *flags["extra_cflags"]]
    return {
        **{name: _with_asserts(words) for name, words in flags.items()},
        "include_dirs": paths,
        "link_flags": _words(call["extra_ldflags"]),
        "backend": "sycl" if call["with_sycl"] else None,
        "verbose": bool(call["verbose"]) or None,
    }


def _surroundings(request: Request) -> TorchLoad:
    """Projects change the module's lists and folders before they call, so each call reads them."""
    _paths.export_cuda_home()
    on_rocm = _paths.installed_torch().hip
    common: Any = set_by_script("COMMON_HIPCC_FLAGS" if on_rocm else "COMMON_NVCC_FLAGS")
    host = () if on_rocm else _paths.host_compiler_flags(request.settings.device_flags)
    return TorchLoad(
        tuple(_paths.include_paths()),
        (*_words(common), *host),
        tuple(map(os.path.abspath, _paths.extra_cuda_include_dirs())),
        tuple(map(os.path.abspath, _paths.cudnn_library_dirs())),
    )


def _load(request: Request, call: Mapping[str, Any]) -> Any:
    request = replace(
        request,
        needs_gpu_runtime=bool(call["with_cuda"] or call["with_sycl"]),
        torch_load=_surroundings(request),
    )
    if call.get("is_standalone"):
        result = path = str(build(replace(request, emit="executable")))
    elif call["is_python_module"]:
        result = load_request(request)
        path = getattr(result, "__file__", None) or result._name
    else:
        import torch

        result = path = load_request(request, as_module=False)._name
        torch.ops.loaded_libraries.add(os.path.realpath(path))
    if folder := call["build_directory"]:
        # Some projects look here, to load it themselves next time.
        place(Path(path).read_bytes(), Path(folder, os.path.basename(path)), executable=True)
    return result


def _run(call: Mapping[str, Any]) -> Any:
    try:
        files, texts = call.get("files", ()), call.get("texts")
        request = make_request(call["name"], "torch", _keywords(call), files=files, texts=texts)
        return _load(request, call)
    except GpubuildError as error:
        failure = _Failure(f"Error building extension {call['name']!r}: {error.cause}", error.fix)
        failure.log = error.log
        raise failure from None


@as_in_installed_torch
def load(
    name: str,
    sources: StrPath | Sequence[StrPath],
    extra_cflags: Flags = None,
    extra_cuda_cflags: Flags = None,
    extra_sycl_cflags: Flags = None,
    extra_ldflags: Flags = None,
    extra_include_paths: Sequence[StrPath] | None = None,
    build_directory: StrPath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> Any:
    """Build and load an extension. Gives its module, or else the path of what was built."""
    if is_python_module and is_standalone:
        raise ValueError("`is_python_module` and `is_standalone` are mutually exclusive.")
    paths = [Path(os.path.abspath(path)) for path in listed(sources, "sources")]
    files = [Source(str(path), compile_as=_LANGUAGES.get(path.suffix)) for path in paths]
    return _run({**locals(), "files": files})


@as_in_installed_torch
def load_inline(
    name: str,
    cpp_sources: str | Sequence[str],
    cuda_sources: str | Sequence[str] | None = None,
    sycl_sources: str | Sequence[str] | None = None,
    functions: inline.Functions | None = None,
    extra_cflags: Flags = None,
    extra_cuda_cflags: Flags = None,
    extra_sycl_cflags: Flags = None,
    extra_ldflags: Flags = None,
    extra_include_paths: Sequence[StrPath] | None = None,
    build_directory: StrPath | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    gil_not_used: bool = False,
) -> Any:
    """As `load`, from text. `use_pch` has no effect."""
    if build_directory:
        # torch writes the sources there, so they can include what lies beside them.
        extra_include_paths = [build_directory, *(extra_include_paths or ())]
    call = dict(locals())
    headers, errors = not no_implicit_headers, with_pytorch_error_handling
    texts = inline.source_files(
        call, functions, "torch", headers=headers, torch_errors=errors, gil_not_used=gil_not_used
    )
    return _run({**call, "texts": texts})
