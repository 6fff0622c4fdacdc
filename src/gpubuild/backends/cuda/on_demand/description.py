"""What an archive says of one deferred source. These fields are version 1 of its JSON.

The commands are nvcc's own, from the build's recipe. They name their files as `unit.*`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from gpubuild.model.archs import capability, runs_on

FATBIN_FILE = "unit.fatbin"


@dataclass(frozen=True)
class Tool:
    """A program of the toolkit, as the build found it."""

    path: str
    identity: str
    env: dict[str, str]


@dataclass(frozen=True)
class Pass:
    """How to get the PTX of one virtual architecture."""

    texts: list[str]  # files of the archive, to try in turn: narrowed, and then as written
    cicc: list[str]


@dataclass(frozen=True)
class Target:
    """How to get from the PTX of the pass `arch` to FATBIN_FILE."""

    arch: str
    ptxas: list[str]  # empty if the PTX is shipped unchecked
    fatbinary: list[str]


@dataclass(frozen=True)
class Description:
    """One source. Its key in the archive is a digest of all this."""

    extension: str
    path: str
    module_id: str
    cuda: tuple[int, int]
    tools: dict[str, Tool]  # by name
    kernels: dict[str, int]  # each mangled name, with its tag (see bodies.py)
    passes: dict[str, Pass]  # by virtual architecture, such as compute_90
    targets: dict[str, Target]  # by code, such as sm_90


def target_for(gpu: int, codes: Iterable[str], cuda: tuple[int, int]) -> str | None:
    """The code that the driver would choose: machine code before PTX, and then the newest."""

    def preference(code: str) -> tuple[bool, int, bool, bool]:
        kind, _, arch = code.partition("_")
        return kind == "sm", capability(arch), arch.endswith("a"), arch.endswith("f")

    return max((code for code in codes if runs_on(code, gpu, cuda)), key=preference, default=None)
