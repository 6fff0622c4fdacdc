"""Reads one statement, to find what kind of thing it declares and under which names.

This is no full parser of C++. It knows the forms that torch's headers use, and reads only the head
of a statement, which is the text before its braces. Any other form gets the kind `UNKNOWN`, and
such a declaration is never left out on its own. So giving up is safe, and a wrong name is not.

A head is read in two parts. The *prefix* runs to the end of the declared name, and has `@` in
place of each list of template arguments. The *rest* is what follows:

    head      static pair<A, B> C<T>::f(int x) const
    prefix    static pair@ C@::f
    rest      (int x) const
"""

from __future__ import annotations

import re
from collections.abc import Set
from typing import NamedTuple

from gpubuild.backends.host.lexing import (
    IDENTIFIER,
    ParseError,
    after_group,
    split_at_commas,
    without_attributes,
    words,
)
from gpubuild.narrowing.tool.statements import Statement, statements

# The kinds of declaration.
CLASS = "class"  # the definition of a class, a struct or a union
FORWARD = "forward declaration"  # `class C;` or `friend class C;`
ENUM = "enum"
ALIAS = "alias"  # a `typedef`, `using A = B;` or `namespace a = b;`
USING_DECLARATION = "using-declaration"  # `using a::B;`
USING_DIRECTIVE = "using-directive"  # `using namespace a;`
VARIABLE = "variable"  # also a data member or a concept
FUNCTION = "function"  # also a deduction guide, under the name of its class
CONSTRUCTOR = "constructor"  # also a destructor
OPERATOR = "operator"
ASSERTION = "assertion"  # a `static_assert`, or an empty statement
UNKNOWN = "unknown"

# What stands for an unnamed namespace in `Declaration.namespace`.
UNNAMED_NAMESPACE = ""

_TEMPLATE_KEYWORD = re.compile(r"\s*(?:extern\s+)?template\b\s*")
# The word that tells the form of a statement, such as `class` in `friend class C`.
_FIRST_WORD = re.compile(r"\s*(?:(?:friend|__extension__)\s+)?(\w*)")
# What ends the prefix of a head, or opens a group that has to be skipped on the way there.
# The keywords have eight letters each, so `(?<!\w.{8})` after one says that a word starts with it.
# That is quicker than `\b` before it, which would be tried at every position.
_PREFIX_END_OR_GROUP = re.compile(
    r"""
      [<(=\[{]                                          # f<, f(, v =, v[ or v{
    | :(?<!::)(?!:)                                     # struct S : Base
    | operator\b (?<!\w.{8})                            # bool operator==
    | (?:decltype|explicit|requires)(?<!\w.{8}) \s*\(   # decltype(x) f()
    | __typeof__ \s*\(
    """,
    re.VERBOSE,
)
# The name that ends a prefix, such as `a::B@::~c@` in `static int a::B@::~c@`. It is matched
# against the reversed text, since a search from the start would try every word on the way.
_REVERSED_NAME = re.compile(
    r"""
    \s* (@?)                            # its template arguments
    \s* (\w+)                           # the name: c
    (?: \s* (~) )?                      # the tilde of a destructor
    ( (?: \s*::\s* @? \s*\w+ )* )       # the qualifier: a::B@::
    """,
    re.VERBOSE,
)
# The whole prefix of a class or an enum, such as `struct a::B@ final`.
_TYPE_PREFIX = re.compile(
    r"""
    \s* (?:friend\s+)?
    (?: class | struct | union | enum(?:\s+class|\s+struct)? )\b \s* (?:::)?
    (?P<qualifier> (?:\w+\s*@?\s*::\s*)* )      # a::
    (?P<name> \w* ) \s*                         # B, or nothing for an unnamed type
    (?P<arguments> @? ) \s*
    (?:final\s*)? $
    """,
    re.VERBOSE,
)
# `using ::c10::Half`. It does not match a list of names, as in `using a::b, c::d`.
_USING_ONE_NAME = re.compile(
    r"""
    \s* using\s+ (?:typename\s+)?
    [^,=]* ::\s*                    # ::c10::
    (?P<name>\w+) \s*$              # Half
    """,
    re.VERBOSE,
)
# `using A =` or `namespace a =`.
_ALIAS_NAME = re.compile(r"\s*(?:using|namespace)\s+(?P<name>\w+)\s*=")
# The `(*F)` of `typedef int (*F)(int)`, with only one `*` or `&`.
_POINTER_DECLARATOR = re.compile(
    r"""
    \( \s*
    (?: [\w:]+ \s*::\s* )?          # the class of a pointer to a member: (C::*F)
    [*&] \s* (?P<name>\w+) \s*
    \)
    """,
    re.VERBOSE,
)
# The name of an operator, up to its parameters.
_OPERATOR_NAME = re.compile(
    r"""
    operator \s*
    (?: \(\s*\)                     # operator()
      | [^(]*                       # operator== or operator bool
    ) \s*
    """,
    re.VERBOSE,
)
# A `(`, or a `[` that does not open an attribute.
_CALL_OR_SUBSCRIPT = re.compile(r"\s*(?:\(|\[(?!\[))")
# The start of text in parentheses that can only be parameters, and not a constructor's arguments.
_CERTAINLY_PARAMETERS = re.compile(
    r"""
    \s*(?:
        $                                       # f()
      | void \s*$                               # f(void)
      | [\w:]+ (?:<.*>)? [&*]* \s+ [&*]* \w     # f(T x) or f(a::B<T>& x)
    )
    """,
    re.VERBOSE | re.DOTALL,
)
# Neither kind of word names a type, so a function that has only these has no return type.
_DECLARATION_SPECIFIERS = {
    *("static", "inline", "constexpr", "consteval", "explicit", "virtual", "friend")
}
_TYPE_MODIFIERS = {"const", "volatile", "mutable", "typename", "struct", "class"}


class _QualifiedName(NamedTuple):
    """The parts of a prefix. The examples are from `static int a::B@::~c@`."""

    before: str  # `static int `
    qualifier: str  # `a::B@::`
    tilde: str  # `~`, or empty
    name: str  # `c`
    arguments: str  # `@`, or empty


def _last_name(prefix: str) -> _QualifiedName:
    found = _REVERSED_NAME.match(prefix[::-1])
    if found is None:
        raise ParseError
    arguments, name, tilde, qualifier = (each[::-1] for each in found.groups(""))
    name_start = len(prefix) - found.end()
    return _QualifiedName(prefix[:name_start], qualifier, tilde, name, arguments)


class Declaration:
    """A statement of a namespace or of a class, and what could be read from it."""

    kind = UNKNOWN
    # The names that it declares in its own scope. Only an unscoped enum has more than one.
    names: tuple[str, ...] = ()
    # The last part of its qualifier, such as the `B` of `void a::B::f() {}`.
    owner = ""
    # The words before its name, including those of its type.
    specifiers: Set[str] = frozenset()
    # This is None if it is not a template, and empty for `template <>`.
    template_parameters: Set[str] | None = None
    # Whether it is an explicit instantiation: `template class X<int>;`, with or without `extern`.
    is_instantiation = False
    # The text of each `<...>` in its qualified name. A specialisation has at least one.
    template_arguments: tuple[str, ...] = ()
    # The text between the parentheses of a function.
    parameters = ""
    # What follows the parameters of a function, or the name of anything else.
    rest = ""

    def __init__(
        self,
        code: str,
        statement: Statement,
        namespace: tuple[str, ...] = (),
        parent: Declaration | None = None,
    ) -> None:
        """`parent` is the class in whose braces the statement stands."""
        self._code = code
        self.start, self.body_start, self.end, _ = statement
        self.namespace = namespace
        self.parent = parent
        self.head = code[self.start : self.body_start]
        self.has_body = code[self.body_start] == "{"
        self._members: list[Declaration] | None = None
        try:
            self._read(without_attributes(self.head))
        except ParseError:
            self.kind, self.names = UNKNOWN, ()
        self.name = self.names[0] if self.names else ""
        self.is_function = self.kind in (FUNCTION, CONSTRUCTOR, OPERATOR)
        # Whether it is a template, or a member of one.
        self.is_templated: bool = bool(self.template_parameters or (parent and parent.is_templated))

    @property
    def body(self) -> str:
        """Its last pair of braces and whatever follows them, without the semicolon."""
        return self._code[self.body_start : self.end].removesuffix(";")

    @property
    def members(self) -> list[Declaration]:
        """The members of a class, which are read on first use since most classes are left out.

        If the body cannot be split into statements, all of it is one `UNKNOWN` member.
        """
        if self._members is None:
            start, end = self.body_start + 1, self._code.rindex("}", self.body_start, self.end)
            try:
                self._members = [
                    Declaration(self._code, statement, self.namespace, self)
                    for statement in statements(self._code, start, end)
                ]
            except ParseError:
                whole = Declaration(self._code, Statement(start, end, end), self.namespace, self)
                whole.kind, whole.names = UNKNOWN, ()
                self._members = [whole]
        return self._members

    def _read(self, head: str) -> None:
        head = self._read_template_clauses(head)
        first_word = _FIRST_WORD.match(head)[1]  # type: ignore[index]  # it matches any text
        is_empty = not (head.strip() or self.has_body)
        if is_empty or first_word in ("static_assert", "_Static_assert"):
            self.kind = ASSERTION
        elif first_word in ("using", "namespace"):
            self._read_using(head)
        elif first_word == "typedef":
            self._read_typedef(head)
        else:
            prefix, rest = self._split_after_name(head)
            type_prefix = _TYPE_PREFIX.match(prefix)
            if type_prefix and (not rest or rest.startswith(":")):
                self._read_type(type_prefix, rest, is_enum=first_word == "enum")
            elif rest.startswith("operator"):
                self._read_operator(prefix, rest)
            else:
                self._read_function_or_variable(prefix, rest)

    def _read_template_clauses(self, head: str) -> str:
        """Record the parameters of each leading `template <...>`, and return what follows."""
        while keyword := _TEMPLATE_KEYWORD.match(head):
            opening = keyword.end()
            if not head.startswith("<", opening):
                self.is_instantiation = True
                return head[opening:]
            end = after_group(head, opening)
            names = set(self.template_parameters or ())
            for parameter in split_at_commas(head[opening + 1 : end - 1]):
                without_default = parameter.partition("=")[0]
                # If the parameter has no name, this takes the last word of its type instead.
                if identifiers := IDENTIFIER.findall(without_default):
                    names.add(identifiers[-1])
            self.template_parameters = names
            head = head[end:]
        return head

    def _split_after_name(self, head: str) -> tuple[str, str]:
        """Return the prefix and the rest, and record the text that each `@` stands for."""
        parts, position = [], 0
        argument_lists: list[str] = []
        while found := _PREFIX_END_OR_GROUP.search(head, position):
            parts.append(head[position : found.start()])
            token, position = found[0], found.start()
            if token == "<":
                position = after_group(head, position)
                argument_lists.append(head[found.end() : position - 1])
                parts.append("@")
            elif token.endswith("(") and token != "(":
                position = after_group(head, found.end() - 1)
                # `decltype(x)` is a type, so a word takes its place. The word `explicit` must not
                # stay, since `explicit(false)` is not explicit.
                parts.append(" " if token.startswith(("explicit", "requires")) else "__type ")
            else:
                break
        else:
            parts.append(head[position:])
            position = len(head)
        self.template_arguments = tuple(argument_lists)
        return "".join(parts), head[position:]

    def _read_qualifier(self, qualifier: str, own_arguments: str) -> None:
        """Record the owner, and forget the template arguments that belong to the return type."""
        if qualifier:
            self.owner = IDENTIFIER.findall(qualifier)[-1]
        lists_in_name = (qualifier + own_arguments).count("@")
        lists_in_return_type = len(self.template_arguments) - lists_in_name
        self.template_arguments = self.template_arguments[lists_in_return_type:]

    def _read_using(self, head: str) -> None:
        if alias := _ALIAS_NAME.match(head):
            self.kind, self.names = ALIAS, (alias["name"],)
            self.rest = head[alias.end() :]
            return
        _, *after_keyword = head.split()
        if after_keyword and after_keyword[0] == "namespace":
            self.kind = USING_DIRECTIVE
        elif "operator" in words(head):
            self.kind = OPERATOR
        elif (using := _USING_ONE_NAME.match(head)) and "enum" not in words(head):
            self.kind, self.names = USING_DECLARATION, (using["name"],)

    def _read_typedef(self, head: str) -> None:
        if self.has_body or len(split_at_commas(head)) > 1:
            raise ParseError  # It can declare several names.
        prefix, rest = self._split_after_name(head)
        self.template_arguments = ()
        if pointer := _POINTER_DECLARATOR.match(rest):
            self.kind, self.names = ALIAS, (pointer["name"],)
        elif not rest.startswith("("):
            self.kind, self.names = ALIAS, (_last_name(prefix).name,)
        self.rest = head

    def _read_type(self, prefix: re.Match[str], rest: str, is_enum: bool) -> None:
        if self.has_body and not self.body.rstrip().endswith("}"):
            raise ParseError  # It declares an object too, as `struct S {} s;` does.
        self._read_qualifier(prefix["qualifier"], prefix["arguments"])
        name = prefix["name"]
        self.names = (name,) if name else ()
        self.rest = rest
        if is_enum:
            inside_braces = self.body.rstrip().removeprefix("{").removesuffix("}")
            enumerators = split_at_commas(inside_braces) if self.has_body else []
            is_unscoped = words(prefix[0]).isdisjoint(("class", "struct"))
            if is_unscoped:
                first_words = map(IDENTIFIER.search, enumerators)
                self.names += tuple(word[0] for word in first_words if word)
            self.kind = ENUM
        elif name:
            self.kind = CLASS if self.has_body else FORWARD

    def _read_operator(self, prefix: str, rest: str) -> None:
        self._read_qualifier(_last_name(f"{prefix} operator").qualifier, "")
        self.specifiers = words(prefix)
        name_end = _OPERATOR_NAME.match(rest).end()  # type: ignore[union-attr]  # see `_read`
        self._read_parameters(rest, name_end)
        self.kind = OPERATOR

    def _read_parameters(self, rest: str, opening: int) -> None:
        if not rest.startswith("(", opening):
            raise ParseError
        end = after_group(rest, opening)
        self.parameters, self.rest = rest[opening + 1 : end - 1], rest[end:]
        if _CALL_OR_SUBSCRIPT.match(self.rest):
            raise ParseError  # The parentheses held the name, as in `T (max)()` or `void (*f)()`.
        if "," in self.rest and not self.has_body and len(split_at_commas(self.rest)) > 1:
            raise ParseError  # It declares several names, as `int f(), g();` does.

    def _read_function_or_variable(self, prefix: str, rest: str) -> None:
        if "," in prefix:
            raise ParseError  # It declares several names, as `int a, b;` does.
        before, qualifier, tilde, name, arguments = _last_name(prefix)
        self._read_qualifier(qualifier, arguments)
        self.names, self.specifiers = (name,), words(before)
        if not rest.startswith("("):
            self.rest = rest + self.body
            if len(split_at_commas(self.rest)) > 1 or self.specifiers & {"class", "struct", "enum"}:
                raise ParseError  # It may declare a second variable, or a type.
            self.kind = VARIABLE
            return
        self._read_parameters(rest, 0)
        if self.parameters.lstrip().startswith(("*", "&")):
            raise ParseError  # The parentheses held the name, as in `unsigned int (*pointer);`.
        has_return_type = bool(self.specifiers - _DECLARATION_SPECIFIERS - _TYPE_MODIFIERS)
        if has_return_type:
            self.kind = FUNCTION
            if self._could_be_an_object(prefix):
                raise ParseError
        elif tilde or name == (self.owner or (self.parent and self.parent.name)):
            self.kind = CONSTRUCTOR
        elif self.rest.lstrip().startswith("->"):
            self.kind = FUNCTION  # It is a deduction guide, such as `Box(T) -> Box<T>;`.
        else:
            raise ParseError

    def _could_be_an_object(self, prefix: str) -> bool:
        """Whether what looks like a function could be an object, like `static Registry r(a);`.

        The difference matters because an object's constructor runs even if nothing names it.
        """
        is_template = self.template_parameters is not None or self.is_instantiation
        if self.has_body or self.parent or is_template or self.rest.strip():
            return False
        if "constexpr" in self.specifiers:
            return False  # Even if it is an object, no code runs to initialise it.
        # An object in a header must be inline or have internal linkage. If it were neither, two
        # sources that include the header could not be linked together.
        is_constant = "const" in self.specifiers and not ("&" in prefix or "*" in prefix)
        could_be_in_a_header = (
            is_constant
            or UNNAMED_NAMESPACE in self.namespace
            or not self.specifiers.isdisjoint(_DECLARATION_SPECIFIERS)
        )
        return could_be_in_a_header and not _CERTAINLY_PARAMETERS.match(self.parameters)
