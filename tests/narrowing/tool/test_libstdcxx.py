"""Components of libstdc++ go when nothing names them. A stand-in for torch includes them all."""

import os
import subprocess

import pytest

from gpubuild.engine.cache.store import Store
from gpubuild.environment import Environment
from gpubuild.machine.compiler import probe_host
from gpubuild.narrowing.tool.main import NarrowerOptions, narrow
from gpubuild.narrowing.tool.torch_layout import examine

USES = {
    "ranges": "auto x = std::views::iota(1, 4);",
    "algorithm": "int v[] = {2, 1}; auto x = std::ranges::sort(v);",
    "cmath": "auto x = std::cyl_bessel_jf(1, 2);",
    "valarray": "std::valarray<int> v(3); int x = (v + v).sum();",
    "iomanip": 'void f(std::ostream& s, std::tm* t) { s << std::put_time(t, "%c"); }',
    "locale": "auto& x = std::use_facet<std::money_put<char>>(std::locale());",
    "chrono": "auto x = std::chrono::year(2000).is_leap();",
    "condition_variable": "std::condition_variable x;",
    "future": "auto x = std::async([] { return 1; });",
    "shared_mutex": "std::shared_mutex x;",
    "bitset": "std::bitset<3> x;",
    "queue": "std::queue<int> x;",
    "stack": "std::stack<int> x;",
    "list": "std::list<int> x;",
    "map": "std::multimap<int, int> x;",
    "filesystem": 'auto x = std::filesystem::path("a") / "b";',
    "regex": 'bool x = std::regex_match("a", std::regex("a"));',
    "random": "std::mt19937 engine; auto x = std::normal_distribution<float>()(engine);",
}
COMPILER = [os.environ.get("CXX", "g++"), "-std=c++20"]


def narrowed(folder, torch_code, user_code, first=""):
    """Narrow a source, check that it compiles, and return it with single spaces between words."""
    root = folder / "torch"
    root.mkdir()
    (root / "unused.h").write_text("namespace at { struct Unused {}; }\n")
    includes = "".join(f"#include <{name}>\n" for name in [*USES, "ostream", "unused.h"])
    (root / "all.h").write_text(
        f"{includes}namespace at {{ struct Used {{}}; namespace {{ {torch_code} }} }}\n"
    )
    (folder / "a.cpp").write_text(f"{first}\n#include <all.h>\nat::Used used;\n{user_code}\n")
    text = subprocess.check_output([*COMPILER, f"-I{root}", "-E", folder / "a.cpp"], text=True)
    with Store.temporary() as store:
        compiler = probe_host(COMPILER[:1], Environment.current(), store)
    standard = compiler.standard_library_dirs
    text, _ = narrow(
        text, NarrowerOptions(examine(str(root), False), standard, compiler.include_dirs)
    )
    check = [*COMPILER, "-fsyntax-only", "-x", "c++-cpp-output", "-"]
    subprocess.run(check, input=text, text=True, check=True)
    return " ".join(text.split())


def test_what_nothing_names_is_left_out(tmp_path):
    text = narrowed(tmp_path, "std::queue<int> waiting{};", "std::bitset<3> bits;")
    assert all(f"class {name} " in text for name in ("queue", "deque", "bitset"))
    gone = ("class basic_regex", "class gslice ", "iota_view", "__cyl_bessel_j", "class multimap ")
    assert [each for each in gone if each in text] == []


def test_what_the_user_included_first_stays(tmp_path):
    text = narrowed(tmp_path, "", "", first="#include <cmath>")
    assert "__cyl_bessel_j" in text and "class basic_regex" not in text


@pytest.mark.slow
@pytest.mark.parametrize(
    ("header", "by"),
    # pybind11 names valarray in a caster, for which the forward declaration is enough.
    [*((name, "user") for name in USES), *((name, "torch") for name in USES if name != "valarray")],
)
def test_what_is_named_stays(tmp_path, header, by):
    use = USES[header]
    assert use in narrowed(tmp_path, *((use, "") if by == "torch" else ("", use)))
