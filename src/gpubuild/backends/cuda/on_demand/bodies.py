"""A text tool that leaves the bodies of kernels out of preprocessed text.

Nearly all of a kernel's cost is in the templates that its body instantiates. With no body, cudafe++
and cicc still find the same kernels, and write the same launch stubs.

The instances of a template share one body, so text alone cannot single one out. Each instance
therefore has a *tag*, a hash of its `__PRETTY_FUNCTION__`. A body that is left out becomes a
comment in the PTX that gives the tag, and `if constexpr` on the tag later brings back that instance
alone. Built libraries hold the tags, so the hash must not change.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from gpubuild.backends.host.lexing import ParseError, after_group, masked
from gpubuild.backends.host.markers import (
    fold_raw_strings,
    read_text,
    unfold_raw_strings,
    write_text,
)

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
_TAG_FUNCTION = """\
__attribute__((device)) constexpr unsigned long long __gpubuild_tag(const char* name) {
  unsigned long long hash = 14695981039346656037ull;
  for (; *name; ++name) hash = (hash ^ static_cast<unsigned char>(*name)) * 1099511628211ull;
  return hash >> 1;
}
"""
_TAG = "::__gpubuild_tag(__PRETTY_FUNCTION__)"
_LEFT_OUT = (
    f"constexpr auto __gpubuild_own_tag = {_TAG};"
    ' asm volatile("// gpubuild left out %0" :: "n"(__gpubuild_own_tag));'
)
_ENTRY_OR_TAG = re.compile(r"^[.\w ]*\.entry ([^\s(]+)|// gpubuild left out ([0-9]+)", re.MULTILINE)


def _bodies(text: str) -> Iterator[tuple[int, int]]:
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


def _rewritten(text: str, prelude: str, new_body: Callable[[str], str]) -> str:
    text = fold_raw_strings(text)
    first_marker = text[: text.find("\n") + 1]
    parts, position = [first_marker, prelude], 0
    for start, end in _bodies(text):
        parts += [text[position:start], new_body(text[start:end])]
        position = end
    return unfold_raw_strings("".join([*parts, text[position:]]))


def _blank(body: str) -> str:
    """As many lines as the body has, so that what follows keeps its line numbers."""
    lines = unfold_raw_strings(re.sub(r"(?m)^(?! *#).*", _only_line_breaks, body)).split("\n")
    return "\n".join(line if _OUTLASTS_BODY.match(line) else "" for line in lines)


def _only_line_breaks(line: re.Match[str]) -> str:
    return "\n" * unfold_raw_strings(line[0]).count("\n")


def for_host(text: str) -> str:
    return _rewritten(text, _QUIET, _blank)


def for_stubs(text: str) -> str:
    return _rewritten(text, _QUIET + _TAG_FUNCTION, lambda body: _LEFT_OUT + _blank(body))


def for_some_kernels(text: str, test: str) -> str:
    """Keep the bodies of the instances whose tags pass `test`, such as `% 4 == 1`."""

    def guarded(body: str) -> str:
        return f"if constexpr ({_TAG} {test}) {{{body}}} else {{ {_LEFT_OUT} }}"

    return _rewritten(text, _QUIET + _TAG_FUNCTION, guarded)


def kernel_tags(ptx: str) -> dict[str, int]:
    """Each kernel of the PTX by its mangled name, with its tag, or 0 if it has its own body."""
    tags: dict[str, int] = {}
    kernel = ""
    for entry, tag in _ENTRY_OR_TAG.findall(ptx):
        kernel = entry or kernel
        tags[kernel] = int(tag or 0)
    return tags


def main(path: str, purpose: str) -> None:
    """Rewrite a file in place. `purpose` is `host`, `stubs`, or a test of the tags to keep."""
    text, rewrite = read_text(path), {"host": for_host, "stubs": for_stubs}.get(purpose)
    write_text(path, rewrite(text) if rewrite else for_some_kernels(text, purpose))
