"""Sorts the files of a preprocessed source by where they come from.

Only torch's files are parsed as C++. The standard library's files are a set of words, and so is
*foreign* code, which is all the rest: the user's own files and other libraries.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from gpubuild.backends.host.lexing import written_words
from gpubuild.narrowing.tool.preprocessed import Inclusion, PreprocessedText
from gpubuild.narrowing.tool.torch_layout import TorchLayout


class Origins:
    """The files of one source, in four groups."""

    def __init__(
        self,
        source: PreprocessedText,
        layout: TorchLayout,
        standard_dirs: Sequence[str],
        system_dirs: Sequence[str],
    ) -> None:
        """`system_dirs` hold the headers of the C library, of Python and of the GPU toolkit."""
        standard_prefixes = _real_prefixes(standard_dirs)
        system_prefixes = _real_prefixes(system_dirs)
        kernel_headers = set(layout.kernel_headers)
        # These two map each file to the name that code includes it by.
        self.torch: dict[Inclusion, str] = {}
        self.standard: dict[Inclusion, str] = {}
        # These two are the foreign files. The rule treats them alike, but only the user's code is
        # expected to call torch. A header of torch's that may hold a kernel counts as the user's.
        self.system: list[Inclusion] = []
        self.user: list[Inclusion] = []
        for file in source.files:
            torch_name = layout.name_of(file.path)
            if torch_name is not None and torch_name not in kernel_headers:
                self.torch[file] = torch_name
            elif file.path.startswith(standard_prefixes):
                folder = next(filter(file.path.startswith, standard_prefixes))
                self.standard[file] = file.path.removeprefix(folder)
            elif torch_name is None and file.path.startswith(system_prefixes):
                self.system.append(file)
            else:
                self.user.append(file)

    def is_included_by_torch(self, file: Inclusion | None) -> bool:
        """Whether the file is one of torch's headers, or one of those included it by any route."""
        while file and file not in self.torch:
            file = file.parent
        return file is not None


def text_of(files: Iterable[Inclusion]) -> str:
    return "".join(file.text for file in files)


def words_of(files: Iterable[Inclusion]) -> set[str]:
    return written_words(text_of(files))


def _real_prefixes(folders: Sequence[str]) -> tuple[str, ...]:
    """Return the real paths with a final slash, longest first, since one may be inside another."""
    prefixes = (f"{os.path.realpath(folder)}/" for folder in folders if folder)
    return tuple(sorted(prefixes, key=len, reverse=True))
