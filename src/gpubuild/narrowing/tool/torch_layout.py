"""All that narrowing assumes of torch's include folder, and the tests of those assumptions.

The rule for leaving declarations out holds for any headers. These facts say which headers it is
applied to, and make it quick. A release that keeps to them needs no change here.
"""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpubuild.backends.host.markers import read_text

# torch's folders, with the two libraries that it ships. conda puts them among other packages'.
FOLDERS = ("ATen", "c10", "caffe2", "torch", "pybind11", "fmt")
UMBRELLA = "torch/extension.h"
# Each of these includes one generated header for every operator, and this is how its name ends.
OPERATOR_LISTS = {"ATen/Functions.h": "", "ATen/NativeFunctions.h": "_native"}
OPERATORS = "ATen/ops"
# A listed header includes one more of its own.
_COMPANIONS = {"": "_ops", "_native": "_meta"}
# The headers of each kind declare their names in this namespace, or in one inside it.
OPERATOR_NAMESPACES = {"": "at", "_ops": "_ops", "_native": "native", "_meta": "meta"}

INCLUDE = re.compile(r'#[ \t]*include[ \t]*[<"]([^>"\n\0]+)')
LIST_ENTRY = re.compile(rf"(?m)^#include <{OPERATORS}/(\w+)\.h>$")
# These hold types for device code, and no kernel.
_KERNEL_LIBRARY = re.compile(r"cub/|thrust/(?!(?:complex|pair|tuple|version)\.h)|.*\.cuh$")
_KERNEL = "__global__"
_MODULE = re.compile(r"\n(?:export +)?import +[\w.<\"]+.*;")

_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")
# A class of a generated header, with its name. Those inside it end in a brace of their own.
_STRUCT = re.compile(
    r"\nstruct TORCH_\w+ (\w+) [:{](?s:.*?)\n\};(?=\s*(?:struct TORCH_|TORCH_|\}))",
)
# `inline Tensor f(`, `TORCH_API Tensor f(`, or `  Tensor f(` after `template <...>`.
_FUNCTION = re.compile(r"\n(?:inline |TORCH_\w+ |  (?! ))[^\n(=]*[ &](\w+)\(")
# Outside its classes, any other line of a generated header could declare something unforeseen.
_UNFORESEEN = re.compile(
    r"""\n(?! \s | \Z | \} | namespace\ (?:at::)?(?:at|_ops|native|meta|symint)\ \{
           | (?:inline|TORCH_\w+)\ (?![^\n(]*operator)[^=\n]*\(
           | \#(?:pragma\ once|include|if|else|endif|error)
        ).*""",
    re.X,
)


class Layout(NamedTuple):
    """What was found. Paths of headers are below the include folder, as code spells them."""

    folders: dict[str, str]  # each real folder of torch's, with its name; "" if it has all
    problem: str  # why nothing can be narrowed, if so
    kernel_headers: list[str]  # they may instantiate kernels, so they are never cut
    operators: dict[str, str]  # the names that each generated header declares, by its stem
    leaders: list[str]  # the stems that stay in a list, so that what all include keeps its place
    operators_problem: str  # why every operator's header has to be read, if so

    def to_json(self) -> str:
        return json.dumps(self._asdict(), sort_keys=True)

    @classmethod
    def read(cls, path: str) -> Layout:
        return cls(**json.loads(read_text(path)))

    def name_of(self, real_path: str) -> str | None:
        """How code spells this header, or None if it is not torch's."""
        for folder, name in self.folders.items():
            if real_path.startswith(folder):
                return name + real_path[len(folder) :]
        return None

    def headers_of(self, entry: str, ending: str) -> Iterator[tuple[str, str]]:
        """The stem and the namespace of each header that an entry of a list brings in."""
        companion = _COMPANIONS[ending]
        yield entry, OPERATOR_NAMESPACES[ending]
        if (stem := entry.removesuffix(ending) + companion) in self.operators:
            yield stem, OPERATOR_NAMESPACES[companion]


class _Broken(Exception):
    """An assumption does not hold."""


def examine(root: str, is_shared: bool, more_folders: Sequence[str] = ()) -> Layout:
    """`root` holds `ATen`. If it `is_shared`, it holds the headers of other packages too."""
    found = [*(f"{root}/{name}" for name in FOLDERS), *more_folders]
    folders = {
        f"{os.path.realpath(folder)}/": f"{os.path.basename(folder)}/"
        for folder in filter(os.path.isdir, found)
    }
    if not is_shared:
        folders[f"{os.path.realpath(root)}/"] = ""
    if not os.path.isfile(f"{root}/{UMBRELLA}"):
        return Layout(folders, f"{root} holds no {UMBRELLA}", [], {}, [], "")
    try:
        kernel_headers = _kernel_headers(root)
    except _Broken as broken:
        return Layout(folders, str(broken), [], {}, [], "")
    try:
        return Layout(folders, "", kernel_headers, *_operators(root), "")
    except (_Broken, OSError) as broken:
        return Layout(folders, "", kernel_headers, {}, [], str(broken))


def _kernel_headers(root: str) -> list[str]:
    """Those that hold a kernel or include one, by any route."""
    includers: dict[str, set[str]] = defaultdict(set)
    found = []
    for name in _written_headers(root):
        text = read_text(f"{root}/{name}")
        if "import " in text and _MODULE.search(_COMMENT.sub("", text)):
            raise _Broken(f"{name} uses C++ modules")
        included = INCLUDE.findall(text)
        for each in included:
            is_relative = "/" not in each or each.startswith(".")
            includers[os.path.normpath(f"{name}/../{each}") if is_relative else each].add(name)
        has_kernel = _KERNEL in text and _KERNEL in _COMMENT.sub("", text)
        if has_kernel or any(map(_KERNEL_LIBRARY.match, (name, *included))):
            found.append(name)
    for name in found:
        found += [each for each in includers.pop(name, ()) if each not in found]
    return sorted(found)


def _written_headers(root: str) -> Iterator[str]:
    for top in FOLDERS[:4]:
        for folder, below, names in os.walk(f"{root}/{top}"):
            place = folder[len(root) + 1 :]
            below[:] = [each for each in below if f"{place}/{each}" != OPERATORS]
            yield from (f"{place}/{name}" for name in names if name.endswith((".h", ".cuh")))


def _operators(root: str) -> tuple[dict[str, str], list[str]]:
    """To leave such a header unread must change nothing but which of its names are declared."""
    present = set(os.listdir(f"{root}/{OPERATORS}"))
    operators: dict[str, str] = {}
    leaders: dict[tuple[str, ...], str] = {}
    for listing, ending in OPERATOR_LISTS.items():
        for entry in LIST_ENTRY.findall(read_text(f"{root}/{listing}")):
            operator = entry.removesuffix(ending)
            if f"{operator}_ops.h" not in present:
                continue  # written by hand
            companion = operator + _COMPANIONS[ending]
            stems = [entry, companion] if f"{companion}.h" in present else [entry]
            included = []
            for stem in stems:
                text = "\n" + _COMMENT.sub("", read_text(f"{root}/{OPERATORS}/{stem}.h"))
                operators[stem] = " ".join(_declared_names(stem, text))
                included += [n for n in INCLUDE.findall(text) if n != f"{OPERATORS}/{companion}.h"]
            leaders.setdefault((listing, *included), entry)
    return operators, list(leaders.values())


def _declared_names(stem: str, text: str) -> list[str]:
    parts = _STRUCT.split(text)
    classes, outside = parts[1::2], "".join(parts[::2])
    if odd := _UNFORESEEN.search(outside):
        raise _Broken(f"{OPERATORS}/{stem}.h holds {odd[0].strip()[:60]!r}")
    return list(dict.fromkeys([*classes, *_FUNCTION.findall(outside)]))
