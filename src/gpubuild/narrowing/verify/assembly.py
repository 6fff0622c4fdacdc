"""Splits the ELF assembly that gcc and clang write into functions and pieces of data.

`--verify` compiles a source to assembly twice, narrowed and as written. This module reads each
file, and `equivalence` compares the results. Only labels and a few directives are understood.
Instructions stay text, so this works for any processor.
"""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

# The pattern of a symbol, which is quoted or bare: `"a b"`, `_Z1fv` or `.LC3`. The text is decoded
# as Latin-1, so the bytes of an identifier in UTF-8 appear as the characters from 0x80 to 0xff.
NAME = r'(?:"[^"\n]*"|[A-Za-z_.\x80-\xff][\w.$\x80-\xff]*)'

# A label, an alias, a comment, or a directive that the reader acts on or drops. Each must begin its
# line. The text between two matches is content: instructions, and directives such as `.long`.
# `nop` is dropped because gcc writes one wherever a brace has a line or column of its own.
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
      | nop(?=\n)
    )
    """,
    re.VERBOSE,
)
_VISIBILITY = ("hidden", "protected", "internal")
_BINDINGS = ("globl", "global", "weak", "local")
_CODE, _EXCEPTION_TABLES = ".text", ".gcc_except_table"
# A section is *ordinary* if what it holds has an effect only when something refers to it.
# That is not so of `.init_array`, for example.
_ORDINARY_SECTION = re.compile(
    r"""
    \.(?: text | l?data | l?rodata | l?bss | tdata | tbss | gcc_except_table )
    (?= \. | $ )            # `.text.main` counts as `.text`, and `.textual` does not
    """,
    re.VERBOSE,
)


@dataclass(eq=False)
class Definition:
    """A function, a variable, a constant or a table, with the labels inside it."""

    name: str
    section: str
    pieces: list[str] = field(default_factory=list)
    is_empty: bool = True  # whether it holds nothing but labels so far
    # Whether it is in a COMDAT group, of which the linker keeps one copy. That is so of inline
    # functions and of templates.
    is_comdat: bool = False
    alias_of: str = ""

    @property
    def text(self) -> str:
        return "".join(self.pieces)


@dataclass
class Assembly:
    """What one assembly file defines."""

    # Every label, with the definition that it starts or lies in.
    definitions: dict[str, Definition] = field(default_factory=dict)
    # The labels that do not start a definition, such as the targets of jumps.
    inner_labels: set[str] = field(default_factory=set)
    # The rest of each section, which belongs to no function or variable. Examples are
    # `.init_array`, a fatbin and top-level `asm`.
    rest_of_section: dict[str, Definition] = field(default_factory=dict)
    # What directives say of each symbol, such as "weak", "hidden" or "function". A symbol that is
    # not defined here can have attributes too.
    attributes: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def is_local(self, name: str) -> bool:
        """Whether it is defined here and no other object can see it."""
        if name not in self.definitions:
            return False
        return self.attributes.get(name, set()).isdisjoint(("globl", "weak"))


def read_assembly(text: str) -> Assembly:
    text = f"\n{text}\n"  # `_STATEMENT` needs a line break on each side of a line.
    reader, position = _Reader(), 0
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
    """Give each alias the definition of its target, so that an alias compares equal to a copy.

    gcc makes one variant of a constructor either an alias of another or a copy of it, depending on
    when it was instantiated. It also adds aliases in the mangling of its older releases, so the
    target of an alias can be another alias.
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
    """Follows the assembler from section to section, and gathers the text into definitions."""

    def __init__(self) -> None:
        self.assembly = Assembly()
        self._section = self._previous_section = _CODE
        self._section_stack: list[str] = []
        self._comdat_sections: set[str] = set()
        # The definition that is being written in each section. A function stays open while gcc
        # writes its jump tables to another section.
        self._open: dict[str, Definition] = {}
        # Alignment directives wait here, since they belong to what follows them.
        self._alignment = ""

    @property
    def _ordinary_section(self) -> str | None:
        """The ordinary section that the current one is a part of, if any."""
        match = _ORDINARY_SECTION.match(self._section)
        return match[0] if match else None

    def _append(self, text: str) -> Definition:
        """Add text to the open definition, or else to the rest of the section, and return that."""
        definition = self._open.get(self._section)
        if not definition:
            name = self._ordinary_section or self._section
            definition = self.assembly.rest_of_section.setdefault(name, Definition(name, name))
        definition.pieces.append(self._alignment + text)
        self._alignment = ""
        return definition

    def add_content(self, text: str) -> None:
        if text := text.rstrip():
            definition = self._append(text)
            definition.is_empty = False

    def add_label(self, name: str) -> None:
        if (section := self._ordinary_section) and self._starts_definition(name, section):
            is_comdat = self._section in self._comdat_sections
            self._open[self._section] = Definition(name, section, is_comdat=is_comdat)
            self.assembly.definitions[name] = self._append("")
        else:
            self.assembly.definitions[name] = self._append(f"\n{name}:")
            self.assembly.inner_labels.add(name)

    def _starts_definition(self, label: str, section: str) -> bool:
        """Whether the label starts a new definition, and is not a place inside the open one."""
        current = self._open.get(self._section)
        if not current:
            return True
        is_private = label.lstrip('"').startswith(".L")
        if section == _CODE:
            return not is_private and "function" in self.assembly.attributes.get(label, ())
        if section == _EXCEPTION_TABLES:
            return False  # The labels in such a table mark its parts.
        # A private label straight after another label is a second name for the same data.
        return not (is_private and current.is_empty)

    def add_directive(self, directive: str, operands: str) -> None:
        name, _, rest = (part.strip() for part in operands.partition(","))
        attributes = self.assembly.attributes
        if directive in ("text", "data", "bss"):
            self._enter(f".{directive}")
        elif directive in ("section", "pushsection"):
            if directive == "pushsection":
                self._section_stack.append(self._section)
            self._enter(name.strip('"'))
            if ",comdat" in rest:
                self._comdat_sections.add(self._section)
        elif directive == "popsection":
            self._enter(
                self._section_stack.pop() if self._section_stack else self._previous_section
            )
        elif directive == "previous":
            self._enter(self._previous_section)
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
        """Switch sections. That ends an open piece of data, but not an open function."""
        if self._ordinary_section != _CODE:
            self._open.pop(self._section, None)
        self._previous_section, self._section = self._section, section
        self._alignment = ""

    def _end_function(self, name: str) -> None:
        if self._ordinary_section == _CODE and "function" in self.assembly.attributes.get(name, ()):
            self._open.pop(self._section, None)
