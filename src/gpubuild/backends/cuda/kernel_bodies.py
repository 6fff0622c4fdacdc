"""Finds and replaces the bodies of `__global__` functions in preprocessed text, for text tools."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from gpubuild.backends.host.lexing import ParseError, after_group, masked
from gpubuild.backends.host.markers import fold_raw_strings, unfold_raw_strings

_KERNEL = "__attribute__((global))"
_IN_HEAD = re.compile(r"[({;]")
_END_OF_HEAD = re.compile(r"\)\s*(?:noexcept\s*)?(?:->\s*void\s*)?$")
# After a brace, one of these shows that it closed part of an expression, as in `A<decltype(b){}>`.
_EXPRESSION_GOES_ON = re.compile(r"\s*[-+*/%&|^<>=!?:.,({)]")
# The lines of a body that still matter after it, and so stay.
_OUTLASTS_BODY = re.compile(
    r"""
      \#\ [0-9]                                     # a line marker
    | \ *\#pragma\ +(?: pack | nv_diag | diag_ | (?:GCC|clang)\ +(?:diagnostic|visibility) )
    """,
    re.VERBOSE,
)

# What only kernels use would be reported as unused. 2912 is for `if constexpr` in C++14.
_QUIET = "#pragma nv_diag_suppress 177, 550, 2912\n"


def bodies(text: str) -> Iterator[tuple[int, int]]:
    """What lies between the braces of each kernel. One with an unusual head is passed over."""
    if _KERNEL not in text:
        return
    offset = max(text.rfind("\n", 0, text.index(_KERNEL)), 0)  # masking all of it would be slow
    code, position = masked(text[offset:]), 0
    while (start := code.find(_KERNEL, position)) >= 0:
        position = start + len(_KERNEL)
        try:
            while (token := _IN_HEAD.search(code, position)) and token[0] == "(":
                position = after_group(code, token.start())
            if token is None or token[0] == ";":
                continue
            head, position = code[start : token.start()], after_group(code, token.start())
        except ParseError:
            return  # the compiler will say what is wrong
        is_body = _END_OF_HEAD.search(head) and not _EXPRESSION_GOES_ON.match(code, position)
        if is_body and not re.search(r"\brequires\b", head):
            yield offset + token.end(), offset + position - 1


def rewritten(text: str, prelude: str, new_body: Callable[[str], str]) -> str:
    """The text with `prelude` before it, and with `new_body` of each kernel's body in its place."""
    text = fold_raw_strings(text)
    first_marker = text[: text.find("\n") + 1]
    parts, position = [first_marker, _QUIET, prelude], 0
    for start, end in bodies(text):
        parts += [text[position:start], new_body(text[start:end])]
        position = end
    return unfold_raw_strings("".join([*parts, text[position:]]))


def blank(body: str) -> str:
    """As many lines as the body has, so that what follows keeps its line numbers."""
    lines = unfold_raw_strings(re.sub(r"(?m)^(?! *#).*", _only_line_breaks, body)).split("\n")
    return "\n".join(line if _OUTLASTS_BODY.match(line) else "" for line in lines)


def _only_line_breaks(line: re.Match[str]) -> str:
    return "\n" * unfold_raw_strings(line[0]).count("\n")


def for_host(text: str) -> str:
    """As if each body were inside `#ifdef __CUDA_ARCH__`. The host compiler never sees one."""
    return rewritten(text, "", blank)
