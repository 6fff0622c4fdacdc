"""Reads the kernels and the ISA version from PTX text, and writes a register limit into it.

The CUDA back end uses this when it builds a PTX file on its own. nvcc applies a register limit only
when it assembles PTX, so a file that the driver will compile needs the limit in its text.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

# .visible .entry scale(.param .u64 data) .maxnreg 32 .pragma "nounroll"; {
_ENTRY = re.compile(
    r"""
    # Comments and strings match too, without a name, so that nothing in them is taken for an entry.
      // [^\n]*
    | /\* .*? \*/
    | " (?: [^"\\\n] | \\. )* "
    | \.entry \s+ (?P<name> [\w$%]+ )
      (?P<head>                            # the parameters and the directives
          [^{;]*
          (?: \.pragma [^;]* ; [^{;]* )*   # only a pragma may put a semicolon here
      )
      (?= \{ )                             # a body follows, so this is not just a declaration
    """,
    re.VERBOSE | re.DOTALL,
)
# What gives a module its shape: comments and strings, which hide the rest, then the target, the
# start of a kernel, and the marks that end one.
_STRUCTURE = re.compile(
    r"""
      // [^\n]* | /\* .*? \*/ | " (?: [^"\\\n] | \\. )* "
    | \.target \s+ (?: sm | compute ) _ (?P<arch> \w+ )         # .target sm_90a
    | (?: \.(?: visible | weak ) \s+ )? \.entry \s+ (?P<name> [\w$%]+ )
    | \.pragma [^;]* ;
    | [{};]
    """,
    re.VERBOSE | re.DOTALL,
)
_MAXNREG = re.compile(r"\.maxnreg\s+([0-9]+)\s*")


def entry_points(ptx: str) -> list[str]:
    """Return the names of the kernels that the PTX defines."""
    return [match["name"] for match in _ENTRY.finditer(ptx) if match["name"]]


def definitions(ptx: str) -> Iterator[tuple[str, str, str]]:
    """Yield the name, the target and the text of each kernel in one or more modules."""
    target, head, depth = "", None, 0
    for match in _STRUCTURE.finditer(ptx):
        if match["arch"]:
            target = f"compute_{match['arch']}"
        elif match["name"]:
            head, depth = match, 0
        elif head:
            depth += {"{": 1, "}": -1}.get(match[0], 0)
            if depth == 0 and match[0] == "}":
                yield head["name"], target, ptx[head.start() : match.end()]
            if depth == 0 and match[0] in ("}", ";"):  # a semicolon ends a mere declaration
                head = None


def isa_version(ptx: str) -> str | None:
    match = re.search(r"(?m)^\.version\s+([0-9.]+)", ptx)
    return match[1] if match else None


def cap_registers(ptx: str, limit: int) -> str:
    """Give every entry a `.maxnreg`. A kernel's own `__maxnreg__` stays if it is lower."""

    def capped(match: re.Match[str]) -> str:
        if not match["name"]:
            return match[0]
        lowest = min([limit, *map(int, _MAXNREG.findall(match["head"]))])
        without_limit = _MAXNREG.sub("", match[0]).rstrip()
        return f"{without_limit}\n.maxnreg {lowest}\n"

    return _ENTRY.sub(capped, ptx)
