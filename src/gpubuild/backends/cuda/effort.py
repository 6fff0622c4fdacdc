"""Guesses from a device pass's text how long its kernels take, which only orders the steps."""

from __future__ import annotations

import re

# Fitted to projects whose sources take from 2 to 80 s in cicc and ptxas.
_SECONDS_PER_WORD = 0.0015
# From a kernel's head to the next brace in the first column, which is usually its end.
_KERNEL = re.compile(rb"__attribute__\(\(global\)\)[^;{]*\{(?s:.{,40000}?)\n\}")
_EXPLICIT_INSTANTIATION = re.compile(rb"template(?<!extern template)\s+(?:void|__attribute__)")


def kernel_seconds(text: bytes) -> float:
    """Each launch may instantiate a kernel, and again for each instance of the code around it.

    Dispatch macros have been expanded, so a launch counts once for each of their cases.
    """
    sizes = [len(kernel.split()) for kernel in _KERNEL.findall(text)]
    if not sizes:
        return 0.0
    launches = max(text.count(b"<<<"), 1)
    instances = max(len(_EXPLICIT_INSTANTIATION.findall(text)), 1)
    return _SECONDS_PER_WORD * launches * instances * sum(sizes) / len(sizes)
