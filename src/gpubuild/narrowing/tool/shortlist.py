"""Makes the shortlist: copies of torch's two operator lists, with only what a source may need.

An operator list, such as `ATen/Functions.h`, includes one generated header for each operator.
Reading these thousands of headers is half of preprocessing. So `main` runs before the preprocessor,
and writes shorter lists into a folder that is searched first. Afterwards the narrower calls
`restore_list_paths`, which removes the traces of that folder.

The shortlist is only a guess from the words in the source. The narrower checks it, and
preprocesses again with the full lists if it wants a header that was omitted.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence

from gpubuild.backends.host.markers import quote, read_text, write_text
from gpubuild.narrowing.tool.torch_layout import (
    INCLUDE,
    LIST_ENTRY,
    OPERATOR_LISTS,
    TorchLayout,
)

# The name of the folder that holds the copies. `restore_list_paths` finds their paths by it.
FOLDER = "gpubuild-shortlist"

# These operators are always on the shortlist. Their names are also words of the standard library,
# CUDA, Python or torch's own code, so the narrower would want them for almost any source.
_COMMON_WORDS = """
_backward _conj abs absolute acos acosh add add_ addr addr_ alias all angle any asin asinh atan
atan2 atanh bitwise_and bitwise_and_ bitwise_not bitwise_or bitwise_or_ bitwise_xor bitwise_xor_ cat
ceil clamp clone complex concat conj conj_physical contiguous copy copy_ copysign cos cosh data
dequantize dequantize_out detach diag diagonal diff dim div div_ divide dropout_ empty empty_like
empty_memory_format empty_names eq equal erf erfc erfinv exp exp2 expm1 fill fill_ flip floor fmax
fmin fmod frexp gcd ge gradient greater greater_equal gt histogram hypot imag index inner inverse
is_complex is_contiguous is_floating_point is_signed isfinite isinf isnan item lcm ldexp le lerp
less less_equal lgamma linear log log10 log1p log2 logical_and logical_not logical_or lt max maximum
mean min minimum mode mul mul_ narrow ne neg negative nextafter norm numel ones outer pad pin_memory
polar positive pow prod put rand random range real reciprocal relu remainder remainder_ rename
requires_grad_ resize result_type round rsqrt scalar_tensor scatter select set set_data sign signbit
sin sinh size slice softmax sort split sqrt square stack std storage_offset stride sub sub_ subtract
sum sym_is_contiguous sym_numel sym_size sym_storage_offset t t_ take tan tanh threshold threshold_
tile to trace trunc var view view_as view_copy where zero zeros zeros_like
"""
# No further file is scanned for words once this many characters have been.
_SCAN_LIMIT = 4 * 2**20


def main(layout_path: str, torch_root: str, folder: str, source: str, *include_dirs: str) -> None:
    """Write each shortened list to `folder`, and beside it a file of the entries that it omits.

    `torch_root` is torch's include folder, and `include_dirs` are the project's own.
    """
    layout = TorchLayout.read(layout_path)
    texts = _texts_to_scan(source, (*include_dirs, torch_root), torch_root)
    words = {*re.findall(r"\w+", "\n".join(texts)), *_COMMON_WORDS.split()}

    def is_wanted(entry: str, suffix: str) -> bool:
        is_handwritten = entry not in layout.operators
        if is_handwritten or entry in layout.always_listed:
            return True
        stems = (stem for stem, _ in layout.headers_of(entry, suffix))
        return any(not words.isdisjoint(layout.operators[stem].split()) for stem in stems)

    # A header spells the names that it declares, and `scatter_ops.h` has one, `scatter_reduce`,
    # that is another operator's too.
    for stem in [stem for stem in layout.operators if stem in words]:
        words.update(layout.operators.get(f"{stem}_ops", "").split())

    os.makedirs(f"{folder}/ATen", exist_ok=True)
    for name, suffix in OPERATOR_LISTS.items():
        full_list = read_text(f"{torch_root}/{name}")
        omitted = [entry for entry in LIST_ENTRY.findall(full_list) if not is_wanted(entry, suffix)]
        write_text(f"{folder}/{name}.omitted", " ".join(omitted))
        write_text(f"{folder}/{name}", _without_entries(full_list, set(omitted)))


def _without_entries(operator_list: str, omitted: set[str]) -> str:
    """Blank the lines of these entries. Every other line keeps its number."""
    return LIST_ENTRY.sub(lambda line: "" if line["stem"] in omitted else line[0], operator_list)


def _texts_to_scan(source: str, include_dirs: Sequence[str], torch_root: str) -> Iterator[str]:
    """Yield the text of the source and of the headers that it includes, without `//` comments.

    The includes of torch's own headers are not followed, since they lead to every operator.
    """
    paths = [os.path.normpath(source)]
    scanned = 0
    for path in paths:  # The list grows as headers are found.
        if scanned >= _SCAN_LIMIT or not (os.path.isfile(path) and os.access(path, os.R_OK)):
            continue
        text = re.sub(r"//.*", "", read_text(path))
        yield text
        scanned += len(text)
        if path.startswith(torch_root):
            continue
        for name in INCLUDE.findall(text):
            header = _find_header(name, (os.path.dirname(path), *include_dirs))
            if header and header not in paths:
                paths.append(header)


def _find_header(name: str, folders: Sequence[str]) -> str | None:
    for folder in folders:
        path = os.path.join(folder, name)
        if os.path.isfile(path):
            return os.path.normpath(path)
    return None


def restore_list_paths(
    text: str, torch_root: str, folder: str, depfile: str
) -> tuple[str, dict[str, list[str]]]:
    """Make the line markers name torch's own lists, and add those lists to the depfile.

    Return the new text, and the omitted entries of each list that the source included.
    """
    omitted = {}
    for name in OPERATOR_LISTS:
        # Only the end of the path is searched for, since compilers differ in how they escape it.
        path_ending = f'/{FOLDER}/{name}"'
        found = text.find(path_ending)
        if found < 0:
            continue
        line_start = text.rindex("\n", 0, found)
        opening_quote = text.index('"', line_start)
        quoted_copy = text[opening_quote:found] + path_ending
        original = f"{torch_root}/{name}"
        text = text.replace(quoted_copy, f'"{quote(original)}"')
        omitted[name] = read_text(f"{folder}/{name}.omitted").split()
        with open(depfile, "ab") as file:
            file.write(b"\nunit: " + _escaped_for_make(original))
    return text, omitted


def _escaped_for_make(path: str) -> bytes:
    # A space or a tab gets a backslash, and any backslashes just before it are doubled.
    escaped = re.sub(rb"(\\*)([ \t])", rb"\1\1\\\2", os.fsencode(path))
    return escaped.replace(b"#", b"\\#").replace(b"$", b"$$")
