"""The narrower's index of torch's headers, against clang's syntax tree of the same text."""

import bisect
import json
import re
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest

from gpubuild.backends.host.lexing import masked, words
from gpubuild.backends.host.markers import read_text
from gpubuild.narrowing.tool import declarations as kinds
from gpubuild.narrowing.tool.effects import has_effect_if_unused
from gpubuild.narrowing.tool.index import DeclarationIndex
from gpubuild.narrowing.tool.preprocessed import PreprocessedText
from gpubuild.narrowing.tool.required_classes import has_converting_constructor
from gpubuild.narrowing.tool.rule import is_used_by_name_only
from support import REPOSITORY

pytestmark = pytest.mark.toolchains
CLANG = REPOSITORY / ".toolchains/libclang/bin"
ROOTS = {
    "installed": Path(metadata.distribution("torch").locate_file("torch/include")),
    # Those of `make test-torches`, if they are there.
    **{
        path.parents[4].name: path
        for path in sorted(
            REPOSITORY.glob(".toolchains/torch-2.*/lib/*/site-packages/torch/include")
        )
        if not path.parents[4].is_symlink()
    },
}
SOURCE = "#include <torch/extension.h>\n#include <torch/script.h>\n"


def torch_code(text, root):
    """The masked text with blanks for all but torch's headers, so that clang's offsets hold."""
    parts = []
    for piece in PreprocessedText(text).pieces:
        marker = f"{piece.location} {piece.direction}{piece.flags}" if piece.location else ""
        is_in_torch = piece.file.path.startswith(f"{root.resolve()}/")
        parts += [" " * len(marker), masked(piece.text) if is_in_torch else " " * len(piece.text)]
    return "".join(parts)


def declaration_at(declarations, offset):
    found = declarations[bisect.bisect_right(declarations, offset, key=lambda d: d.start) - 1]
    is_inside = found.kind == kinds.CLASS and offset > found.body_start
    return declaration_at(found.members, offset) if is_inside else found


def disagreement(ours, theirs, index):
    """Return what clang found that could make the narrower wrongly leave this out, or None."""
    if ours.kind == kinds.UNKNOWN:
        return None  # it always stays
    if ours.kind == kinds.USING_DECLARATION and ours.parent and not is_used_by_name_only(ours):
        return None  # clang calls inherited constructors by the name of the derived class
    name = theirs["name"].partition("<")[0]
    name = name.removeprefix("~") if name else "".join(re.findall(r"for (\w+)>", theirs["name"]))
    if re.match(r"operator\b", name):
        if ours.kind != kinds.OPERATOR:
            return "is an operator"
    elif name not in ours.names and (name or theirs["kind"] not in ("ENUM_DECL", "FIELD_DECL")):
        # `struct X` inside another declaration declares X too, and that declaration spells it.
        is_in_passing = theirs["kind"] in ("STRUCT_DECL", "CLASS_DECL") and name in words(ours.head)
        if not is_in_passing or ours.kind in (kinds.CLASS, kinds.FORWARD):
            return f"declares {name}"
    if theirs["kind"] in ("CONSTRUCTOR", "DESTRUCTOR") and ours.kind != kinds.CONSTRUCTOR:
        return "is a constructor"
    qualifiers = words(ours.head) & index.namespaces
    # A member goes with its class, wherever a friend of that class belongs.
    if not ours.parent and not set(ours.namespace) <= {*theirs["namespace"], *qualifiers}:
        return f"is in {theirs['namespace']}"
    if ours.parent and is_used_by_name_only(ours):
        if theirs["kind"] == "FIELD_DECL":
            return "is a data member"
        # One that overrides is kept by the name in its base.
        if theirs["is_virtual"] and not ours.parent.rest.strip():
            return "is virtual"
    if ours.parent and theirs["converts"] and not has_converting_constructor(ours.parent):
        # Only a constructor of one argument can convert an operand.
        has_one_parameter = ours.parameters.strip() and "," not in ours.parameters
        if has_one_parameter and ours.parent.name not in ours.parameters:
            return "converts to its class"
    if theirs["is_mutable_global"] and not has_effect_if_unused(ours, index):
        return None if ours.specifiers & {"inline", "constexpr"} else "defines an object"
    return None


@pytest.mark.parametrize("torch", ROOTS)
def test_the_index_agrees_with_clang(work, torch):
    root = ROOTS[torch]
    folders = (root, root / "torch/csrc/api/include", sysconfig.get_paths()["include"])
    work.write("a.cpp", SOURCE)
    includes = [f"-I{folder}" for folder in folders]
    work.run(CLANG / "clang++", "-std=c++20", *includes, "-E", "a.cpp", "-o", "a.ii")
    dump = work.run(
        CLANG / "python", Path(__file__).with_name("clang_ast.py"), "a.ii", "-std=c++20"
    )
    code = torch_code(read_text(str(work.root / "a.ii")), root)
    index = DeclarationIndex(code)
    in_torch = [each for each in json.loads(dump.stdout) if code[each["offset"]] != " "]
    pairs = [(declaration_at(index.declarations, each["offset"]), each) for each in in_torch]
    wrong = [
        f"{' '.join(ours.head.split())[:150]}: it {how}"
        for ours, theirs in pairs
        if (how := disagreement(ours, theirs, index))
    ]
    unknown = len([ours for ours, _ in pairs if ours.kind == kinds.UNKNOWN])
    print(f"{torch}: {len(pairs)} declarations, {unknown} not read, {len(wrong)} misread")
    assert not wrong, "\n".join(wrong[:40])
    assert len(pairs) > 30_000 and unknown < len(pairs) / 100
