"""Leaves out gcc's headers of x86 intrinsics, if only unused parts of torch wanted them.

They can be a quarter of the text. Their names are reserved and never overloaded, so if one is
needed after all, the compile fails and no call can resolve differently.
"""

from __future__ import annotations

import re

from gpubuild.narrowing.tool.origins import Origins, text_of
from gpubuild.narrowing.tool.preprocessed import Inclusion

_HEADER_PATH = re.compile(
    r"""
    /lib/gcc/x86_64[^/]*/[^/]+/include/     # /usr/lib/gcc/x86_64-linux-gnu/13/include/
    (?: \w+intrin | mm3dnow ) \.h$          # avx2intrin.h
    """,
    re.VERBOSE,
)
# This relies on gcc's style, in which the name of each function begins a line.
_FUNCTION_NAME = re.compile(
    r"""
    \n (?!__attribute__|__asm)
    (_\w+) \ ?\(                            # _mm_add_ps (__m128 __A, __m128 __B)
    """,
    re.VERBOSE,
)
# The start of the other names that these headers declare.
_TYPE_OR_CONSTANT = re.compile(
    r"""
      __m(?:64|128|256|512|mask)            # __m256i, __mmask16
    | __v[0-9]+[a-z]{2}$                    # __v4sf
    | _MM_[A-Z]                             # _MM_HINT_T0
    | _mm_hint
    """,
    re.VERBOSE,
)


def intrinsics_headers_of_torch(origins: Origins) -> list[Inclusion]:
    """Return the headers of intrinsics, or none if a file that is not torch's included one."""
    headers = [file for file in origins.system if _HEADER_PATH.search(file.path)]
    includers = {file.parent for file in headers}.difference(headers)
    return headers if includers <= origins.torch.keys() else []


def drop_intrinsics_if_unused(headers: list[Inclusion], spelled: set[str]) -> None:
    """Clear all of these headers, unless the code that stays spells a name from any of them."""
    if not headers:
        return
    functions = _FUNCTION_NAME.findall(text_of(headers))
    if spelled.isdisjoint(functions) and not any(map(_TYPE_OR_CONSTANT.match, spelled)):
        for file in headers:
            file.clear()
