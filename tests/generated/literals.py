"""Literals and pragmas, which a careless reader of C++ takes for code or for the end of code."""

_LINES = (
    "#ifdef USE_HALF",
    "#endif",
    "#pragma once",
    "#include <ATen/ATen.h>",
    "#define ones zeros",
    '# 1 "/usr/include/c++/12/valarray" 1 3',
    '# 1 "site-packages/torch/include/ATen/Functions.h" 1',
    '# 7 "main.cpp" 2',
    "namespace at {",
    "inline int unused() { return 1; }",
    "template <class T>",
    "}",
    "};",
    "{ (",
    '"',
    "it's",
    "/*",
    "*/",
    "// remark",
    'R"(',
    "",
)
_CHARACTERS = ('"', "{", "}", "(", ")", ";", "#", "/", "<", r"\'", r"\\")
_NUMBERS = ("1'000", "0x7'F", "0b1'0", "1'0.2'5", "1'2'3u", "1e+1'0")
_PRAGMAS = (
    'GCC diagnostic ignored "-Wunused-variable"',
    'GCC diagnostic warning "-Wsign-compare"',
    "unroll_nothing",
    "region {",
)


def _lines(draft):
    return draft.random.choices(_LINES, k=draft.random.randint(1, 4))


def _raw_string(draft):
    delimiter = draft.pick(("", "", "cuda", "{", "#"))
    text = "\n".join([draft.pick(("", ')"' if delimiter else "x")), *_lines(draft)])
    return f'R"{delimiter}({text}{draft.pick(("", chr(10)))}){delimiter}"'


def _string(draft):
    return '"' + r"\n".join(_lines(draft)).replace('"', r"\"") + draft.pick(("", r"\\")) + '"'


def literal(draft):
    """An expression whose value is a number that depends on every character of a literal."""
    kinds = ("raw string", "raw string", "string", "character", "number", "user-defined")
    kind = draft.pick_kind("literal", kinds)
    prefix = draft.pick(("", "", "L", "u", "U", "u8"))
    if kind == "character":
        return f"long({prefix}'{draft.pick(_CHARACTERS)}')"
    if kind == "number":
        return f"long({draft.pick(_NUMBERS)})"
    digest = draft.fresh("digest")
    draft.early.append(
        f"template <class C> long {digest}(const C* c) "
        f"{{ return *c ? (*c + 31 * {digest}(c + 1)) % 1000003 : 0; }}"
    )
    if kind == "user-defined":
        draft.early.append(
            f'inline long operator""_{digest}(const char* c, decltype(sizeof 0)) '
            f"{{ return {digest}(c); }}"
        )
        return f"{draft.pick((_raw_string, _string))(draft)}_{digest}"
    return f"{digest}({prefix}{(_string if kind == 'string' else _raw_string)(draft)})"


def pragma(draft):
    """Text to put before a statement."""
    words = draft.pick(_PRAGMAS)
    way = draft.pick_kind("pragma", ("directive", "operator", "macro"))
    if way == "directive":
        return f"\n#pragma {words}\n  "
    operator = '_Pragma("' + words.replace('"', r"\"") + '")'
    if way == "operator":
        return f"{operator} "
    macro = draft.fresh("HINT").upper()
    draft.early.append(f"#define {macro} {operator}")
    return f"{macro} "
