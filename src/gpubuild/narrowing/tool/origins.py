"""Whose each file of a source is. Only torch's are read as C++."""

from __future__ import annotations

import os
from collections.abc import Sequence

from gpubuild.narrowing.tool.torch_layout import Layout
from gpubuild.narrowing.tool.unit import File, Unit


def _real(folders: Sequence[str]) -> tuple[str, ...]:
    """The longest come first, since one may be inside another."""
    return tuple(sorted((f"{os.path.realpath(f)}/" for f in folders if f), key=len, reverse=True))


class Origins:
    def __init__(
        self, unit: Unit, layout: Layout, standard_dirs: Sequence[str], system_dirs: Sequence[str]
    ) -> None:
        """`system_dirs` hold the headers of the C library, of Python and of the GPU toolkit."""
        standard, system = _real(standard_dirs), _real(system_dirs)
        kernel_headers = set(layout.kernel_headers)
        # The first two map each file to the name that code includes it by.
        self.torch: dict[File, str] = {}
        self.standard: dict[File, str] = {}
        # The rest is foreign. To tell these apart only improves the guess at what is called.
        self.system: list[File] = []
        self.users: list[File] = []
        for file in unit.files:
            name = layout.name_of(file.path)
            if name is not None and name not in kernel_headers:
                self.torch[file] = name
            elif file.path.startswith(standard):
                folder = next(filter(file.path.startswith, standard))
                self.standard[file] = file.path[len(folder) :]
            else:
                is_system = name is None and file.path.startswith(system)
                (self.system if is_system else self.users).append(file)

    def is_below_torch(self, file: File | None) -> bool:
        """Whether it was first included by a header of torch's, directly or not."""
        while file and file not in self.torch:
            file = file.parent
        return file is not None
