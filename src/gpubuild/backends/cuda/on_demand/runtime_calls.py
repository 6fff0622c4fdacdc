"""Finds calls of CUDA's runtime that could be given a kernel before it has been compiled."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable

from gpubuild.backends.host.lexing import masked

# What nvcc's generated code calls, and no header declares. These take no kernel that is deferred.
_HARMLESS_INTERNALS = re.compile(
    r"__cuda(?:(?:Push|Pop)CallConfiguration|LaunchKernel(?:_ptsz)?|RegisterLinkedBinary\w*)"
)
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
# As in: cudaFuncGetName(const char **name, const void *func);
_DECLARATION = re.compile(r"\b(cuda\w+)\s*\(([^;{}]*)\)\s*;")
_VARIANT = re.compile(r"(?:_v[0-9]+)?(?:_pt(?:sz|ds))?$")
# The runtime takes a kernel or a variable as `const void *`, or inside one of these structures.
_COULD_BE_A_KERNEL = re.compile(
    r"""
      const\ void [\s*]+ (?:const [\s*]+)?
      (?! (?: src | srcs | ptr | devPtr | dptrs | code | ppExportTable | const ) \b ) \w
    | \bcuda (?: KernelNode | GraphNode | Launch ) Params
    """,
    re.VERBOSE,
)
_ONLY_READS_A_NODE = ("cudaGraphKernelNodeGetParams", "cudaGraphNodeGetParams")


def unknown_calls(needed: Iterable[str], wrapped: Collection[str], header: str) -> list[str]:
    """Those of the `needed` symbols that may take a kernel, and that are not `wrapped`.

    `header` is the text of the toolkit's cuda_runtime_api.h. It tells of calls that are newer than
    gpubuild, and it tells the runtime's functions from a project's own that begin with `cuda`.
    """
    suspects = {
        name
        for name, parameters in _DECLARATION.findall(masked(_COMMENT.sub(" ", header)))
        if _COULD_BE_A_KERNEL.search(parameters) and name not in _ONLY_READS_A_NODE
    }

    def is_suspect(name: str) -> bool:
        if re.match("__cuda[A-Z]", name):
            return not _HARMLESS_INTERNALS.fullmatch(name)
        return name in suspects or _VARIANT.sub("", name) in suspects

    return sorted(name for name in needed if name not in wrapped and is_suspect(name))
