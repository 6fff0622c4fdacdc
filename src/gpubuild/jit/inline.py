"""The source files behind `load_inline`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from gpubuild.errors import UsageError
from gpubuild.jit.places import Piece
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


class InlineFiles(dict[str, str]):
    """Each file's text by its name, and where in them the caller's texts stand.

    The key of a library that was built ahead holds its `repr`, which has to stay a plain dict's.
    """

    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[Piece] = []

    def add(self, file: str, headers: Sequence[str], texts: Mapping[str, str]) -> None:
        content = "".join(f"#include <{name}>\n" for name in headers)
        for argument, text in texts.items():
            self.pieces.append(Piece(argument, text, file, content.count("\n") + 1))
            content += f"{text}\n"
        self[file] = content


def _named_texts(argument: str, value: object) -> dict[str, str]:
    texts = listed(value, argument)
    if isinstance(value, str):
        return {argument: value}
    return {f"{argument}[{index}]": text for index, text in enumerate(texts)}


def source_files(
    given: Mapping[str, object],
    functions: Functions | None,
    binding: str,
    *,
    headers: bool = True,
    torch_errors: bool = True,
    gil_not_used: bool = False,
) -> InlineFiles:
    """`given` holds the `*_sources` arguments."""
    files = InlineFiles()
    main = _named_texts("cpp_sources", given["cpp_sources"])
    if functions is not None:
        main["functions"] = "\n".join(_module(functions, binding, torch_errors, gil_not_used))
    if any(main.values()):
        files.add("main.cpp", _MODULES.get(binding, ())[:1] if headers else (), main)
    for argument, (name, includes, torch_header) in _FILES.items():
        texts = _named_texts(argument, given.get(argument))
        if any(texts.values()):
            for_torch = [torch_header] if torch_header and binding == "torch" else []
            files.add(name, [*for_torch, *includes] if headers else (), texts)
    return files
