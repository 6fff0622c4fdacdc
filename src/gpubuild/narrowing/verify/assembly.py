"""Splits the ELF assembly that gcc and clang write into functions and pieces of data.

Only labels and a few directives are read. Instructions stay text, so any processor will do.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

# Text is decoded as Latin-1, so the bytes of a UTF-8 identifier are the upper half of that.
NAME = r'(?:"[^"\n]*"|[A-Za-z_.\x80-\xff][\w.$\x80-\xff]*)'

_STATEMENT = re.compile(
    rf"""
    \n[ \t]*(?:
        (?P<label>{NAME}):                          # .LC3:
      | (?P<alias>{NAME})\ =\ (?P<value>.*)         # _ZN1AC1Ev = _ZN1AC2Ev
      | \.(?P<directive>
            text|data|bss|(?:push|pop)?section|previous|align|p2align|balign
          | globl|global|weak|local|hidden|protected|internal|type|size
          | set|weakref|comm|file|ident|addrsig|addrsig_sym|cfi_endproc
        )(?=\s)[ \t]*(?P<operands>[^;\n]*)          # .type   main, @function
      | (?:\#|//).*                                 # #APP
    )
    """,
    re.VERBOSE,
)
_VISIBILITY = ("hidden", "protected", "internal")
_BINDINGS = ("globl", "global", "weak", "local")
_CODE, _EXCEPTION_TABLES = ".text", ".gcc_except_table"
# What these hold has an effect only if something refers to it. `.text.main` counts as `.text`.
_ORDINARY_SECTION = re.compile(
    r"\.(?:text|l?data|l?rodata|l?bss|tdata|tbss|gcc_except_table)(?=\.|$)"
)


@dataclass(eq=False)
class Definition:
    """A function, a variable, a constant or a table, with the labels inside it."""

    name: str
    section: str
    pieces: list[str] = field(default_factory=list)
    is_empty: bool = True
    # In a COMDAT group, of which the linker keeps one copy: an inline function or a template.
    is_shared: bool = False
    alias_of: str = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass
class Assembly:
    # Every label, with the definition that it starts or lies in.
    definitions: dict[str, Definition] = field(default_factory=dict)
    inner_labels: set[str] = field(default_factory=set)
    # By section, what no ordinary definition holds: `.init_array`, a fatbin, top-level `asm`.
    loose: dict[str, Definition] = field(default_factory=dict)
    # Such as "weak", "hidden" and "function". A symbol that is not defined can have them too.
    attributes: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def is_local(self, name: str) -> bool:
        """Whether it is defined here and no other object can see it."""
        if name not in self.definitions:
            return False
        return self.attributes.get(name, set()).isdisjoint(("globl", "weak"))


def read_assembly(text: str) -> Assembly:
    reader, position, text = _Reader(), 0, f"\n{text}\n"
    for statement in _STATEMENT.finditer(text):
        reader.add_content(text[position : statement.start()])
        position = statement.end()
        if statement["label"]:
            reader.add_label(statement["label"])
        elif statement["alias"]:
            reader.add_directive("set", f"{statement['alias']},{statement['value']}")
        elif statement["directive"]:
            reader.add_directive(statement["directive"], statement["operands"].strip())
    reader.add_content(text[position:])
    _resolve_aliases(reader.assembly)
    return reader.assembly


def _resolve_aliases(assembly: Assembly) -> None:
    """gcc makes one constructor an alias of another, or a copy, by when it was instantiated.

    It also adds aliases in the mangling of its older releases, so an alias can name an alias.
    """
    definitions = assembly.definitions
    for name, definition in definitions.items():
        seen = {name}
        while (target := definition.alias_of) in definitions and target not in seen:
            if target in assembly.inner_labels:
                break
            seen.add(target)
            definition = definitions[target]
        definitions[name] = definition


class _Reader:
    def __init__(self) -> None:
        self.assembly = Assembly()
        self._section = self._previous = _CODE
        self._pushed: list[str] = []
        self._grouped: set[str] = set()
        # A function stays open while gcc writes its jump tables to another section.
        self._open: dict[str, Definition] = {}
        # An alignment belongs to what follows it.
        self._alignment = ""

    @property
    def _kind(self) -> str | None:
        """The ordinary section that the current one is a part of, if any."""
        match = _ORDINARY_SECTION.match(self._section)
        return match[0] if match else None

    def _append(self, text: str) -> Definition:
        definition = self._open.get(self._section)
        if not definition:
            name = self._kind or self._section
            definition = self.assembly.loose.setdefault(name, Definition(name, name))
        definition.pieces.append(self._alignment + text)
        self._alignment = ""
        return definition

    def add_content(self, text: str) -> None:
        if text := text.rstrip():
            self._append(text).is_empty = False

    def add_label(self, name: str) -> None:
        if (kind := self._kind) and self._starts_definition(name, kind):
            is_shared = self._section in self._grouped
            self._open[self._section] = Definition(name, kind, is_shared=is_shared)
            self.assembly.definitions[name] = self._append("")
        else:
            self.assembly.definitions[name] = self._append(f"\n{name}:")
            self.assembly.inner_labels.add(name)

    def _starts_definition(self, label: str, kind: str) -> bool:
        current = self._open.get(self._section)
        if not current:
            return True
        is_private = label.lstrip('"').startswith(".L")
        if kind == _CODE:
            return not is_private and "function" in self.assembly.attributes.get(label, ())
        return kind != _EXCEPTION_TABLES and not (is_private and current.is_empty)

    def add_directive(self, directive: str, operands: str) -> None:
        name, _, rest = (part.strip() for part in operands.partition(","))
        attributes = self.assembly.attributes
        if directive in ("text", "data", "bss"):
            self._enter(f".{directive}")
        elif directive in ("section", "pushsection"):
            if directive == "pushsection":
                self._pushed.append(self._section)
            self._enter(name.strip('"'))
            if ",comdat" in rest:
                self._grouped.add(self._section)
        elif directive == "popsection":
            self._enter(self._pushed.pop() if self._pushed else self._previous)
        elif directive == "previous":
            self._enter(self._previous)
        elif directive.endswith("align"):
            self._alignment += f"\n\t.{directive} {operands}"
        elif directive in (*_BINDINGS, *_VISIBILITY):
            attributes[name].add("globl" if directive == "global" else directive)
        elif directive == "type":
            attributes[name].add(rest.lstrip("@%"))
        elif directive == "size":
            self._end_function(name)
        elif directive in ("set", "weakref"):
            self._define(Definition(name, directive, [f"\n\t.{directive} {rest}"], alias_of=rest))
        elif directive == "comm":
            self._define(Definition(name, ".bss", [f"\n\t.comm {rest}"]))
            if "local" not in attributes[name]:
                attributes[name].add("globl")

    def _define(self, definition: Definition) -> None:
        self.assembly.definitions[definition.name] = definition

    def _enter(self, section: str) -> None:
        if self._kind != _CODE:
            self._open.pop(self._section, None)
        self._previous, self._section, self._alignment = self._section, section, ""

    def _end_function(self, name: str) -> None:
        if self._kind == _CODE and "function" in self.assembly.attributes.get(name, ()):
            self._open.pop(self._section, None)
