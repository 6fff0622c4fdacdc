"""Works out which headers `__has_include` asks for through macros.

No preprocessor says what it looked for and did not find. So the macros are expanded here, under
each of their definitions and in every order. That gives more names than were asked for, which
costs nothing, and spares evaluating any `#if`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

_OPERATORS = ("__has_include", "__has_include_next", "__has_embed")
_MAX_FORMS = 500  # a macro that uses itself has no end of them
_TOKEN = re.compile(r'"[^"]*"|\w+|\S')
_STRING_OR_WORD = re.compile(r'"[^"]*"|\w+')
_PASTE_OR_STRINGIZE = re.compile(r"\s*##\s*|#\s*")
_DEFINITION = re.compile(
    r"""
    \# \s* define \s+ (?P<name> \w+ )       # #define HAS
    (?: \( (?P<parameters> [^)]* ) \) )?    # (x)
    (?P<body> .* )                          #  __has_include(x)
    """,
    re.VERBOSE,
)

# Given a word, gives directives. Each is on one line and has no comment.
Directives = Callable[[str], Iterable[str]]


class Unresolvable(Exception):
    """A macro's expansions are too many to list. The message is its name."""


class _Macro(NamedTuple):
    name: str
    parameters: tuple[str, ...] | None  # None if it takes no parentheses
    body: str

    def applied(self, arguments: list[str]) -> str:
        """The body with the arguments in it. One that `#` would quote stays bare."""
        values = dict(zip(self.parameters or (), arguments, strict=False))
        if self.parameters and self.parameters[-1] == "__VA_ARGS__":
            values["__VA_ARGS__"] = ",".join(arguments[len(self.parameters) - 1 :])
        return _STRING_OR_WORD.sub(lambda word: values.get(word[0], word[0]), self.body)


def _defined_by(directive: str) -> _Macro | None:
    match = _DEFINITION.match(directive)
    if not match:
        return None
    parameters = None
    if match["parameters"] is not None:
        listed = re.findall(r"\w+|\.\.\.", match["parameters"])
        parameters = tuple("__VA_ARGS__" if each == "..." else each for each in listed)
    return _Macro(match["name"], parameters, match["body"].strip())


def _call(text: str, start: int) -> tuple[list[str], int] | None:
    """The arguments in the parentheses that open at `start`, if any do, and where those end."""
    arguments, depth = [], 0
    for token in _TOKEN.finditer(text, start):
        if not depth and token[0] != "(":
            return None
        if depth == 1 and token[0] in ",)":
            arguments.append(text[start : token.start()].strip())
        if (depth, token[0]) in ((0, "("), (1, ",")):
            start = token.end()
        depth += (token[0] == "(") - (token[0] == ")")
        if not depth:
            return arguments, token.end()
    return None


def _operands(mentions: Directives) -> Iterator[str]:
    """Yield the operand of each test, whether it is made directly or through other macros."""
    # The body of a tester is the operand that a call of it gives to the operator.
    testers = [_Macro(name, ("header",), "header") for name in _OPERATORS]
    for tester in testers:
        if len(testers) > _MAX_FORMS:
            raise Unresolvable(tester.name)
        for directive in mentions(tester.name):
            macro = _defined_by(directive)
            text = macro.body if macro else directive
            found = []
            if macro and text == tester.name:
                found.append(tester._replace(name=macro.name))
            for use in re.finditer(rf"\b{tester.name}\b", text):
                if call := _call(text, use.end()):
                    operand = tester.applied(call[0])
                    if macro and set(macro.parameters or ()) & set(_TOKEN.findall(operand)):
                        found.append(macro._replace(body=operand))
                    elif macro or tester.name not in _OPERATORS or operand[:1] != "<":
                        yield operand
                    else:
                        yield f'"{operand.strip("<>")}"'  # as in quotes, no macro is expanded here
            testers += [each for each in found if each not in testers]


def _expanded_once(text: str, definitions: Directives) -> Iterator[str]:
    """Yield each text that comes of expanding one macro in `text`."""
    for word in re.finditer(r'"[^"]*"|(\w+)', text):
        for macro in filter(None, map(_defined_by, definitions(word[1]) if word[1] else ())):
            call = ([], word.end()) if macro.parameters is None else _call(text, word.end())
            if call:
                arguments, end = call
                yield text[: word.start()] + macro.applied(arguments) + text[end:]


def tested_names(mentions: Directives, definitions: Directives) -> set[str]:
    """Return every header that a test may ask for.

    `mentions` gives the directives that hold a word, and `definitions` those that define it.
    """
    names = set()
    for operand in set(_operands(mentions)):
        forms = [operand]
        for form in forms:
            if len(forms) > _MAX_FORMS:
                raise Unresolvable(operand)
            text = form if form.startswith('"') else _PASTE_OR_STRINGIZE.sub("", form)
            names.add(text.strip('<>" '))
            forms += [each for each in _expanded_once(text, definitions) if each not in forms]
    return names - {""}
