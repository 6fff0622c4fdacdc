"""What PTX text says of itself, and the register cap that nvcc leaves out of it."""

from __future__ import annotations

import re

# Comments and strings come first, so that nothing inside them is taken for an entry.
_ENTRY = re.compile(
    r'//[^\n]*|/\*.*?\*/|"(?:[^"\\\n]|\\.)*"'
    r"|\.entry\s+(?P<name>[\w$%]+)(?P<head>[^{;]*(?:\.pragma[^;]*;[^{;]*)*)(?=\{)",
    re.S,
)
_CAP = re.compile(r"\.maxnreg\s+([0-9]+)\s*")


def entry_points(ptx: str) -> list[str]:
    return [match["name"] for match in _ENTRY.finditer(ptx) if match["name"]]


def isa_version(ptx: str) -> str | None:
    match = re.search(r"(?m)^\.version\s+([0-9.]+)", ptx)
    return match[1] if match else None


def cap_registers(ptx: str, limit: int) -> str:
    """Give every entry a `.maxnreg`. A kernel's own `__maxnreg__` stays if it is lower."""

    def capped(match: re.Match[str]) -> str:
        if not match["name"]:
            return match[0]
        lowest = min([limit, *map(int, _CAP.findall(match["head"]))])
        return f"{_CAP.sub('', match[0]).rstrip()}\n.maxnreg {lowest}\n"

    return _ENTRY.sub(capped, ptx)
