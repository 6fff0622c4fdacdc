"""A call's arguments as one value that names its build."""

from __future__ import annotations

import dataclasses
import difflib
import os
import sysconfig
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpubuild.engine.step import fingerprint
from gpubuild.errors import UsageError
from gpubuild.model import Options, Settings, Source
from gpubuild.model.project import TorchLoad
from gpubuild.model.read_options import read_options

StrPath = str | os.PathLike[str]

_FOLDERS = ("include_dirs", "library_dirs")
_LISTS = (*_FOLDERS, "macros", "libraries", "host_flags", "device_flags", "link_flags")
_VALUES: dict[str, type] = {
    **dict.fromkeys(("fast_math", "host_fast_math", "openmp", "lto", "rdc"), bool),
    **dict.fromkeys(("max_registers", "std"), int),
    **dict.fromkeys(("min_arch", "simd", "cudart"), str),
}
_CHOICES = {"simd": ("portable", "avx2", "native"), "cudart": ("shared", "static", "none")}
_TORCH_NAMES = {
    "extra_include_paths": "include_dirs",
    "extra_cflags": "host_flags",
    "extra_cuda_cflags": "device_flags",
    "extra_sycl_cflags": "device_flags",
    "extra_ldflags": "link_flags",
}


@dataclass(frozen=True)
class Request:
    name: str
    binding: str
    settings: Settings
    options: Options
    files: tuple[Source, ...]  # with absolute paths
    texts: Mapping[str, str]  # inline sources, by file name
    needs_gpu_runtime: bool = False
    emit: str = "shared"
    # It describes the machine that compiles, so it stays out of the key.
    torch_load: TorchLoad | None = field(default=None, repr=False)

    def key(self) -> str:
        """The same on a machine with no compiler, so it leaves the options out."""
        interpreter = [sysconfig.get_config_var("EXT_SUFFIX")]
        if self.binding == "torch":
            import torch

            interpreter.append(str(torch.__version__))
        return fingerprint("jit 1", repr(dataclasses.replace(self, options=Options())), interpreter)


def listed(value: object, what: str) -> list[str]:
    """A text, a path or several of them, as a list."""
    items = [value] if isinstance(value, str | bytes | os.PathLike) else value or []
    try:
        return [os.fsdecode(item) for item in items]  # type: ignore[attr-defined]
    except TypeError:
        raise UsageError(f"{what}: {value!r} is neither text nor a list of texts") from None


def _checked(key: str, value: object) -> object:
    if not isinstance(value, _VALUES[key]):
        raise UsageError(f"{key}: {value!r} is not of type {_VALUES[key].__name__}")
    if value not in _CHOICES.get(key, [value]):
        raise UsageError(f"{key}: {value!r} is none of {', '.join(_CHOICES[key])}")
    return value


def _settings_and_options(keywords: Mapping[str, Any]) -> tuple[Settings, Options]:
    option_names = [option.name for option in dataclasses.fields(Options)]
    chosen: dict[str, Any] = {}
    for typed, value in keywords.items():
        key = _TORCH_NAMES.get(typed, typed)
        if key in _LISTS:
            items = filter(None, listed(value, typed))
            paths = map(os.path.abspath, items) if key in _FOLDERS else items
            chosen[key] = (*chosen.get(key, ()), *paths)
        elif key in _VALUES:
            if value is not None:
                chosen["device_fast_math" if key == "fast_math" else key] = _checked(key, value)
        elif key not in option_names:
            known = [*_LISTS, *_VALUES, *option_names, *_TORCH_NAMES]
            close = difflib.get_close_matches(key, known, 1)
            raise UsageError(
                f"there is no keyword called {key}",
                f"did you mean {close[0]}?" if close else f"choose from {', '.join(known)}",
            )
    return Settings(**chosen), read_options(keywords)


def make_request(
    name: str,
    binding: str,
    keywords: Mapping[str, Any],
    *,
    files: Sequence[Source] = (),
    texts: Mapping[str, str] | None = None,
) -> Request:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise UsageError(f"{name!r} cannot name a module", "use letters, digits and underscores")
    if not files and not texts:
        raise UsageError(f"{name} has no sources")
    names = [*(source.path for source in files), *(texts or ())]
    sycl = keywords.get("backend") == "sycl" or any(name.endswith(".sycl") for name in names)
    # One call may carry the flags of both, for whichever sources it is given.
    unused = "extra_cuda_cflags" if sycl else "extra_sycl_cflags"
    settings, options = _settings_and_options({**keywords, unused: None})
    return Request(name, binding, settings, options, tuple(dict.fromkeys(files)), texts or {})
