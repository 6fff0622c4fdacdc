"""Words a change to a build in the terms of its front door, so that advice can be followed.

The same setting is a flag of `gpubuild compile`, a key of a table and a keyword of `gpubuild.load`.
A setup.py and torch's `load` have few settings, so they get raw flags, and also a variable for
those who build a project that is not theirs.
"""

from __future__ import annotations

import json
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gpubuild.model import Extension
from gpubuild.model.settings import DECLARATIONS


class Change(NamedTuple):
    """A value for one field of `Settings`."""

    field: str
    value: tuple[str, ...] | str | int | bool


class _InTorch(NamedTuple):
    """How torch's interfaces take a list. In the first two, {} stands for the list."""

    in_script: str
    in_load: str
    flag: str  # what `load` and the variable need before each item
    variable: str
    load_reads_variable: bool


_IN_TORCH = {
    "device_flags": _InTorch(
        'extra_compile_args={{"nvcc": {}}}', "extra_cuda_cflags={}", "", "NVCC_APPEND_FLAGS", True
    ),
    "host_flags": _InTorch(
        'extra_compile_args={{"cxx": {}}}', "extra_cflags={}", "", "CPPFLAGS", False
    ),
    "include_dirs": _InTorch("include_dirs={}", "extra_include_paths={}", "", "CPATH", True),
    "library_dirs": _InTorch("library_dirs={}", "extra_ldflags={}", "-L", "LDFLAGS", False),
}


def _as_raw_flags(change: Change) -> Change:
    if change.field == "rdc":
        return Change("device_flags", ("-rdc=true",))
    if change.field == "simd":
        return Change("host_flags", ("-mavx2", "-mfma"))
    return Change("host_flags", (f"-std=c++{change.value}",)) if change.field == "std" else change


@dataclass(frozen=True)
class Wording:
    """What advice has to know of a planned extension. What is to be typed goes in backticks."""

    extension: Extension
    backend: str
    root: Path
    targets: tuple[str, ...]  # such as sm_90
    pip_install: str  # the command that installs a package for the build's Python
    package_folders: tuple[str, ...]  # that Python's path, after the folder where packages go

    @property
    def is_torchs_interface(self) -> bool:
        return bool(self.extension.script or self.extension.torch_load)

    def change(self, change: Change, in_device_source: bool = False) -> str:
        """Say how to make a change, as a clause that starts with a verb."""
        if self.is_torchs_interface or not self._spelling(change.field):
            change = _as_raw_flags(change)
        field, value = change
        if field == "host_flags" and in_device_source and isinstance(value, tuple):
            field = "device_flags"
            value = tuple(f if f.startswith("-std") else f"-Xcompiler={f}" for f in value)
        if self.is_torchs_interface:
            assert isinstance(value, tuple)
            return self._in_torchs_interface(_IN_TORCH[field], value)
        name = self._spelling(field)
        if self.extension.front_door == "compile":
            verb = "end the command with" if name == "--" else "pass"
            return f"{verb} `{_as_arguments(name, value)}`"
        if self.extension.front_door == "load":
            return f"pass `{name}={json.dumps(value) if value is not True else True}` to load"
        return f"add `{name} = {json.dumps(value, ensure_ascii=False)}` to its table"

    def _spelling(self, field: str) -> str:
        """The setting's flag, keyword or key. It is empty if this front door has none."""
        setting = DECLARATIONS[field]
        if self.extension.front_door == "compile":
            return "--" if field == "device_flags" else setting.flag or ""
        if self.extension.front_door == "load":
            return setting.keyword or ""
        if self.extension.is_kernel_file:
            return setting.keys.get("kernel", "")
        return setting.keys.get("extension") or f"{self.backend}.{setting.keys['device']}"

    def _in_torchs_interface(self, form: _InTorch, items: tuple[str, ...]) -> str:
        flags = [form.flag + item for item in items]
        assignment = f"`{form.variable}={shlex.quote(' '.join(flags))}`"
        if self.extension.script:
            argument = form.in_script.format(json.dumps(items))
            return f"add `{argument}` to it in setup.py, or set {assignment}"
        edit = f"pass `{form.in_load.format(json.dumps(flags))}` to load"
        return f"{edit}, or set {assignment}" if form.load_reads_variable else edit

    def arch(self, archs: str) -> str:
        """Say how to build for other targets. The flag beats the variable, so both are named."""
        if self.extension.front_door == "compile":
            return f"pass `--arch {archs}`"
        if self.extension.front_door == "load" and not self.extension.torch_load:
            return f'pass `arch="{archs}"` to load'
        return f"set `GPUBUILD_ARCH={archs}`, or give gpubuild `--arch {archs}`"

    def binding(self, name: str) -> str:
        """Say how to choose a binding. torch's interfaces have only torch, with its pybind11."""
        if self.extension.script:
            return "make it a `CppExtension` or a CUDAExtension in setup.py"
        if self.extension.front_door == "compile":
            return f"pass `--binding {name}`"
        if self.extension.front_door == "load":
            return f'pass `binding="{name}"` to load'
        return f'add `binding = "{name}"` to its table'

    def cuda_toolkit(self) -> str:
        """Say how an extension with no CUDA source gets the toolkit's headers and libraries."""
        if self.extension.script:
            return "make it a `CUDAExtension` in setup.py"
        if self.extension.torch_load:
            return "pass `with_cuda=True` to load"
        if self.extension.front_door == "table":
            return "add `cuda = {}` to its table"
        return "give it one more source, such as an empty `cuda.cu`"


def _as_arguments(flag: str, value: object) -> str:
    if not isinstance(value, tuple):
        return flag if value is True else f"{flag} {value}"
    if flag == "--":
        return shlex.join([flag, *value])
    return shlex.join(word for item in value for word in (flag, item))
