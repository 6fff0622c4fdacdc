"""Makes a program from a seed: one to three probes, laid out in a source and its headers."""

from dataclasses import dataclass, field
from random import Random

from generated import families, vocabulary
from generated.draft import Draft, Opening, fill, inside
from generated.literals import literal, pragma

OPENINGS = {
    Opening("torch/extension.h"): 5,
    Opening("torch/extension.h", "torch"): 1,
    Opening("torch/types.h"): 7,
    Opening("torch/types.h", "torch"): 2,
    Opening("torch/all.h"): 1,
    Opening("torch/script.h"): 1,
    Opening("ATen/ATen.h"): 2,
    Opening("ATen/ATen.h", "at"): 1,
}
_EARLY_INCLUDES = "".join(
    f"#include <{name}>\n" for name in ("ostream", "string", "type_traits", "typeinfo", "utility")
)
_FOLDERS = ("include", "c++", "include/c++/12", "vendor/torch/include/ATen", "usr/include/c++/v1")

# Statements that return the $expression, with something different to its left each time.
_STATEMENTS = {
    "return": "return $expression;",
    "variable": "auto result = $expression;\n  return result;",
    "braces": "auto result{$expression};\n  return result;",
    "comma": "return void(), $expression;",
    "else": "if (sizeof(int) == 1) throw 0;\n  else return $expression;",
    "case": "switch (0) { default: return $expression; }",
    "conditional": "return sizeof(int) == 1 ? throw 0 : $expression;",
    "lambda": "return [&] { return $expression; }();",
}
# This takes a value from its left, so that a statement can begin with the expression.
_KEEPER = """\
struct $name {
  std::string text;
  template <class T> friend void operator->*(const T& value, $name& self) { self.text = $shown; }
};"""
# A definition around the $body, and the way to name it in a call.
_FUNCTIONS = {
    "inline": ("inline auto $name($parameter) {\n  $body\n}", "$name"),
    "static": ("static auto $name($parameter) {\n  $body\n}", "$name"),
    "template": ("template <class = void> auto $name($parameter) {\n  $body\n}", "$name"),
    "member": ("struct $name { auto get($parameter) const {\n  $body\n} };", "$name().get"),
    "operator": ("struct $name { auto operator()($parameter) {\n  $body\n} };", "$name()"),
    "lambda": ("static const auto $name = []($parameter) {\n  $body\n};", "$name"),
    "C++ linkage": ('extern "C++" { inline auto $name($parameter) {\n  $body\n} }', "$name"),
}
# Only the first line of an error is shown, since a backtrace follows it.
_ENTRY = """\
extern "C" const char* $entry() {
  static std::string text;
  for (auto probe : {$probes}) {
    try { text += probe(); }
    catch (const std::exception& error) {
      const std::string what = error.what();
      text += "threw " + what.substr(0, what.find('\\n'));
    }
    text += '\\36';
  }
  return text.c_str();
}
"""
PROBE_END = "\36"


@dataclass
class Program:
    """The source is `before`, `opening_text` and `after`. Paths are below the program's folder."""

    seed: int
    opening: Opening
    before: str = ""
    opening_text: str = ""
    after: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    search_path: list[tuple[str, str]] = field(default_factory=list)  # a flag and a folder
    kinds: list[list[str]] = field(default_factory=list)  # for each probe, its family first

    @property
    def name(self):
        return f"p{self.seed}"

    @property
    def source(self):
        return f"{self.name}.cpp"

    @property
    def entry(self):
        return f"run_{self.name}"

    @property
    def files(self):
        return {**self.headers, self.source: self.before + self.opening_text + self.after}

    def flags(self, folder):
        return [word for flag, path in self.search_path for word in (flag, str(folder / path))]

    def write(self, folder):
        for name, text in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)

    def listing(self):
        flags = " ".join(word for pair in self.search_path for word in pair)
        files = "".join(f"// ---- {name}\n{text}" for name, text in self.files.items())
        return f"// seed {self.seed}; flags: -O0 {flags}\n{files}"


def _weighted(random, weights):
    return random.choices(list(weights), list(weights.values()))[0]


def _statement(draft, expression, shown):
    """Statements that evaluate the expression and return, and how to show what they return."""
    if draft.chance(0.8):
        template = _STATEMENTS[draft.pick_kind("statement", ["return", "return", *_STATEMENTS])]
        before = pragma(draft) if draft.chance(0.15) else ""
        return before + fill(template, expression=expression), shown
    draft.kinds.append("statement: expression first")
    keeper = draft.fresh("Keeper")
    draft.late.append(fill(_KEEPER, name=keeper, shown=shown))
    draft.setup.append(f"{keeper} keeper;")
    before = pragma(draft) if draft.chance(0.6) else ""
    return f"{before}{expression} ->* keeper;\n  return keeper.text;", families.AS_TEXT


def _write_probe(draft):
    """Adds the declarations of a probe, and gives the name and the text of its caller.

    The caller is plain code in the source. It makes the tensor and shows the result, so that a
    narrower which misreads the probe still keeps enough for the program to compile.
    """
    weights = dict(families.WEIGHTS)
    if not draft.opening.has_pybind11:
        del weights[families.caster]
    family = _weighted(draft.random, weights)
    draft.kinds.append(family.__name__)
    expression, shown = family(draft)
    statement, shown = _statement(draft, expression, shown)
    body = [*draft.setup, statement]
    if draft.chance(0.45):
        number = draft.fresh("number")
        if draft.chance(0.5):
            draft.late.append(f"static const long {number} = {literal(draft)};")
        else:
            draft.late.append(f"static long {number};")
            body.insert(draft.pick((0, len(body) - 1)), f"{number} = {literal(draft)};")
        shown += f' + " " + std::to_string({number})'
    definition, call = _FUNCTIONS[draft.pick_kind("function", _FUNCTIONS)]
    name, probe = draft.fresh("compute"), draft.fresh("probe")
    definition = fill(
        definition, name=name, parameter="const at::Tensor& t", body="\n  ".join(body)
    )
    draft.late.append(inside(draft.scope, definition))
    caller = [
        f"static std::string {probe}() {{",
        f"const auto t = {draft.pick(vocabulary.TENSORS)};",
        *draft.decoys,
        f"const auto value = {'::'.join([*draft.scope, fill(call, name=name)])}(t);",
        f"return {shown};",
    ]
    return probe, "\n  ".join(caller) + "\n}\n"


def _place(program, draft, text):
    """Gives `text`, or the directive that includes a new header which holds it."""
    if draft.chance(0.6):
        return text
    folder, name = draft.pick_kind("folder", _FOLDERS), draft.fresh("header") + ".h"
    program.headers[f"{folder}/{name}"] = f"#pragma once\n{text}"
    flag = draft.pick_kind("found by", ("-I", "-isystem", "its path"))
    if flag == "its path":
        return f'#include "{folder}/{name}"\n'
    program.search_path.append((flag, folder))
    return f"#include <{name}>\n"


def generate(seed, opening=None):
    random = Random(seed)
    drawn = _weighted(random, OPENINGS)
    program, probes = Program(seed, opening or drawn), []
    for letter in "abc"[: random.choice((1, 2, 2, 3))]:
        draft = Draft(random, program.opening, f"{program.name}{letter}")
        probe, caller = _write_probe(draft)
        probes.append(probe)
        early, late = ("".join(f"{each}\n" for each in part) for part in (draft.early, draft.late))
        if early and draft.chance(0.4):
            draft.kinds.append("before torch")
            program.before += _place(program, draft, _EARLY_INCLUDES + early)
            early = ""
        program.after += _place(program, draft, early + late) + caller
        program.kinds.append(draft.kinds)
    program.opening_text = _place(program, draft, program.opening.text)
    program.after += fill(_ENTRY, entry=program.entry, probes=", ".join(probes))
    return program
