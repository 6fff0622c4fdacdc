"""The variables that steer a build, in a form that is safe to paste into a bug report."""

from __future__ import annotations

import dataclasses
import os
import re
from typing import Any

from gpubuild.backends.cuda.dryrun import FLAG_VARIABLES
from gpubuild.backends.cuda.targets import VARIABLES as ARCH_VARIABLES
from gpubuild.model import Options
from gpubuild.model.read_options import variable_name

# Names are listed one by one, since any other variable may hold a secret.
_SHOWN = (
    *(variable_name(option.name) for option in dataclasses.fields(Options)),
    *("GPUBUILD_CACHE_DIR", "GPUBUILD_CACHE_SIZE", "GPUBUILD_PYTHON", "MAX_JOBS"),
    *("CUDA_HOME", "CUDA_PATH", "CUDAHOME", "CUDACXX", "PYTORCH_NVCC", "CUDAHOSTCXX"),
    *("CXX", "CPATH", "LIBRARY_PATH", "LD_LIBRARY_PATH", "CONDA_PREFIX", "CUDA_VISIBLE_DEVICES"),
    *("ROCM_PATH", "ROCM_HOME", "PYTORCH_ROCM_ARCH", "TORCH_XPU_ARCH_LIST"),
    *ARCH_VARIABLES,
    *FLAG_VARIABLES,
)
_ADDRESSES = ("GPUBUILD_REMOTE_CACHE", "GPUBUILD_SCHEDULER")
_DEFINITION = r"(?:-D|--define-macro)[ =]?\w+="
# Quotes may enclose the whole flag, or only its value.
_QUOTED_MACRO = re.compile(rf"""((['"]){_DEFINITION})(?:\\.|(?!\2).)*""")
_MACRO = re.compile(rf"""((?<![^\s,=]){_DEFINITION})(?:"[^"]*"|'[^']*'|\\.|\S)+""")


def build_variables() -> dict[str, str]:
    values = {name: os.environ[name] for name in sorted(_SHOWN) if name in os.environ}
    # Any part of an address may be a password or a signed token, so only its scheme is shown.
    for name in filter(values.get, _ADDRESSES):
        scheme = re.match(r"\w+://", values[name])
        values[name] = f"{scheme[0] if scheme else ''}***"
    return values


def without_secrets(value: Any) -> Any:
    """JSON data with the values of macros hidden, wherever a flag or an error shows them."""
    if isinstance(value, dict):
        return {key: without_secrets(each) for key, each in value.items()}
    if isinstance(value, list):
        return [without_secrets(each) for each in value]
    if isinstance(value, str):
        return _MACRO.sub(r"\1***", _QUOTED_MACRO.sub(r"\1***", value))
    return value
