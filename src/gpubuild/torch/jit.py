"""`load` and `load_inline` with the signatures and the habits of torch's."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpubuild.engine.place import place
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.flags.shell import split_words
from gpubuild.jit import inline
from gpubuild.jit.building import build
from gpubuild.jit.importing import load_request
from gpubuild.jit.request import Request, StrPath, is_for_sycl, listed
from gpubuild.model import Settings, Source
from gpubuild.model.project import TorchLoad
from gpubuild.model.read_options import read_options
from gpubuild.torch import _paths
from gpubuild.torch._original import set_by_script
from gpubuild.torch._signatures import as_in_installed_torch

Flags = Sequence[str] | None
_LANGUAGES = {".c": "c++", ".cuh": "cuda"}


class _Failure(GpubuildError, RuntimeError):
    """Projects catch RuntimeError around a load, to fall back on their Python code."""


def _words(flags: Flags) -> list[str]:
    # torch hands these to a shell, so projects quote them and put several in one string.
    return [word for word in split_words(" ".join(listed(flags, "flags"))) if word]


def _with_asserts(flags: list[str]) -> tuple[str, ...]:
    """gpubuild defines NDEBUG by default, and torch's `load` does not."""
    return tuple(flags) if any("NDEBUG" in flag for flag in flags) else ("-UNDEBUG", *flags)


@dataclass(frozen=True, kw_only=True)
class _Call:
    """The arguments that torch's `load` and `load_inline` have in common."""

    name: str
    extra_cflags: Flags
    extra_cuda_cflags: Flags
    extra_sycl_cflags: Flags
    extra_ldflags: Flags
    extra_include_paths: Sequence[StrPath] | None
    build_directory: StrPath | None
    verbose: bool
    with_cuda: bool | None
    with_sycl: bool | None
    is_python_module: bool
    is_standalone: bool = False

    def run(self, files: Sequence[Source] = (), texts: Mapping[str, str] | None = None) -> Any:
        try:
            return self._load(self._request(files, texts or {}))
        except GpubuildError as error:
            failure = _Failure(f"Error building extension {self.name!r}: {error.cause}", error.fix)
            failure.log = error.log
            raise failure from None

    def _request(self, files: Sequence[Source], texts: Mapping[str, str]) -> Request:
        environment, backend = _paths.script_environment(), "sycl" if self.with_sycl else None
        for_sycl = is_for_sycl(backend, [*(source.path for source in files), *texts])
        settings = self._settings(for_sycl, environment)
        return Request(
            environment,
            self.name,
            "torch",
            settings,
            read_options(environment, {"backend": backend, "verbose": bool(self.verbose) or None}),
            tuple(dict.fromkeys(files)),
            texts,
            needs_gpu_runtime=bool(self.with_cuda or self.with_sycl),
            emit="executable" if self.is_standalone else "shared",
            torch_load=_torch_load(settings, environment),
        )

    def _settings(self, for_sycl: bool, environment: Environment) -> Settings:
        import torch

        host_flags = _words(self.extra_cflags)
        device_flags = _words(self.extra_sycl_cflags if for_sycl else self.extra_cuda_cflags)
        if torch.version.hip and not for_sycl:
            device_flags = ["-DWITH_HIP", *host_flags, *device_flags]
        folders = (path.strip() for path in listed(self.extra_include_paths, "extra_include_paths"))
        return Settings(
            include_dirs=tuple(environment.absolute(folder) for folder in folders if folder),
            host_flags=_with_asserts(host_flags),
            device_flags=_with_asserts(device_flags),
            link_flags=tuple(_words(self.extra_ldflags)),
        )

    def _load(self, request: Request) -> Any:
        if self.is_standalone:
            result = path = str(build(request))
        elif self.is_python_module:
            result = load_request(request)
            path = getattr(result, "__file__", None) or result._name
        else:
            import torch

            result = path = load_request(request, as_module=False)._name
            torch.ops.loaded_libraries.add(os.path.realpath(path))
        if folder := self.build_directory:
            # Some projects look here, to load it themselves next time.
            place(Path(path).read_bytes(), Path(folder, os.path.basename(path)), executable=True)
        return result


def _torch_load(settings: Settings, environment: Environment) -> TorchLoad:
    """Projects change the module's lists and folders before they call, so each call reads them."""
    on_rocm = _paths.installed_torch().hip
    common: Any = set_by_script("COMMON_HIPCC_FLAGS" if on_rocm else "COMMON_NVCC_FLAGS")
    host = () if on_rocm else _paths.host_compiler_flags(settings.device_flags)
    return TorchLoad(
        include_dirs=tuple(_paths.include_paths()),
        device_flags=(*_words(common), *host),
        cuda_include_dirs=tuple(map(environment.absolute, _paths.extra_cuda_include_dirs())),
        cuda_library_dirs=tuple(map(environment.absolute, _paths.cudnn_library_dirs())),
    )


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
    call = _Call(
        name=name,
        extra_cflags=extra_cflags,
        extra_cuda_cflags=extra_cuda_cflags,
        extra_sycl_cflags=extra_sycl_cflags,
        extra_ldflags=extra_ldflags,
        extra_include_paths=extra_include_paths,
        build_directory=build_directory,
        verbose=verbose,
        with_cuda=with_cuda,
        with_sycl=with_sycl,
        is_python_module=is_python_module,
        is_standalone=is_standalone,
    )
    return call.run(files=files)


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
    call = _Call(
        name=name,
        extra_cflags=extra_cflags,
        extra_cuda_cflags=extra_cuda_cflags,
        extra_sycl_cflags=extra_sycl_cflags,
        extra_ldflags=extra_ldflags,
        extra_include_paths=extra_include_paths,
        build_directory=build_directory,
        verbose=verbose,
        with_cuda=with_cuda,
        with_sycl=with_sycl,
        is_python_module=is_python_module,
    )
    given = {"cpp_sources": cpp_sources, "cuda_sources": cuda_sources, "sycl_sources": sycl_sources}
    headers, errors = not no_implicit_headers, with_pytorch_error_handling
    texts = inline.source_files(
        given, functions, "torch", headers=headers, torch_errors=errors, gil_not_used=gil_not_used
    )
    return call.run(texts=texts)
