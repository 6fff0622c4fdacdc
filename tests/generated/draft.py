"""What the parts of the generator share while they write one probe."""

from dataclasses import dataclass, field
from random import Random
from string import Template


@dataclass(frozen=True)
class Opening:
    """How a program gets torch: an umbrella header, and perhaps a using-directive after it."""

    umbrella: str
    directive: str = ""

    @property
    def has_torch_namespace(self):
        return self.umbrella != "ATen/ATen.h"

    @property
    def has_pybind11(self):
        return self.umbrella == "torch/extension.h"

    @property
    def text(self):
        directive = f"using namespace {self.directive};\n" if self.directive else ""
        return f"#include <{self.umbrella}>\n{directive}"


@dataclass
class Draft:
    """A probe is one expression whose meaning is at stake, with the declarations that it needs.

    Many programs share one reference source, so none may change another's meaning. Whatever a
    probe declares in the global namespace or in torch's has a name from `fresh`, or is an overload
    that loses to torch's own function in every call that the generator writes.
    """

    random: Random
    opening: Opening
    tag: str
    early: list[str] = field(default_factory=list)  # declarations that do not need torch
    late: list[str] = field(default_factory=list)
    scope: list[str] = field(default_factory=list)  # the namespaces around the expression
    setup: list[str] = field(default_factory=list)  # the statements before it
    decoys: list[str] = field(default_factory=list)  # statements for the caller, in the source
    kinds: list[str] = field(default_factory=list)
    names: int = 0

    def fresh(self, stem):
        self.names += 1
        return f"{stem}_{self.tag}{self.names}"

    def pick(self, choices):
        return self.random.choice(list(choices))

    def chance(self, probability):
        return self.random.random() < probability

    def pick_kind(self, topic, choices):
        """Like `pick`, and labels the probe with the choice, for the summary."""
        choice = self.pick(choices)
        self.kinds.append(f"{topic}: {choice}")
        return choice


def fill(template, **values):
    """C++ is full of braces, so its templates use `$name`."""
    return Template(template).substitute(values)


def inside(namespaces, text):
    for name in reversed(namespaces):
        text = f"namespace {name} {{\n{text}\n}}"
    return text
