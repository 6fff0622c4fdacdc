"""The declarations in the namespaces of torch's headers."""

from __future__ import annotations

import re
from collections import defaultdict

from gpubuild.narrowing.tool.declarations import (
    ALIAS,
    CLASS,
    ENUM,
    FORWARD,
    UNKNOWN,
    VARIABLE,
    Declaration,
)
from gpubuild.narrowing.tool.lexing import IDENTIFIER, without_attributes, words
from gpubuild.narrowing.tool.statements import Statement, statements

# In the code, this stands where a header that is not torch's was included. It counts as a blank.
FOREIGN_TEXT = "\f"
_TYPES = (CLASS, ENUM, FORWARD)


class Index:
    def __init__(self, code: str) -> None:
        """`code` is masked. If its brackets do not match, this raises `Unreadable`."""
        self.code = code
        self.statements = statements(code, 0, len(code))
        self.declarations: list[Declaration] = []
        self.namespaces: set[str] = set()
        self.first_blocks: set[int] = set()  # where each namespace is first opened
        self._opened: set[tuple[str, ...]] = set()
        self._add(self.statements, (), ())
        self.class_names = {each.name for each in self.declarations if each.kind in (CLASS, ENUM)}
        only_namespaces = self.namespaces - self.class_names - {""}
        for each in self.declarations:
            if each.owner in only_namespaces:  # as in `struct ivalue::Future {`
                each.namespace, each.owner = (*each.namespace, each.owner), ""
        self.by_name: dict[str, list[Declaration]] = defaultdict(list)
        for declaration in self.declarations:
            for name in declaration.names:
                self.by_name[name].append(declaration)
        self._classes = {
            name: [each for each in found if each.kind in _TYPES]
            for name, found in self.by_name.items()
            if not any(_could_stand_for_anything(name, each) for each in found)
        }

    def _add(
        self, found: list[Statement], namespace: tuple[str, ...], heads: tuple[str, ...]
    ) -> None:
        for statement in found:
            if statement.block is None:
                declaration = Declaration(self.code, statement, namespace)
                if FOREIGN_TEXT in self.code[statement.start : statement.end].lstrip():
                    declaration.kind = UNKNOWN
                self.declarations.append(declaration)
                continue
            head = without_attributes(self.code[statement.start : statement.braces])
            keyword, *names = IDENTIFIER.findall(head)
            path = (*heads, " ".join([keyword, *names]))
            if path not in self._opened:
                self._opened.add(path)
                self.first_blocks.add(statement.start)
            # Code can name what is in an inline namespace, or in `extern "C"`, without naming it.
            if keyword != "namespace":
                names = []
            elif "inline" in names:
                names = names[: names.index("inline")]
            elif not names:
                names = [""]
            self.namespaces.update(names)
            self._add(statement.block, (*namespace, *names), path)

    def classes(self, name: str) -> list[Declaration]:
        """The classes and enums of this name, or none if the name can mean something else."""
        return self._classes.get(name, [])


def _could_stand_for_anything(name: str, declaration: Declaration) -> bool:
    """An alias or a constant can be gone while the type or the value that it stood for is not."""
    if declaration.kind == ALIAS:
        # `using Tensor = at::Tensor;` only brings a class into another namespace.
        target = re.fullmatch(r"\s*(?:::)?(?:\w+::)+(\w+)\s*", declaration.rest)
        return not target or target[1] != name
    is_enumerator = declaration.kind == ENUM and name in words(declaration.body)
    return is_enumerator or declaration.kind == VARIABLE
