"""The source files behind `load_inline`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gpubuild.errors import UsageError
from gpubuild.jit.request import listed

Functions = str | Sequence[str] | Mapping[str, str]

# Each argument's file, and the headers that it starts with: always, and under torch.
_FILES = {
    "cuda_sources": ("cuda.cu", ("cuda.h", "cuda_runtime.h"), "torch/types.h"),
    "hip_sources": ("hip.hip", ("hip/hip_runtime.h",), "torch/types.h"),
    "sycl_sources": ("sycl.sycl", ("sycl/sycl.hpp",), "torch/types.h"),
    "objcxx_sources": ("objcxx.mm", (), "torch/extension.h"),
    "metal_sources": ("metal.metal", (), None),
}
_MODULES = {
    "torch": ("torch/extension.h", "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)"),
    "pybind11": ("pybind11/pybind11.h", "PYBIND11_MODULE(GPUBUILD_EXTENSION_NAME, m)"),
    "nanobind": ("nanobind/nanobind.h", "NB_MODULE(GPUBUILD_EXTENSION_NAME, m)"),
}
_WITHOUT_GIL = "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m, pybind11::mod_gil_not_used())"


def _literal(text: str) -> str:
    def spelled(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"

    return f'"{"".join(map(spelled, text.encode()))}"'


def _module(
    functions: Functions, binding: str, torch_errors: bool, gil_not_used: bool
) -> Iterator[str]:
    if binding not in _MODULES:
        raise UsageError(
            f"functions needs a binding, and {binding!r} is not one of {', '.join(_MODULES)}",
            'choose one, or call extern "C" functions through the ctypes.CDLL that comes back',
        )
    if not isinstance(functions, Mapping):
        functions = {name: name for name in listed(functions, "functions")}
    opening = _MODULES[binding][1]
    yield f"{_WITHOUT_GIL if gil_not_used else opening} {{"
    for name, docstring in functions.items():
        wrapped = binding == "torch" and torch_errors
        callee = f"torch::wrap_pybind_function({name})" if wrapped else name
        yield f"m.def({_literal(name)}, {callee}, {_literal(docstring)});"
    yield "}"


def only_binds(text: str) -> bool:
    """Whether a file holds declarations and the generated module, and no code of the caller's."""
    implicit, opening = _MODULES["torch"]
    text = text.replace(_WITHOUT_GIL, opening)
    before, found, module = text.removeprefix(f"#include <{implicit}>").partition(f"{opening} {{")
    return bool(found) and not any(mark in before for mark in "{#") and "{" not in module


def source_files(
    given: Mapping[str, object],
    functions: Functions | None,
    binding: str,
    *,
    headers: bool = True,
    torch_errors: bool = True,
    gil_not_used: bool = False,
) -> dict[str, str]:
    """`given` holds the `*_sources` arguments. The result holds each file's text by its name."""

    def text(includes: Sequence[str | None], pieces: Sequence[str]) -> str:
        lines = [f"#include <{name}>" for name in includes if name and headers]
        return "\n".join([*lines, *pieces, ""])

    files = {}
    main = listed(given["cpp_sources"], "cpp_sources")
    if functions is not None:
        main += _module(functions, binding, torch_errors, gil_not_used)
    if any(main):
        files["main.cpp"] = text(_MODULES.get(binding, ())[:1], main)
    for argument, (name, includes, torch_header) in _FILES.items():
        if any(pieces := listed(given.get(argument), argument)):
            files[name] = text([torch_header if binding == "torch" else None, *includes], pieces)
    return files
