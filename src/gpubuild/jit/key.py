"""The key under which a library that was built ahead is found again.

Images hold such libraries, so for the same call the key must never change. Its text is that of
version 1, and a field that was added since then appears only where it is not at its default.
"""

from __future__ import annotations

import dataclasses
import sysconfig
from typing import Any

from gpubuild.engine.step import fingerprint
from gpubuild.jit.request import Request

_VERSION = "jit 1"
# How many of each class's fields version 1 has.
_RELEASED_FIELDS = {"Settings": 26, "Source": 5}
# The machine that loads may have no compiler, so no option is part of the key. This text is.
_NO_OPTIONS = (
    "Options(backend=None, arch=None, debug=False, jobs=None, no_narrow=False, verify=False,"
    " no_cache=False, remote_cache=None, remote_cache_read_only=False, executor=None,"
    " scheduler=None, allow_unsupported_compiler=False, explain=False, report=None, verbose=False)"
)


def _text(value: Any) -> str:
    name = type(value).__name__
    parts = [
        f"{field.name}={getattr(value, field.name)!r}"
        for position, field in enumerate(dataclasses.fields(value))
        if position < _RELEASED_FIELDS[name] or getattr(value, field.name) != field.default
    ]
    return f"{name}({', '.join(parts)})"


def prebuilt_key(request: Request) -> str:
    interpreter = [sysconfig.get_config_var("EXT_SUFFIX")]
    if request.binding == "torch":
        import torch

        interpreter.append(str(torch.__version__))
    files = ", ".join(map(_text, request.files)) + ("," if len(request.files) == 1 else "")
    text = (
        f"Request(name={request.name!r}, binding={request.binding!r},"
        f" settings={_text(request.settings)}, options={_NO_OPTIONS}, files=({files}),"
        f" texts={request.texts!r}, needs_gpu_runtime={request.needs_gpu_runtime!r},"
        f" emit={request.emit!r})"
    )
    return fingerprint(_VERSION, text, interpreter)
