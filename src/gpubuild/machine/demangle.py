"""C++ symbols as a programmer would write them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpubuild.environment import Environment
from gpubuild.machine.command import ask

_SHOWN = 3


def demangled(names: Sequence[str], environment: Environment) -> list[str]:
    """A name stays as it is if it is not mangled, or if c++filt is not installed."""
    plain = [name for name in names if re.fullmatch(r"_Z[\w$]{1,1000}", name, re.ASCII)]
    program = environment.which("c++filt")
    answers = ask([program, *plain], environment).stdout.splitlines() if program and plain else []
    readable = dict(zip(plain, answers, strict=False))
    return [readable.get(name, name) for name in names]


def listed_symbols(names: Sequence[str], environment: Environment) -> str:
    """The first few of `names` for a message, demangled and each on an indented line."""
    more = [f"and {len(names) - _SHOWN} more"] if len(names) > _SHOWN else []
    shown = demangled(names[:_SHOWN], environment)
    return "".join(f"\n  {name[:200]}" for name in [*shown, *more])
