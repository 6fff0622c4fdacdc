"""C++ symbols as a programmer would write them."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gpubuild.environment import Environment
from gpubuild.machine.command import ask


def demangled(names: Sequence[str], environment: Environment) -> list[str]:
    """A name stays as it is if it is not mangled, or if c++filt is not installed."""
    plain = [name for name in names if re.fullmatch(r"_Z[\w$]{1,1000}", name, re.ASCII)]
    program = environment.which("c++filt")
    answers = ask([program, *plain], environment).stdout.splitlines() if program and plain else []
    readable = dict(zip(plain, answers, strict=False))
    return [readable.get(name, name) for name in names]
