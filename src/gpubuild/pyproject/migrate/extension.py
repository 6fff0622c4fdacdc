"""One recorded extension as one `[[tool.gpubuild.extensions]]` table."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from gpubuild.flags.nvcc import parse_options
from gpubuild.machine.python import Python
from gpubuild.model import Source
from gpubuild.pyproject.migrate.flags import Keys, device_keys, host_keys, with_paths
from gpubuild.pyproject.migrate.packages import package_item
from gpubuild.pyproject.migrate.recording import RecordedExtension, Recording

_SECTIONS = {".cu": "cuda", ".cuh": "cuda", ".hip": "hip", ".sycl": "sycl", ".mm": "metal"}
# A file that tells an installed package's folder, and the binding that supplies that folder.
_BINDINGS = {
    "torch/extension.h": "torch",
    "torch/torch.h": "torch",
    "libtorch.so": "torch",
    "pybind11/pybind11.h": "pybind11",
    "nanobind/nanobind.h": "nanobind",
    "tsl/robin_map.h": "nanobind",
}
_ALWAYS_SUPPLIED = ("Python.h", "cuda_runtime.h", "libcudart.so", "libcudart_static.a")
_TORCH_LIBRARIES = ("c10", "torch", "torch_cpu", "torch_python")


class _Paths:
    """Spells paths for the table, and learns the binding and packages from the others."""

    def __init__(self, root: str, python: Python, gap: Callable[[str], None]) -> None:
        self._root = Path(root)
        self._gap = gap
        self._python = python
        self.bindings: list[str] = []
        self.packages: list[str] = []

    def __call__(self, given: str) -> str | None:
        path = Path(os.path.normpath(self._root / given))
        if not os.path.isabs(given):
            return os.path.normpath(given)
        if path.is_relative_to(self._root) and "site-packages" not in path.parts:
            return str(path.relative_to(self._root))
        found = [name for marker, name in _BINDINGS.items() if (path / marker).exists()]
        self.bindings += found
        if found or any((path / marker).exists() for marker in _ALWAYS_SUPPLIED):
            return None
        if item := package_item(self._python, path):
            self.packages.append(item)
            return None
        self._gap(f"{given} is a path of this machine, outside the project")
        return given

    def each(self, paths: Iterable[str]) -> list[str]:
        return list(dict.fromkeys(filter(None, map(self, paths))))


def _sources(
    extension: RecordedExtension, recording: Recording, paths: _Paths, gap: Callable[[str], None]
) -> dict[str | None, list[str | Keys]]:
    """By section. They are listed one by one, since a glob might match more tomorrow."""
    sections: dict[str | None, list[str | Keys]] = {}
    own = [each for each in extension.sources if not each.endswith("nanobind/src/nb_combined.cpp")]
    for path in sorted(paths.each(own)):
        suffix = os.path.splitext(path)[1]
        item: str | Keys = glob.escape(path)
        if suffix == ".cuh":
            item = {"path": item, "compile-as": "cuda"}
        elif suffix == ".c" and extension.torch_kind and recording.uses_ninja:
            item = {"path": item, "compile-as": "c++"}  # as torch does
        elif suffix not in _SECTIONS and Source(path).language is None:
            gap(
                f"{extension.name}: {path} is left out, as it needs a generator or another compiler"
            )
            continue
        if not os.path.exists(os.path.join(recording.root, path)):
            gap(f"{extension.name}: {path} does not exist; generate it before the build")
        sections.setdefault(_SECTIONS.get(suffix), []).append(item)
    return sections


def _stable_python(extension: RecordedExtension, macros: list[str]) -> str | None:
    for macro in macros:
        if release := re.fullmatch(r"Py_LIMITED_API=0x0?3([0-9A-Fa-f]{2})0000", macro):
            macros.remove(macro)
            return f"3.{int(release[1], 16)}"
    return "3.10" if extension.py_limited_api else None


def _nvcc_flags(extension: RecordedExtension, recording: Recording) -> list[str]:
    undone = [f"-U{flag[2:]}" for flag in recording.nvcc_removed if flag.startswith("-D")]
    return [*undone, *recording.nvcc_added, *extension.flags_for("nvcc")]


def _cuda_section(keys: Keys, extension: RecordedExtension, recording: Recording) -> Keys:
    link = [*extension.flags_for("nvcc_dlink"), *extension.device_link]
    defined = [*keys["flags"], *(f"-D{macro[0]}" for macro in extension.define_macros)]
    # Tables define NDEBUG and torch's builder does not pass it to nvcc: keep device asserts.
    if not any(re.match(r"-[DU]NDEBUG\b", flag) for flag in defined):
        keys["flags"].append("-UNDEBUG")
    return keys | {
        "archs": keys["archs"] or recording.sets.get("TORCH_CUDA_ARCH_LIST"),
        "device-link-flags": [flag for flag in link if flag != "-dlink"],
    }


def extension_table(
    extension: RecordedExtension, recording: Recording, python: Python, gap: Callable[[str], None]
) -> Keys:
    paths = _Paths(recording.root, python, gap)
    sources = _sources(extension, recording, paths, gap)
    include_dirs = paths.each(extension.include_dirs)
    nvcc = parse_options(_nvcc_flags(extension, recording)) if "cuda" in sources else None
    host = host_keys(extension.flags_for("cxx"), nvcc, paths)
    binding = "torch" if extension.torch_kind else next(iter(paths.bindings), None)
    device = device_keys(nvcc, binding == "torch", paths) if nvcc is not None else {}
    macros = [
        str(m[0]) if m[1:] in ([], [None]) else f"{m[0]}={m[1]}" for m in extension.define_macros
    ]
    objects = paths.each(extension.extra_objects)
    archives = [path for path in objects if path.endswith((".a", ".so"))]
    link = [word for group in with_paths(extension.extra_link_args, paths) for word in group]
    implied = ["-s", *(["-fopenmp", "-lgomp"] if host["openmp"] else [])]
    implied += _TORCH_LIBRARIES if binding == "torch" else ()
    table: Keys = {
        "name": ".".join(filter(None, [recording.ext_package, *extension.name.split("/")])),
        "binding": binding,
        "sources": sources.pop(None, []),
        "include-dirs": include_dirs,
        "abi3": _stable_python(extension, macros),
        "macros": macros,
        "undefine": extension.undef_macros,
        **host,
        "std": max(host.get("std", 0), device.pop("std", 0)),
        "libraries": [*archives, *(name for name in extension.libraries if name not in implied)],
        "library-dirs": paths.each(extension.library_dirs),
        "runtime-dirs": paths.each(extension.runtime_library_dirs),
        "link-flags": [flag for flag in (*objects, *link) if flag not in (*implied, *archives)],
        "strip": "-s" in link,
        "include-packages": list(dict.fromkeys(paths.packages)),
        "mode": "optional" if extension.optional else None,
    }
    table = {key: value for key, value in table.items() if value}
    if recording.plain_names:
        table["guard"] = False
    sections: dict[str, Keys] = {
        name: {"sources": items} for name, items in sources.items() if name
    }
    if extension.torch_kind in ("cuda", "sycl"):
        sections.setdefault(extension.torch_kind, {})
    if device:
        sections["cuda"] |= _cuda_section(device, extension, recording)
    if "sycl" in sources:
        sections["sycl"]["flags"] = extension.flags_for("sycl")
    return table | {
        name: {key: value for key, value in keys.items() if value}
        for name, keys in sections.items()
    }
