"""Holds a binary that claims torch's stable ABI to the C functions that make up that ABI."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpubuild.binaries.elf import Elf, mapped
from gpubuild.environment import Environment
from gpubuild.errors import BuildError
from gpubuild.machine.demangle import listed_symbols
from gpubuild.machine.torch import Torch
from gpubuild.narrowing.linkcheck import OF_TORCH, torch_libraries
from gpubuild.pyproject.publishing.contents import Binary
from gpubuild.pyproject.publishing.matrix import numbers

# torch's headers hide what is newer than a target only for targets from this one on.
_FIRST_TARGET = (2, 9)
_SHIM = re.compile(rb"(aoti_)?torch_\w+")
# torch's libraries export their copies of some of the C++ runtime, which libstdc++ has too.
_OF_CXX_RUNTIME = re.compile(
    rb"_Z(T[VIST]|GV|Z)?N?K?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1)|_Z(n[wa]|d[la]|TI)|__cxa_|__gxx_"
)
_TARGET_FLAG = re.compile(r"-DTORCH_TARGET_VERSION=0[xX]([0-9a-fA-F]{15,16})[uUlL]*")


def _claimed_floor(binary: Binary, torch: Torch) -> tuple[int, ...] | None:
    """The oldest torch that the binary's table or its script's macros promise, if they do."""
    floor = numbers(binary.stamp.get("torch_stable_abi"))
    by_compiler = binary.stamp.get("flags", {})
    flags = [*by_compiler.get("host", ()), *by_compiler.get("device", ())]
    if not floor and (target := next(filter(None, map(_TARGET_FLAG.fullmatch, flags)), None)):
        floor = tuple(int(target[1], 16).to_bytes(8, "big")[:2])
    if floor >= _FIRST_TARGET:
        return floor
    macros = ("-DTORCH_TARGET_VERSION", "-DTORCH_STABLE_ONLY")
    return torch.release if floor or any(flag.startswith(macros) for flag in flags) else None


def _exports(torch: Torch) -> set[bytes]:
    defined: set[bytes] = set()
    for path in torch_libraries(torch):
        with mapped(path) as data:
            defined |= Elf(data).symbols().defined
    return defined


def _outside(binary: Binary, exports: set[bytes]) -> list[str]:
    def is_unstable(symbol: bytes) -> bool:
        is_allowed = _SHIM.fullmatch(symbol) or _OF_CXX_RUNTIME.match(symbol)
        return bool(OF_TORCH.match(symbol)) or (symbol in exports and not is_allowed)

    return sorted(s.decode(errors="replace") for s in filter(is_unstable, binary.symbols.needed))


def stable_floor(
    binaries: Sequence[Binary], torch: Torch, environment: Environment
) -> tuple[int, ...] | None:
    """The torch from which on all these binaries work. None if one is tied to this release."""
    floors = [(each, _claimed_floor(each, torch)) for each in binaries if each.uses_torch]
    claims = [(binary, floor) for binary, floor in floors if floor]
    exports = _exports(torch) if claims else set()
    for binary, _ in claims:
        if symbols := _outside(binary, exports):
            raise BuildError(
                f"{binary.path} is built for torch's stable ABI, but uses what is not part of it:"
                + listed_symbols(symbols, environment),
                "use only torch/csrc/stable and torch/headeronly, or build it for each torch",
            )
    return max(floor for _, floor in claims) if claims and len(claims) == len(floors) else None
