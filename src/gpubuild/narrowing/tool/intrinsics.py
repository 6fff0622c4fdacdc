"""Leaves out gcc's x86 intrinsics, a quarter of the text, if only unused parts of torch want them.

Their names are reserved and never overloaded, so a missing one can only fail to compile.
"""

from __future__ import annotations

import re

from gpubuild.narrowing.tool.origins import Origins
from gpubuild.narrowing.tool.unit import File

_HEADER = re.compile(r"/lib/gcc/x86_64[^/]*/[^/]+/include/(?:\w+intrin|mm3dnow)\.h$")
# gcc's headers begin a line with the name of each function.
_DEFINED = re.compile(r"\n(?!__attribute__|__asm)(_\w+) ?\(")
_TYPE_OR_CONSTANT = re.compile(r"__m(?:64|128|256|512|mask)|__v[0-9]+[a-z]{2}$|_MM_[A-Z]|_mm_hint")


def intrinsics_of_torch(origins: Origins) -> list[File]:
    """The headers of intrinsics, if none but torch's headers included them."""
    headers = [file for file in origins.system if _HEADER.search(file.path)]
    includers = {file.parent for file in headers}.difference(headers)
    return headers if includers <= origins.torch.keys() else []


def spells_intrinsic(headers: list[File], spelled: set[str]) -> bool:
    defined = _DEFINED.findall("".join(file.text for file in headers))
    return not spelled.isdisjoint(defined) or any(map(_TYPE_OR_CONSTANT.match, spelled))
