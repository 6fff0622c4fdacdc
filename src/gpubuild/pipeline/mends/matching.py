"""Finds the mends that a compiler's errors call for."""

from __future__ import annotations

import re

from gpubuild.pipeline.mends.table import SOURCE_MENDS, SourceMend
from gpubuild.report.explain import errors_in
from gpubuild.report.known_errors import missing_header

# How gcc, clang and NVIDIA's front end say that a name is missing. Quotes are made plain first.
_UNDECLARED = (
    # 'FLT_MAX' was not declared in this scope; 'std::uint8_t' has not been declared
    r"'(?P<name>[\w:]+)' (?:was not declared|has not been declared|does not name a|undeclared)",
    # 'optional' in namespace 'std' does not name a template type; 'sort' is not a member of 'std'
    r"'(?P<name>\w+)' (?:in namespace|is not a member of) '(?P<scope>\w+)'",
    # there are no arguments to 'assert' that depend on a template parameter
    r"there are no arguments to '(?P<name>\w+)'",
    # use of undeclared identifier 'FLT_MAX'; unknown type name 'uint8_t'
    r"(?:undeclared identifier|unknown type name) '(?P<name>\w+)'",
    # no template named 'optional' in namespace 'std'
    r"no \w+ named '(?P<name>\w+)' in namespace '(?P<scope>\w+)'",
    # identifier "FLT_MAX" is undefined
    r"identifier '(?P<name>\w+)' is undefined(?! in device code)",
    # namespace "thrust" has no member "sort"
    r"namespace '(?P<scope>\w+)' has no member (?:class )?'(?P<name>\w+)'",
    # incomplete type "std::array<int, 2>" is not allowed; undefined template 'std::array<int, 2>'
    r"(?:incomplete type|undefined template) '(?:const |struct )*(?P<name>std::\w+)",
    # variable 'std::array<int, 2> a' has initializer but incomplete type
    r"'(?:const )?(?P<name>std::\w+)[^']*' has (?:initializer but )?incomplete type",
    # gcc does not name an enum's missing base type, but quotes the line: enum class A : uint8_t {
    r"\| *enum (?:class |struct )?\w+ *: *(?P<name>[\w:]+)",
)
# With no header of Thrust's at all, the error is about the namespace, and the name is in the line.
_NO_NAMESPACE = re.compile(r"name followed by '::' must|'thrust'")
_QUOTES = str.maketrans('"\u2018\u2019', "'" * 3)


def _undeclared_names(error: str) -> set[str]:
    names = set()
    for pattern in _UNDECLARED:
        for match in re.finditer(pattern, error):
            scope = match.groupdict().get("scope")
            names.add(f"{scope}::{match['name']}" if scope else match["name"])
    message, _, place = error.partition("\n")
    if _NO_NAMESPACE.search(message):
        names.update(re.findall(r"\bthrust::\w+", place))
    return names


def mends_for_error(error: str) -> list[SourceMend]:
    """The mends for one error, which is given with the lines that show its place."""
    header = missing_header(error)
    error = error.translate(_QUOTES)
    names = _undeclared_names(error) | ({f"<{header}>"} if header else set())
    return [
        mend
        for mend in SOURCE_MENDS
        if any(re.fullmatch(mend.undeclared, name) for name in names)
        or (mend.message and re.search(mend.message, error, re.DOTALL))
    ]


def mends_for_log(log: str) -> list[SourceMend]:
    """The mends for all the errors, or none if the first has none: the compile would fail again."""
    found: list[SourceMend] = []
    for error in errors_in(log):
        found += mends_for_error(error)
        if not found:
            break
    return list(dict.fromkeys(found))
