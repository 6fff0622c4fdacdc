"""What narrowing assumes of torch's include folder, and the checks of those assumptions.

The rule for leaving declarations out holds for any headers. The facts here say which headers it is
applied to, and which need not even be preprocessed (see `shortlist`). A release of torch that
keeps to them needs no change in gpubuild.

`examine` runs once for each installation of torch. The narrower gets its result as a JSON file.
The *stem* of an operator's header is its name without folder or extension, such as `add_native`.
"""

from __future__ import annotations

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpubuild.backends.host.markers import read_text

_OWN_FOLDERS = ("ATen", "c10", "caffe2", "torch")
# torch's folders, and those of the two libraries that it ships.
FOLDERS = (*_OWN_FOLDERS, "pybind11", "fmt")
UMBRELLA = "torch/extension.h"
# The folder of the generated headers, of which each operator has several.
OPERATORS = "ATen/ops"
# Each of these lists includes one header for every operator, whose stem has the given suffix.
OPERATOR_LISTS = {"ATen/Functions.h": "", "ATen/NativeFunctions.h": "_native"}
# A listed header may include a companion: `add.h` has `add_ops.h`, `add_native.h` has `add_meta.h`.
_COMPANION_SUFFIXES = {"": "_ops", "_native": "_meta"}
# The headers with each suffix declare their names in this namespace, or in one inside it.
_NAMESPACE_BY_SUFFIX = {"": "at", "_ops": "_ops", "_native": "native", "_meta": "meta"}

# The name in `#include <a/b.h>` or `# include "b.h"`, even in a comment or under `#if 0`.
INCLUDE = re.compile(r'#[ \t]*include[ \t]*[<"]([^>"\n\0]+)')
# One line of an operator list: `#include <ATen/ops/add.h>`.
LIST_ENTRY = re.compile(rf"^#include <{OPERATORS}/(?P<stem>\w+)\.h>$", re.MULTILINE)
# The name of a header that is assumed to hold kernels.
_KERNEL_HEADER_NAME = re.compile(
    r"""
      cub/                                                  # cub/cub.cuh
    | thrust/ (?!(?:complex|pair|tuple|version)\.h)         # thrust/sort.h; these four hold none
    | .*\.cuh$                                              # ATen/native/cuda/Loops.cuh
    """,
    re.VERBOSE,
)
_KERNEL_KEYWORD = "__global__"
# The import of a C++ module, at the start of any line but the first.
_MODULE_IMPORT = re.compile(
    r"""
    \n (?:export\ +)? import\ +
    [\w.<\"]+ .*;                   # import c10.core; or import <vector>;
    """,
    re.VERBOSE,
)
# A comment of either kind. This knows nothing of string literals.
_COMMENT = re.compile(r"//.*|/\*(?s:.*?)\*/")

# The next three patterns read the generated headers, and rely on how the generator lays them out.
_GENERATED_STRUCT = re.compile(
    r"""
    \nstruct\ TORCH_\w+\ (\w+)\ [:{]                # struct TORCH_API add_Tensor {
    (?s:.*?) \n\};
    (?= \s* (?:struct\ TORCH_|TORCH_|\}) )          # the end of a nested class is not like this
    """,
    re.VERBOSE,
)
_GENERATED_FUNCTION = re.compile(
    r"""
    \n(?: inline\                   # inline at::Tensor add(
        | TORCH_\w+\                # TORCH_API at::Tensor add(
        | \ \ (?!\ )                # a template in `symint`, which is indented by two spaces
      )
    [^\n(=]* [ &] (\w+) \(
    """,
    re.VERBOSE,
)
# A line outside the classes that has none of the expected forms, and so could declare anything.
_UNEXPECTED_LINE = re.compile(
    r"""
    \n(?! \s | \Z | \}                                              # indented, blank or closing
        | namespace\ (?:at::)?(?:at|_ops|native|meta|symint)\ \{    # namespace at::native {
        | (?:inline|TORCH_\w+)\ (?![^\n(]*operator)[^=\n]*\(        # a function, but no operator
        | \#(?:pragma\ once|include|if|else|endif|error)            # a directive, but no macro
      ).*
    """,
    re.VERBOSE,
)
_SHOWN_CHARACTERS = 60


class TorchLayout(NamedTuple):
    """What `examine` found. Headers are named as code includes them, such as `ATen/Tensor.h`."""

    # The real path of each folder of torch's, and how the names of its headers begin: `ATen/` for
    # that folder, and nothing for the include folder itself.
    folders: dict[str, str]
    # Why nothing can be narrowed. It is empty if narrowing can go ahead.
    problem: str
    # The headers that may define or instantiate kernels. They are never cut.
    kernel_headers: list[str]
    # For the stem of each generated header, the names that it declares, separated by spaces.
    operators: dict[str, str]
    # The stems that every shortlist keeps. Each is the first in its list to include a certain
    # series of other headers, so with these in place those headers are read in the same order.
    always_listed: list[str]
    # Why every operator's header has to be read. It is empty if a shortlist can be used.
    operators_problem: str

    def to_json(self) -> str:
        return json.dumps(self._asdict(), sort_keys=True)

    @classmethod
    def read(cls, path: str) -> TorchLayout:
        return cls(**json.loads(read_text(path)))

    def name_of(self, real_path: str) -> str | None:
        """Return the name that code includes this header by, or None if it is not torch's."""
        for folder, name_prefix in self.folders.items():
            if real_path.startswith(folder):
                return name_prefix + real_path.removeprefix(folder)
        return None

    def headers_of(self, entry: str, suffix: str) -> Iterator[tuple[str, str]]:
        """Yield the stem and the namespace of a list's entry, and of its companion if any."""
        yield entry, _NAMESPACE_BY_SUFFIX[suffix]
        companion_suffix = _COMPANION_SUFFIXES[suffix]
        companion = entry.removesuffix(suffix) + companion_suffix
        if companion in self.operators:
            yield companion, _NAMESPACE_BY_SUFFIX[companion_suffix]


class _BrokenAssumption(Exception):
    """The headers are not laid out as expected. The message is shown to the user."""


def examine(root: str, is_shared: bool, more_folders: Sequence[str] = ()) -> TorchLayout:
    """Check the assumptions on `root`, the include folder that holds `ATen`.

    `is_shared` says that the folder holds other packages' headers too, as conda's does.
    `more_folders` count as torch's though they lie elsewhere, as a separate pybind11 does.
    """
    candidates = [*(f"{root}/{name}" for name in FOLDERS), *more_folders]
    folders = {
        f"{os.path.realpath(folder)}/": f"{os.path.basename(folder)}/"
        for folder in filter(os.path.isdir, candidates)
    }
    if not is_shared:
        folders[f"{os.path.realpath(root)}/"] = ""
    layout = TorchLayout(
        folders, problem="", kernel_headers=[], operators={}, always_listed=[], operators_problem=""
    )
    if not os.path.isfile(f"{root}/{UMBRELLA}"):
        return layout._replace(problem=f"{root} holds no {UMBRELLA}")
    try:
        layout = layout._replace(kernel_headers=_kernel_headers(root))
    except _BrokenAssumption as broken:
        return layout._replace(problem=str(broken))
    try:
        operators, always_listed = _read_operator_headers(root)
    except (_BrokenAssumption, OSError) as broken:
        return layout._replace(operators_problem=str(broken))
    return layout._replace(operators=operators, always_listed=always_listed)


def _kernel_headers(root: str) -> list[str]:
    """Return the headers that may hold a kernel, or that include such a header by any route.

    Since this reads the headers anyway, it also checks that none imports a C++ module.
    """
    includers: dict[str, set[str]] = defaultdict(set)
    found = []
    for name in _headers_except_operators(root):
        text = read_text(f"{root}/{name}")
        if "import " in text and _MODULE_IMPORT.search(_COMMENT.sub("", text)):
            raise _BrokenAssumption(f"{name} uses C++ modules")
        included = INCLUDE.findall(text)
        for each in included:
            is_relative = "/" not in each or each.startswith(".")
            included_name = os.path.normpath(f"{name}/../{each}") if is_relative else each
            includers[included_name].add(name)
        has_kernel = _KERNEL_KEYWORD in text and _KERNEL_KEYWORD in _COMMENT.sub("", text)
        if has_kernel or any(map(_KERNEL_HEADER_NAME.match, (name, *included))):
            found.append(name)
    for name in found:  # The list grows as includers are found.
        found += [each for each in includers.pop(name, ()) if each not in found]
    return sorted(found)


def _headers_except_operators(root: str) -> Iterator[str]:
    for top in _OWN_FOLDERS:
        for path, subfolders, names in os.walk(f"{root}/{top}"):
            folder = path.removeprefix(f"{root}/")
            # Changing the list in place keeps `os.walk` out of the operators' folder.
            subfolders[:] = [each for each in subfolders if f"{folder}/{each}" != OPERATORS]
            yield from (f"{folder}/{name}" for name in names if name.endswith((".h", ".cuh")))


def _read_operator_headers(root: str) -> tuple[dict[str, str], list[str]]:
    """Return the `operators` and `always_listed` of a `TorchLayout`."""
    present = set(os.listdir(f"{root}/{OPERATORS}"))
    operators: dict[str, str] = {}
    first_to_include: dict[tuple[str, ...], str] = {}
    for list_name, suffix in OPERATOR_LISTS.items():
        for entry in LIST_ENTRY.findall(read_text(f"{root}/{list_name}")):
            operator = entry.removesuffix(suffix)
            if f"{operator}_ops.h" not in present:
                continue  # It was not generated, so nothing is assumed of it.
            companion = operator + _COMPANION_SUFFIXES[suffix]
            companion_header = f"{OPERATORS}/{companion}.h"
            stems = [entry, companion] if f"{companion}.h" in present else [entry]
            included = []
            for stem in stems:
                text = "\n" + _COMMENT.sub("", read_text(f"{root}/{OPERATORS}/{stem}.h"))
                operators[stem] = " ".join(_declared_names(stem, text))
                included += [name for name in INCLUDE.findall(text) if name != companion_header]
            first_to_include.setdefault((list_name, *included), entry)
    return operators, list(first_to_include.values())


def _declared_names(stem: str, text: str) -> list[str]:
    """Return the classes and functions of a generated header, or raise if it holds anything else.

    It is safe to leave a header unread only if all that it does is to declare these names.
    """
    parts = _GENERATED_STRUCT.split(text)  # Text and the names of classes alternate.
    outside_classes, class_names = "".join(parts[::2]), parts[1::2]
    if unexpected := _UNEXPECTED_LINE.search(outside_classes):
        line = unexpected[0].strip()[:_SHOWN_CHARACTERS]
        raise _BrokenAssumption(f"{OPERATORS}/{stem}.h holds {line!r}")
    names = [*class_names, *_GENERATED_FUNCTION.findall(outside_classes)]
    return list(dict.fromkeys(names))  # Overloads repeat a name.
