"""The names of CUDA kernels as their author wrote them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpubuild.environment import Environment
from gpubuild.machine.demangle import demangled

# In relocatable code an internal name follows the module id and its length:
# __nv_static_25__b840b14b_4_k_cu_8214fae4__Z4tilePf
_STATIC_PREFIX = re.compile(r"__nv_static_(?P<length>[0-9]+)_")
_NAMES_AT_ONCE = 200  # a command line has a limit


def _without_module_id(name: str) -> str:
    prefix = _STATIC_PREFIX.match(name)
    return name[prefix.end() + int(prefix["length"]) + 1 :] if prefix else name


def readable_names(names: Sequence[str], environment: Environment) -> dict[str, str]:
    """Each mangled name with its readable form, such as `scale<float>(float*)`."""
    plain = list(map(_without_module_id, names))
    readable = []
    for start in range(0, len(plain), _NAMES_AT_ONCE):
        readable += demangled(plain[start : start + _NAMES_AT_ONCE], environment)
    return {name: text.removeprefix("void ") for name, text in zip(names, readable, strict=True)}
