"""Tells whether a kernel can be loaded apart from the rest of its source.

Each load is a module with its own variables and its own addresses of functions. So a kernel that
uses a writable or `__constant__` variable, or a pointer to a function, needs the whole source.
"""

from __future__ import annotations

import collections
import re

from gpubuild.backends.host.lexing import IDENTIFIER, without_attributes

# cicc's front end lists every variable before it optimises, a function's static ones included:
#     static  __device__  __var_used__ const int table[3] = {1,2,3};
_VARIABLE = re.compile(
    r"""
    ^ (?:static|extern)
    (?P<spaces> (?: \ + __ (?: device | constant | managed | var_used ) __ )+ )
    \ + (?P<declaration> [^=;\n]+ )
    """,
    re.VERBOSE | re.MULTILINE,
)
_READ_ONLY = re.compile(
    r"""
    (?: const\ [^*(]* | [^(]* \*const\ )    # `const int `, or `int *const `
    \w+ (?: \[ [0-9]* \] )* \s*
    """,
    re.VERBOSE,
)
# The parameter packs of templates that were never instantiated are listed too, as `__T0 args`.
_LEFTOVER = re.compile(r"__T[0-9]+ \w+")
_FUNCTION = re.compile(r"^[.\w ]*\.func\s+(?:\([^)]*\)\s*)?([\w$]+)", re.MULTILINE)
_DIRECT_CALL = re.compile(r"\bcall(?:\.uni)?\s+(?:\([^)]*\),\s*)?[\w$]+")
_PTX_COMMENT = re.compile(r"//.*")


def uses_shared_variable(lowered: str) -> bool:
    """Whether any code names such a variable. `lowered` is what cicc writes as its device file."""
    declared: collections.Counter[str] = collections.Counter()
    for variable in _VARIABLE.finditer(lowered):
        declaration = without_attributes(variable["declaration"]).strip()
        is_read_only = _READ_ONLY.fullmatch(declaration) and "constant" not in variable["spaces"]
        if is_read_only or _LEFTOVER.fullmatch(declaration):
            continue
        if "(" in declaration:
            return True  # a pointer to a function or an array, whose name is harder to pick out
        declared[IDENTIFIER.findall(declaration.partition("[")[0])[-1]] += 1
    if not declared:
        return False
    return len(re.findall(rf"\b(?:{'|'.join(declared)})\b", lowered)) > declared.total()


def uses_function_pointer(ptx: str) -> bool:
    """Whether it calls through a pointer, or takes a function's address, as a vtable does."""
    if ".callprototype" in ptx or ".calltargets" in ptx:
        return True
    functions = set(_FUNCTION.findall(ptx))
    if not functions:
        return False
    # Line information names functions too, and comes after the code.
    code = _PTX_COMMENT.sub("", ptx.partition("\t.section\t.debug")[0])
    elsewhere = _DIRECT_CALL.sub("", _FUNCTION.sub("", code))
    return not functions.isdisjoint(re.findall(r"[\w$]+", elsewhere))
