"""The arguments of one call of `load` or `load_inline`, as a value."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.model import Options, Settings, Source
from gpubuild.model.project import TorchLoad

StrPath = str | os.PathLike[str]


@dataclass(frozen=True)
class Request:
    """What to build for one call. `jit.key` says which fields name a library built ahead."""

    environment: Environment
    name: str
    binding: str
    settings: Settings
    options: Options
    files: tuple[Source, ...]  # with absolute paths
    texts: Mapping[str, str]  # inline sources, by file name
    needs_gpu_runtime: bool = False
    emit: str = "shared"
    torch_load: TorchLoad | None = None

    def __post_init__(self) -> None:
        name = self.name
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            fix = "use letters, digits and underscores"
            raise UsageError(f"{name!r} cannot name a module", fix)
        if not self.files and not self.texts:
            raise UsageError(f"{name} has no sources")


def is_for_sycl(backend: object, file_names: Iterable[str]) -> bool:
    """One call may carry flags for both CUDA and SYCL, and this says which of them apply."""
    return backend == "sycl" or any(name.endswith(".sycl") for name in file_names)


def listed(value: object, what: str) -> list[str]:
    """A text, a path or several of them, as a list."""
    items = [value] if isinstance(value, str | bytes | os.PathLike) else value or []
    try:
        return [os.fsdecode(item) for item in items]  # type: ignore[attr-defined]
    except TypeError:
        raise UsageError(f"{what}: {value!r} is neither text nor a list of texts") from None
