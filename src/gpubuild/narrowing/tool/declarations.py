"""What one statement declares. A statement of any form that is not known here is `UNKNOWN`."""

from __future__ import annotations

import re
from collections.abc import Set
from typing import NamedTuple

from gpubuild.narrowing.tool.lexing import (
    IDENTIFIER,
    Unreadable,
    after_group,
    split_at_commas,
    without_attributes,
    words,
)
from gpubuild.narrowing.tool.statements import Statement, statements

CLASS = "class"
FORWARD = "forward declaration"  # of a class, also as a friend
ENUM = "enum"
ALIAS = "alias"  # of a type or a namespace
USING = "using-declaration"
DIRECTIVE = "using-directive"
VARIABLE = "variable"  # a concept too
FUNCTION = "function"  # a deduction guide too, under the name of its class
CONSTRUCTOR = "constructor"  # a destructor too
OPERATOR = "operator"
ASSERTION = "assertion"  # an empty statement too
UNKNOWN = "unknown"

_TEMPLATE = re.compile(r"\s*(?:extern\s+)?template\b\s*")
_FIRST_WORD = re.compile(r"\s*(?:(?:friend|__extension__)\s+)?(\w*)")
# What ends the name of a declaration, or opens a group that has to be skipped on the way there.
_LANDMARK = re.compile(
    r"""[<(=\[{] | :(?<!::)(?!:) | operator\b(?<!\w.{8})
      | (?:decltype|explicit|requires)(?<!\w.{8})\s*\( | __typeof__\s*\(""",
    re.X,
)
# The end of an outline, as in `static int a::B@::~c@`: its arguments, name, tilde and qualifier.
# It is matched backwards, since a search from the start would try every word on the way.
_QUALIFIER_BACKWARDS = r"((?:\s*::\s*@?\s*\w+)*)"
_NAME_BACKWARDS = re.compile(rf"\s*(@?)\s*(\w+)(?:\s*(~))?{_QUALIFIER_BACKWARDS}")
# The whole outline of a class or an enum: `struct a::B@ final`.
_TYPE = re.compile(
    r"""\s*(?:friend\s+)? (?:class|struct|union|enum(?:\s+class|\s+struct)?)\b \s*(?:::)?
        ((?:\w+\s*@?\s*::\s*)*) (\w*) \s*(@?) \s*(?:final\s*)?$""",
    re.X,
)
_USING = re.compile(r"\s*using\s+(?:typename\s+)?[^,=]*::\s*(\w+)\s*$")
_ALIAS = re.compile(r"\s*(?:using|namespace)\s+(\w+)\s*=")
_POINTER_TO_FUNCTION = re.compile(r"\(\s*(?:[\w:]+\s*::\s*)?[*&]\s*(\w+)\s*\)")
_OPERATOR_SYMBOL = re.compile(r"operator\s*(?:\(\s*\)|[^(]*)\s*")
_SECOND_DECLARATOR = re.compile(r"\s*(?:\(|\[(?!\[))")
# `T name` or `T& name` can only be a parameter, never the argument of a constructor.
_CERTAINLY_A_PARAMETER = re.compile(r"\s*(?:$|void\s*$|[\w:]+(?:<.*>)?[&*]*\s+[&*]*\w)", re.S)
_NOT_A_TYPE = {"static", "inline", "constexpr", "consteval", "explicit", "virtual", "friend"}
_QUALIFIERS_OF_A_TYPE = {"const", "volatile", "mutable", "typename", "struct", "class"}


class _Name(NamedTuple):
    before: str
    qualifier: str
    tilde: str
    name: str
    arguments: str


def _last_name(outline: str) -> _Name:
    found = _NAME_BACKWARDS.match(outline[::-1])
    if found is None:
        raise Unreadable
    arguments, name, tilde, qualifier = (each[::-1] for each in found.groups(""))
    return _Name(outline[: len(outline) - found.end()], qualifier, tilde, name, arguments)


class Declaration:
    """A statement of a namespace or of a class, and what could be read from it."""

    kind = UNKNOWN
    names: tuple[str, ...] = ()  # all that it declares in the scope where it stands
    owner = ""  # the `B` of `void a::B::f() {}`
    specifiers: Set[str] = frozenset()  # the words before its name
    template_parameters: Set[str] | None = None  # None if it is no template, empty if `template<>`
    is_instantiation = False  # `template class X<int>;`, with or without `extern`
    arguments: tuple[str, ...] = ()  # each list of template arguments in its qualified name
    parameters = ""
    rest = ""  # what follows the parameters of a function, or the name of anything else

    def __init__(
        self,
        code: str,
        statement: Statement,
        namespace: tuple[str, ...] = (),
        parent: Declaration | None = None,
    ) -> None:
        self._code = code
        self.start, self.braces, self.end, _ = statement
        self.namespace = namespace
        self.parent = parent
        self.head = code[self.start : self.braces]
        self.has_body = code[self.braces] == "{"
        self._members: list[Declaration] | None = None
        try:
            self._read(without_attributes(self.head))
        except Unreadable:
            self.kind, self.names = UNKNOWN, ()
        self.name = self.names[0] if self.names else ""
        self.is_function = self.kind in (FUNCTION, CONSTRUCTOR, OPERATOR)
        # Whether it is a template, or a member of one.
        self.is_templated: bool = bool(self.template_parameters or (parent and parent.is_templated))

    @property
    def body(self) -> str:
        """Its last braces and what follows them, without the semicolon."""
        return self._code[self.braces : self.end].removesuffix(";")

    @property
    def members(self) -> list[Declaration]:
        """Those of a class. If they cannot be told apart, they are one `UNKNOWN`."""
        if self._members is None:
            start, end = self.braces + 1, self._code.rindex("}", self.braces, self.end)
            try:
                found = statements(self._code, start, end)
                self._members = [Declaration(self._code, s, self.namespace, self) for s in found]
            except Unreadable:
                whole = Declaration(self._code, Statement(start, end, end), self.namespace, self)
                whole.kind, whole.names = UNKNOWN, ()
                self._members = [whole]
        return self._members

    def _read(self, head: str) -> None:
        head = self._read_template_clauses(head)
        first = _FIRST_WORD.match(head)[1]  # type: ignore[index]  # it matches any text
        if first in ("static_assert", "_Static_assert") or not (head.strip() or self.has_body):
            self.kind = ASSERTION
        elif first in ("using", "namespace"):
            self._read_using(head)
        elif first == "typedef":
            self._read_typedef(head)
        else:
            outline, rest = self._outline(head)
            named = _TYPE.match(outline)
            if named and rest[:1] in ("", ":"):
                self._read_type(named, rest, is_enum=first == "enum")
            elif rest.startswith("operator"):
                self._read_operator(outline, rest)
            else:
                self._read_function_or_variable(outline, rest)

    def _read_template_clauses(self, head: str) -> str:
        while clause := _TEMPLATE.match(head):
            if not head.startswith("<", clause.end()):
                self.is_instantiation = True
                return head[clause.end() :]
            end = after_group(head, clause.end())
            parameters = split_at_commas(head[clause.end() + 1 : end - 1])
            # An unnamed one gives the last word of its type, which is no name of torch's.
            names = (IDENTIFIER.findall(each.partition("=")[0])[-1:] for each in parameters)
            self.template_parameters = set(self.template_parameters or ()).union(*names)
            head = head[end:]
        return head

    def _outline(self, head: str) -> tuple[str, str]:
        """The head up to the end of its name, with `@` for each `<...>`, and the rest of it."""
        parts, position = [], 0
        groups: list[str] = []
        while landmark := _LANDMARK.search(head, position):
            parts.append(head[position : landmark.start()])
            position = landmark.start()
            if landmark[0] == "<":
                position = after_group(head, position)
                groups.append(head[landmark.end() : position - 1])
                parts.append("@")
            elif landmark[0].endswith("(") and landmark[0] != "(":
                position = after_group(head, landmark.end() - 1)
                # `explicit(false)` is not explicit, so that word must not be left.
                parts.append(" " if landmark[0].startswith(("explicit", "requires")) else "__type ")
            else:
                break
        else:
            parts.append(head[position:])
            position = len(head)
        self.arguments = tuple(groups)
        return "".join(parts), head[position:]

    def _take_qualifier(self, qualifier: str, own_arguments: str) -> None:
        """Note the owner, and forget the argument lists that belong to the return type."""
        if qualifier:
            self.owner = IDENTIFIER.findall(qualifier)[-1]
        count = (qualifier + own_arguments).count("@")
        self.arguments = self.arguments[len(self.arguments) - count :]

    def _read_using(self, head: str) -> None:
        if alias := _ALIAS.match(head):
            self.kind, self.names, self.rest = ALIAS, (alias[1],), head[alias.end() :]
        elif head.split()[1:2] == ["namespace"]:
            self.kind = DIRECTIVE
        elif "operator" in words(head):
            self.kind = OPERATOR
        elif (using := _USING.match(head)) and "enum" not in words(head):
            self.kind, self.names = USING, (using[1],)

    def _read_typedef(self, head: str) -> None:
        if self.has_body or len(split_at_commas(head)) > 1:
            raise Unreadable
        outline, rest = self._outline(head)
        self.arguments = ()
        if pointer := _POINTER_TO_FUNCTION.match(rest):
            self.kind, self.names = ALIAS, (pointer[1],)
        elif not rest.startswith("("):
            self.kind, self.names = ALIAS, (_last_name(outline).name,)
        self.rest = head

    def _read_type(self, named: re.Match[str], rest: str, is_enum: bool) -> None:
        qualifier, name, arguments = named.groups()
        if self.has_body and not self.body.rstrip().endswith("}"):
            raise Unreadable  # it declares an object too
        self._take_qualifier(qualifier, arguments)
        self.names, self.rest = (name,) if name else (), rest
        if is_enum:
            enumerators = split_at_commas(self.body.rstrip()[1:-1]) if self.has_body else []
            if not words(named[0]) & {"class", "struct"}:
                self.names += tuple(e for each in enumerators for e in IDENTIFIER.findall(each)[:1])
            self.kind = ENUM
        elif name:
            self.kind = CLASS if self.has_body else FORWARD

    def _read_operator(self, outline: str, rest: str) -> None:
        self._take_qualifier(_last_name(f"{outline} operator").qualifier, "")
        self.specifiers = words(outline)
        self._read_parameters(rest, _OPERATOR_SYMBOL.match(rest).end())  # type: ignore[union-attr]
        self.kind = OPERATOR

    def _read_parameters(self, rest: str, opening: int) -> None:
        if not rest.startswith("(", opening):
            raise Unreadable
        end = after_group(rest, opening)
        self.parameters, self.rest = rest[opening + 1 : end - 1], rest[end:]
        # `T (max)()`, `void (*f)(int)` and `int f(), g();` have a name where none is looked for.
        if _SECOND_DECLARATOR.match(self.rest):
            raise Unreadable
        if "," in self.rest and not self.has_body and len(split_at_commas(self.rest)) > 1:
            raise Unreadable

    def _read_function_or_variable(self, outline: str, rest: str) -> None:
        if "," in outline:
            raise Unreadable
        before, qualifier, tilde, name, arguments = _last_name(outline)
        self._take_qualifier(qualifier, arguments)
        self.names, self.specifiers = (name,), words(before)
        if not rest.startswith("("):
            self.rest = rest + self.body
            if len(split_at_commas(self.rest)) > 1 or self.specifiers & {"class", "struct", "enum"}:
                raise Unreadable
            self.kind = VARIABLE
            return
        self._read_parameters(rest, 0)
        if self.parameters.lstrip().startswith(("*", "&")):
            raise Unreadable  # `unsigned int (*pointer);`
        if self.specifiers - _NOT_A_TYPE - _QUALIFIERS_OF_A_TYPE:
            self.kind = FUNCTION
            if self._could_be_an_object(outline):
                raise Unreadable
        elif tilde or name == (self.owner or (self.parent and self.parent.name)):
            self.kind = CONSTRUCTOR
        elif self.rest.lstrip().startswith("->"):
            self.kind = FUNCTION
        else:
            raise Unreadable

    def _could_be_an_object(self, outline: str) -> bool:
        """`static Registry r(a);` looks like the declaration of a function."""
        is_settled = self.has_body or self.parent or self.template_parameters is not None
        if is_settled or self.is_instantiation or self.rest.strip():
            return False
        if "constexpr" in self.specifiers:
            return False  # whichever it is, only its name leads to it
        # A header cannot define any other object, or two sources could not both include it.
        is_constant = "const" in self.specifiers and not ("&" in outline or "*" in outline)
        is_local = is_constant or "" in self.namespace or self.specifiers & _NOT_A_TYPE
        return bool(is_local) and not _CERTAINLY_A_PARAMETER.match(self.parameters)
