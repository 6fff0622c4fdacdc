"""The flags under which a compiler's assembly for a function depends on that function alone."""

from __future__ import annotations

from gpubuild.machine.compiler import HostCompiler

_GCC = (
    # Once gcc has seen that a callee cannot throw, or needs less stack alignment, it saves its
    # callers that work. Their code then depends on the order of the text. These two prevent it.
    "-fnon-call-exceptions",
    "-fdisable-rtl-nothrow",
    # In text that was preprocessed for -O3, gcc's intrinsics are `always_inline` functions, and
    # their immediate operands do not compile at -O0. With this they stay calls.
    "-fdisable-tree-einline",
)


def assembly_flags(compiler: HostCompiler) -> list[str]:
    """What `--verify` adds to a source's own flags, in place of `-c`."""
    own = _GCC if compiler.family == "gcc" else ()
    return ["-O0", "-g0", "-fno-lto", "-fno-verbose-asm", "-w", *own, "-S"]
