"""Lists the declarations that torch's headers make at namespace scope, and finds them by name.

The index is made from the text of all of torch's headers in one source, joined and masked. The
members of a class are not in it, and are found through `Declaration.members`.
"""

from __future__ import annotations

import re
from collections import defaultdict

from gpubuild.backends.host.lexing import IDENTIFIER, without_attributes, words
from gpubuild.narrowing.tool.declarations import (
    ALIAS,
    CLASS,
    ENUM,
    FORWARD,
    UNKNOWN,
    UNNAMED_NAMESPACE,
    VARIABLE,
    Declaration,
)
from gpubuild.narrowing.tool.statements import Statement, statements

# This stands in the code wherever text that is not torch's lay between two of torch's pieces.
# It is a form feed, so that the parser takes it for white space.
FOREIGN_PLACEHOLDER = "\f"
_TYPE_KINDS = (CLASS, ENUM, FORWARD)
# A name with a qualifier and nothing else, such as `::at::Tensor`.
_QUALIFIED_NAME = re.compile(r"\s*(?:::)?(?:\w+::)+(?P<name>\w+)\s*")


class DeclarationIndex:
    def __init__(self, code: str) -> None:
        """`code` must be masked. If its brackets do not match, this raises `ParseError`."""
        self.code = code
        self.statements = statements(code, 0, len(code))
        self.declarations: list[Declaration] = []
        # The simple name of each namespace: `at::native` gives `at` and `native`.
        self.namespaces: set[str] = set()
        # The start of each statement that opens a namespace for the first time.
        self.first_blocks: set[int] = set()
        self._seen_blocks: set[tuple[str, ...]] = set()
        self._add(self.statements, (), ())
        self.class_names = {each.name for each in self.declarations if each.kind in (CLASS, ENUM)}
        # Only now is it known that the qualifier in `struct ivalue::Future {` is a namespace.
        only_namespaces = self.namespaces - self.class_names - {UNNAMED_NAMESPACE}
        for each in self.declarations:
            if each.owner in only_namespaces:
                each.namespace, each.owner = (*each.namespace, each.owner), ""
        self.by_name: dict[str, list[Declaration]] = defaultdict(list)
        for declaration in self.declarations:
            for name in declaration.names:
                self.by_name[name].append(declaration)
        self._classes = {
            name: [each for each in found if each.kind in _TYPE_KINDS]
            for name, found in self.by_name.items()
            if not any(_is_alias_or_constant(name, each) for each in found)
        }

    def _add(
        self, block: list[Statement], namespace: tuple[str, ...], outer_heads: tuple[str, ...]
    ) -> None:
        """Index one block. `outer_heads` are the heads of that block and of those around it."""
        for statement in block:
            if statement.block is None:
                declaration = Declaration(self.code, statement, namespace)
                if FOREIGN_PLACEHOLDER in self.code[statement.start : statement.end].lstrip():
                    declaration.kind = UNKNOWN  # It includes another file in its middle.
                self.declarations.append(declaration)
                continue
            head = without_attributes(self.code[statement.start : statement.body_start])
            head_words = IDENTIFIER.findall(head)
            heads = (*outer_heads, " ".join(head_words))
            if heads not in self._seen_blocks:
                self._seen_blocks.add(heads)
                self.first_blocks.add(statement.start)
            names = _namespaces_to_spell(*head_words)
            self.namespaces.update(names)
            self._add(statement.block, (*namespace, *names), heads)

    def classes(self, name: str) -> list[Declaration]:
        """Return the classes and enums of this name, or none if it can mean something else."""
        return self._classes.get(name, [])


def _namespaces_to_spell(keyword: str, *names: str) -> tuple[str, ...]:
    """Given the words of a block's head, return the namespaces that code needs to look inside.

    Code can name what is in an `inline namespace` or an `extern "C"` without naming the block.
    """
    if keyword != "namespace":
        return ()
    if "inline" in names:  # as in `namespace a::inline v2`
        return names[: names.index("inline")]
    return names or (UNNAMED_NAMESPACE,)


def _is_alias_or_constant(name: str, declaration: Declaration) -> bool:
    """Whether the name stands for a type or a value that code can also get without that name."""
    if declaration.kind == ALIAS:
        # `using Tensor = at::Tensor;` only brings a class into another namespace.
        target = _QUALIFIED_NAME.fullmatch(declaration.rest)
        return not target or target["name"] != name
    is_enumerator = declaration.kind == ENUM and name in words(declaration.body)
    return is_enumerator or declaration.kind == VARIABLE
