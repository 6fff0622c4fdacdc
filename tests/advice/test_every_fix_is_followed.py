"""Every fix that names a command, a flag, a variable or a key has a test that follows it.

Such a test, in any folder, says so with `@pytest.mark.follows("some words of the fix")`. The words
are those of the source, where a value that is filled in reads as `{name}`. The marks are read from
the tests' text, so a test counts even if this run leaves it out.
"""

import ast
import re
from typing import NamedTuple

import pytest

from support import REPOSITORY

# Words of each fix that no test can follow, and why.
_ROOT = "needs root's apt"
_MACOS = "needs macOS"
CANNOT_BE_FOLLOWED = {
    "apt install python{release}-dev": _ROOT,
    "apt install python3-dev": _ROOT,
    "apt install libomp-dev": _ROOT,
    "install that part of ROCm": f"{_ROOT}, with AMD's repository",
    "install Xcode": _MACOS,
    "brew install libomp, or conda": _MACOS,
    "use --emit metallib": _MACOS,
    "source setvars.sh of your": "needs Intel's own installer of oneAPI",
    "dpcpp_linux-64{pin}": "downloads 750 MB; `make test-backends` installs the same package",
    "install a CUDA build of torch: pip": "downloads several GB",
    "check LD_LIBRARY_PATH, and that": "says where to look, and names no change",
    "check the disk, and what cleans": "says where to look, and names no change",
    "(nvidia-smi)": "needs a GPU and its driver",
    "install NVIDIA's driver; in a container": "needs a GPU, and root to install its driver",
    "rebuild with --arch {gpu}": "needs an AMD GPU",
}

_NAMES_SOMETHING = re.compile(
    r"""
      (?<![\w}-]) --?[A-Za-z]                                     # --arch, -fPIC
    | \b(?: pip|conda|apt|brew )\ install | \bgit\ \w | \bsetvars\.sh | nvidia-smi
    | \bgpubuild\ (?: arch|build|cache|compile|doctor|inspect|install|migrate|new|run|toolkit )\b
    | \bgpubuild\ (?: generate-ci|index|wheels )\b
    | (?<![\w(]) (?: [A-Z]+_[A-Z] | CXX | CUDAHOSTCXX ) | \bTMPDIR\b | \b(?:un)?set\ \{  # variables
    | \w\ =\ \S | \[tool\. | \[build-system\] | remove\ abi3      # keys
    | `.+`                                                        # anything else to type
    | \{(?: change|arch|install )\} | \{wording\. | _command\b    # what is filled in
    """,
    re.VERBOSE,
)
# What takes a fix as its second argument.
_TAKES_A_FIX = re.compile(r".*(Error|Problem|Skipped)")
# A variable or a function that holds or makes a fix, such as RDC_FIX or install_hint.
_IS_A_FIX = re.compile(r"(?i)(.*_)?(fix|fixes|advice|install_hint)")


class Fix(NamedTuple):
    place: str
    text: str


def _text(node):
    if isinstance(node, ast.FormattedValue):
        return f"{{{ast.unparse(node.value)}}}"
    return "".join(map(_text, node.values)) if isinstance(node, ast.JoinedStr) else node.value


def _is_text(node):
    is_plain = isinstance(node, ast.Constant) and isinstance(node.value, str)
    return is_plain or isinstance(node, ast.JoinedStr)


def _texts(node):
    """The whole strings below a node, other than docstrings and the keys of dictionaries."""
    if _is_text(node):
        yield node
    elif not (isinstance(node, ast.Expr) and _is_text(node.value)):
        for child in node.values if isinstance(node, ast.Dict) else ast.iter_child_nodes(node):
            yield from _texts(child)


def _called(call):
    return ast.unparse(call.func).rpartition(".")[2]


def _definitions(tree):
    """Each assignment and function of a module, as its name and its code."""
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name, node
        elif isinstance(node, ast.Assign | ast.AnnAssign | ast.AugAssign) and node.value:
            for target in getattr(node, "targets", None) or [node.target]:
                names = (each.id for each in ast.walk(target) if isinstance(each, ast.Name))
                yield from ((name, node.value) for name in names)


def _names(node):
    """The variables and functions whose text becomes a part of this expression's."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Call):
        yield from _names(node.func)
    elif not isinstance(node, ast.Attribute):
        for child in ast.iter_child_nodes(node):
            yield from _names(child)


def _fix_arguments(call, functions):
    yield from (each.value for each in call.keywords if each.arg == "fix")
    if _TAKES_A_FIX.fullmatch(_called(call)):
        yield from call.args[1:2]
    elif function := functions.get(_called(call)):
        names = [each.arg for each in function.args.args if each.arg != "self"]
        yield from (
            a for name, a in zip(names, call.args, strict=False) if _IS_A_FIX.fullmatch(name)
        )


def fixes_in(source):
    """The line and the text of each fix in a module, if it names something to type."""
    tree = ast.parse(source)
    definitions = list(_definitions(tree))
    functions = {name: code for name, code in definitions if isinstance(code, ast.FunctionDef)}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    given = [argument for call in calls for argument in _fix_arguments(call, functions)]
    used = {name for argument in given for name in _names(argument)}
    defined = [code for name, code in definitions if name in used or _IS_A_FIX.fullmatch(name)]
    printed = [node for node in _texts(tree) if re.search(r"\bfix: ", _text(node))]
    found = {(n.lineno, _text(n)) for code in (*given, *defined, *printed) for n in _texts(code)}
    return sorted(
        (line, text) for line, text in found if " " in text and _NAMES_SOMETHING.search(text)
    )


def all_fixes():
    return [
        Fix(f"{path.relative_to(REPOSITORY)}:{line}", text)
        for path in sorted(REPOSITORY.glob("src/**/*.py"))
        for line, text in fixes_in(path.read_text())
    ]


def all_claims():
    sources = (path.read_text() for path in REPOSITORY.glob("tests/**/test_*.py"))
    trees = (ast.parse(source) for source in sources if "follows(" in source)
    calls = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Call))
    return {ast.literal_eval(each) for c in calls if _called(c) == "follows" for each in c.args}


def test_every_fix_is_claimed_by_a_test_or_cannot_be_followed():
    fixes, fragments = all_fixes(), all_claims() | CANNOT_BE_FOLLOWED.keys()
    faults, claimed = [], set()
    for fragment in sorted(fragments):
        # A whole fix means that one, though it may be a part of others.
        meant = [fix for fix in fixes if fragment == fix.text]
        meant = meant or [fix for fix in fixes if fragment in fix.text]
        claimed.update(meant)
        if len({fix.text for fix in meant}) != 1:
            places = ", ".join(fix.place for fix in meant) or "no fix"
            faults.append(f"{fragment!r} has to be the words of one fix, but is in {places}")
    faults += [f"{fix.place}: no test follows {fix.text!r}" for fix in fixes if fix not in claimed]
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


def test_fixes_are_found_however_they_are_written():
    source = '''
_INSTALL = "apt install a"
HEADER_FIXES = {"-key": "pip install b"}
def library_fix(name):
    """Not this --docstring."""
    return f"pass -l{name}"
def check(error):
    rebuild = "build with --c"
    yield Problem("not this --cause", f"{rebuild}, or wait")
    yield Rule("pattern", fix='set d = "e"')
    yield errors.UsageError("cause", "set F_G" if error else "name a file")
    warn("cause\\nfix: git pull")
    require("not this --name", "pass --h")
    raise ToolchainError("cause", _INSTALL)
def require(name, fix): ...
'''
    assert [text for _, text in fixes_in(source)] == [
        *("apt install a", "pip install b", "pass -l{name}"),
        *("build with --c", 'set d = "e"', "set F_G", "cause\nfix: git pull", "pass --h"),
    ]
