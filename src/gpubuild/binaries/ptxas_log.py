"""Reads what `ptxas --verbose` says that each kernel uses. A cubin does not record its spills."""

from __future__ import annotations

import re
from typing import NamedTuple

# ptxas info    : Function properties for _Z5scalePf
#     72 bytes stack frame, 72 bytes spill stores, 72 bytes spill loads
# ptxas info    : Used 32 registers, used 1 barriers, 32 bytes smem, 360 bytes cmem[0]
_FUNCTION = re.compile(
    r"""
    Function\ properties\ for\ (?P<name> \S+ ) \n
    \D* (?P<stack> [0-9]+ )\ bytes\ stack\ frame,
    \ (?P<stores> [0-9]+ )\ bytes\ spill\ stores,
    \ (?P<loads> [0-9]+ )\ bytes\ spill\ loads
    (?: \n .* Used\ (?P<registers> [0-9]+ )\ registers     # only a kernel has this line
        (?: .*\ (?P<shared> [0-9]+ )\ bytes\ smem )?
    )?
    """,
    re.VERBOSE,
)


class Resources(NamedTuple):
    """What one function uses. All but the registers are in bytes."""

    registers: int | None  # None for a device function, whose callers count its registers
    spill_stores: int
    spill_loads: int
    stack: int
    shared: int | None  # without the dynamic shared memory, which each launch chooses


def read_resources(log: str) -> dict[str, Resources]:
    """Every kernel by its mangled name, and each device function that spills by itself."""
    found = {}
    for match in _FUNCTION.finditer(log):
        stores, loads, stack = map(int, match.group("stores", "loads", "stack"))
        if match["registers"]:
            registers, shared = int(match["registers"]), int(match["shared"] or 0)
            found[match["name"]] = Resources(registers, stores, loads, stack, shared)
        elif stores or loads:
            found[match["name"]] = Resources(None, stores, loads, stack, None)
    return found
