"""Copies of torch's two lists of operator headers, holding only those that a source may need.

Reading these thousands of headers is half of preprocessing. The choice is only a guess from the
words in the source: narrowing checks it, and preprocesses again if one that it wants is missing.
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
    OPERATORS,
    Layout,
)

FOLDER = "gpubuild-shortlist"

# Operators whose names are also words of the standard library, CUDA, Python or torch's own code.
_COMMON_WORDS = """
_backward _conj abs acos acosh add add_ addr addr_ alias all angle any asin asinh atan atan2 atanh
bitwise_and bitwise_and_ bitwise_not bitwise_or bitwise_or_ bitwise_xor bitwise_xor_ cat ceil clamp
clone complex concat conj conj_physical contiguous copy copy_ copysign cos cosh data dequantize
dequantize_out detach diag diagonal diff dim div div_ divide dropout_ empty empty_like
empty_memory_format empty_names eq equal erf erfc erfinv exp exp2 expm1 fill fill_ flip floor fmax
fmin fmod frexp gcd ge gradient greater greater_equal gt histogram hypot imag index inner inverse
is_complex is_contiguous is_floating_point is_signed isfinite isinf isnan item lcm ldexp le lerp
less less_equal lgamma linear log log10 log1p log2 logical_and logical_not logical_or lt max maximum
mean min minimum mode mul mul_ narrow ne neg negative nextafter norm numel ones outer pad pin_memory
polar positive pow prod put rand random range real reciprocal relu remainder remainder_ rename
requires_grad_ resize result_type round rsqrt scalar_tensor scatter select set sign signbit sin sinh
size slice softmax sort split sqrt square stack std storage_offset stride sub sub_ subtract sum
sym_is_contiguous sym_numel sym_size sym_storage_offset t t_ take tan tanh threshold threshold_ tile
to trace trunc var view view_as view_copy where zero zeros zeros_like
"""
_MOST_SCANNED = 4 << 20


def _texts(source: str, folders: Sequence[str], torch_root: str) -> Iterator[str]:
    """The source, the project's headers below it, and those of torch's that they name."""
    paths, room = [os.path.normpath(source)], _MOST_SCANNED
    for path in paths:
        if room > 0 and os.path.isfile(path) and os.access(path, os.R_OK):
            yield (text := re.sub(r"//.*", "", read_text(path)))
            room -= len(text)
            for name in () if path.startswith(torch_root) else INCLUDE.findall(text):
                places = (os.path.join(each, name) for each in (os.path.dirname(path), *folders))
                found = os.path.normpath(next(filter(os.path.isfile, places), path))
                paths += [] if found in paths else [found]


def main(layout_path: str, torch_root: str, folder: str, source: str, *include_dirs: str) -> None:
    """`include_dirs` are the project's own."""
    layout = Layout.read(layout_path)
    texts = _texts(source, (*include_dirs, torch_root), torch_root)
    words = {*re.findall(r"\w+", "\n".join(texts)), *_COMMON_WORDS.split()}

    def is_wanted(entry: str, ending: str) -> bool:
        if entry not in layout.operators or entry in layout.leaders:
            return True
        stems = (stem for stem, _ in layout.headers_of(entry, ending))
        return any(not words.isdisjoint(layout.operators[stem].split()) for stem in stems)

    os.makedirs(f"{folder}/ATen", exist_ok=True)
    for name, ending in OPERATOR_LISTS.items():
        # The odd items are the stems of the headers that it includes.
        parts = LIST_ENTRY.split(read_text(f"{torch_root}/{name}"))
        omitted = [entry for entry in parts[1::2] if not is_wanted(entry, ending)]
        write_text(f"{folder}/{name}.omitted", " ".join(omitted))
        lines = dict.fromkeys(omitted, "")
        parts[1::2] = [lines.get(each, f"#include <{OPERATORS}/{each}.h>") for each in parts[1::2]]
        write_text(f"{folder}/{name}", "".join(parts))


def adopt(
    text: str, torch_root: str, folder: str, depfile: str
) -> tuple[str, dict[str, list[str]]]:
    """The text as if it came from torch's own lists, and the entries that each list lacked."""
    omitted = {}
    for name in OPERATOR_LISTS:
        ending, original = f'/{FOLDER}/{name}"', f"{torch_root}/{name}"
        if (end := text.find(ending)) >= 0:
            spelled = text[text.index('"', text.rindex("\n", 0, end)) : end] + ending
            text = text.replace(spelled, f'"{quote(original)}"')
            omitted[name] = read_text(f"{folder}/{name}.omitted").split()
            escaped = re.sub(rb"(\\*)([ \t])", rb"\1\1\\\2", os.fsencode(original))
            with open(depfile, "ab") as file:
                file.write(b"\nunit: " + escaped.replace(b"#", b"\\#").replace(b"$", b"$$"))
    return text, omitted
