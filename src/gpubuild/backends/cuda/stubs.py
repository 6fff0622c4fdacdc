"""Takes out of cicc's launch stubs what would change with every edit to a kernel's body."""

from __future__ import annotations

import re

# cicc names this parameter by a count of all the temporaries in the device code.
_HANDLE = re.compile(rb"__nv_cudaEntityRegisterCallback\( ?void \*\*(__T[0-9]+)\)")
_MARKER = re.compile(rb'^#(?:line)? [0-9]+(?: ".*)?\n', re.MULTILINE)


def with_fixed_names(stubs: bytes) -> bytes:
    handle = _HANDLE.search(stubs)
    return re.sub(rb"\b%b\b" % handle[1], b"__gpubuild_handle", stubs) if handle else stubs


def without_lines(stubs: bytes) -> bytes:
    """Markers and line breaks make each stub start and end where its kernel does."""
    return re.sub(rb";\s*\}", b"; }", _MARKER.sub(b"", stubs))
