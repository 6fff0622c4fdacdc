"""An nvcc command as clang would be given it, since clangd reads none of nvcc's own flags.

Only what decides how a source is parsed is carried over. No build runs the result.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from gpubuild.backends.cuda.toolkit import CudaToolkit
from gpubuild.flags.host import grouped
from gpubuild.flags.nvcc import TEXT_OPTIONS, parse_options, values

# The host compiler's flags that define macros or find headers. gcc has others that clang rejects.
_HOST_PREFIXES = (
    *("-D", "-U", "-I", "-isystem", "-iquote", "-idirafter", "-include", "--sysroot"),
    *("-fopenmp", "-march=", "-mavx", "-msse", "-mfma", "-mf16c"),
)
# The macros that nvcc defines for an option. clang always allows what these options switch on.
_MACROS = {
    "-expt-relaxed-constexpr": "__CUDACC_RELAXED_CONSTEXPR__",
    "-extended-lambda": "__CUDACC_EXTENDED_LAMBDA__",
    "-expt-extended-lambda": "__CUDACC_EXTENDED_LAMBDA__",
}
# Empty headers, for those that clang includes by itself and that a toolkit may lack.
_STAND_INS = Path(__file__).resolve().with_name("clangd_include")


def clang_command(nvcc_command: Sequence[str], toolkit: CudaToolkit) -> list[str]:
    """`nvcc_command` ends with its action and its source."""
    _nvcc, *flags, _action, source = nvcc_command
    options = parse_options(flags)
    major, minor = toolkit.version
    words = [
        *("clang++", "-x", "cuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit.root}"),
        # Where clang knows neither the toolkit's layout nor its release, it assumes an ancient one.
        *("-Xclang", "-target-sdk-version=11.0", "-Wno-unknown-cuda-version"),
        *(f"-D__CUDACC_VER_MAJOR__={major}", f"-D__CUDACC_VER_MINOR__={minor}"),
        *("-idirafter", str(_STAND_INS)),
    ]
    for name, value in options:
        if name in TEXT_OPTIONS and name != "-L":
            words += [name, value or ""]
        elif name == "-std":
            words.append(f"-std={value}")
        elif name in _MACROS:
            words.append(f"-D{_MACROS[name]}")
    for group in grouped(values(options, "-Xcompiler")):
        if group[0].startswith(_HOST_PREFIXES):
            words += group
    for folder in toolkit.include_dirs:
        if folder != "/usr/include":  # as a flag, it would break the C++ library's #include_next
            words += ["-isystem", folder]
    return [*words, "-c", source]
