"""The variables from which nvcc adds flags to the commands that it runs.

A dry run shows their effect, so a split compile has them in its steps. A step that starts nvcc
itself needs them in its key.
"""

from __future__ import annotations

from gpubuild.environment import Environment

_FOR_COMPILERS = (
    *("CUDAFE_FLAGS", "NVVM_FLAGS", "PTXAS_FLAGS", "OCG_FLAGS"),
    *("LLVMC_FLAGS", "LLVMDIS_FLAGS", "NVASM_FLAGS", "NVDISASM_FLAGS"),
)
FOR_PREPROCESSOR = ("INCLUDES", "SYSTEM_INCLUDES")
FOR_NVLINK = ("NVLINK_FLAGS", "LIBRARIES")


def tool_variables(environment: Environment, *more: str) -> dict[str, str]:
    """Those that are set, of the ones that any nvcc command reads and of `more`."""
    names = (*_FOR_COMPILERS, *FOR_PREPROCESSOR, "NV_NVVM_VERSION", *more)
    return {name: value for name in names if (value := environment.get(name))}


def untracked_variable(environment: Environment, *more: str) -> str:
    """Say which variable names a file that no depfile lists, if one does."""
    from gpubuild.flags.nvcc import names_a_file, names_options_file  # not for a host compile

    for name, value in tool_variables(environment, *more).items():
        if names_a_file(value) if name in _FOR_COMPILERS else names_options_file(value):
            return f"the file that {name} names"
    return ""


def words_of(environment: Environment, names: tuple[str, ...]) -> list[str]:
    return [word for name in names for word in environment.command(name)]
