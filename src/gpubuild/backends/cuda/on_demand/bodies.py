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

from gpubuild.backends.cuda.kernel_bodies import blank, for_host, rewritten
from gpubuild.backends.host.markers import read_text, write_text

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


def for_stubs(text: str) -> str:
    return rewritten(text, _TAG_FUNCTION, lambda body: _LEFT_OUT + blank(body))


def for_some_kernels(text: str, test: str) -> str:
    """Keep the bodies of the instances whose tags pass `test`, such as `% 4 == 1`."""

    def guarded(body: str) -> str:
        return f"if constexpr ({_TAG} {test}) {{{body}}} else {{ {_LEFT_OUT} }}"

    return rewritten(text, _TAG_FUNCTION, guarded)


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
