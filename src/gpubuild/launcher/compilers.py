"""The compilers that the launcher knows, by the names of their programs."""

import re

# x86_64-linux-gnu-g++-12, clang-19 or cc
_HOST_COMPILER = re.compile(r"([\w.-]+-)?(gcc|cc|clang|(g|c|clang)\+\+)(-[0-9.]+)?")


def is_compiler(name: str) -> bool:
    return name == "nvcc" or bool(_HOST_COMPILER.fullmatch(name))
