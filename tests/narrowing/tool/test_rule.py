"""The rule on miniature headers: each program must give what it gives as written."""

import os
import subprocess

import pytest

from gpubuild.narrowing.tool.main import NarrowerOptions, narrow
from gpubuild.narrowing.tool.torch_layout import examine

HEADERS = """
    inline int pick() { return 1; }
    namespace c10 {
    enum class Type : char { cpu = 7 };
    struct Out { int code = 0; Out& operator<<(char) { code = 1; return *this; } };
    struct Stream { explicit Stream(int); };
    struct Value { Value(Out, int = 0) {} };
    struct Unrelated { explicit Unrelated(int) {} };
    inline Out& operator<<(Out& Stream, Type) { Stream.code = 2; return Stream; }
    inline int operator%(const Value&, int) { return 3; }
    inline int operator%(const Unrelated&, long) { return 4; }
    template <class T> struct Traits { static constexpr int size = 1; };
    template <> struct Traits<Type> { static constexpr int size = 2; };
    using Number = long;
    template <> struct Traits<Number> { static constexpr int size = 3; };
    template <> struct Traits<Unrelated> { static constexpr int size = 4; };
    }
    namespace at {
    using namespace c10;
    struct Index;
    struct Tensor {
      Type type() const { return Type::cpu; }
      int index(const Index&) const { return 5; }
      int index(long, ...) const { return 6; }
      int unnamed() const { return 0; }
      virtual int first() const { return 8; }
      int field = 9;
    };
    struct Index { Index(const char*) {} };
    inline int ones() { return 10; }
    inline int pick() { return 2; }
    inline int picks() { int (*function)() = &pick; return function(); }
    inline int numel(const Tensor&) { return 11; }
    }
    namespace torch {
    using namespace at;
    inline int ones() { return 12; }
    namespace nn { inline int ones() { return 13; } struct Module {}; }
    }
    namespace torch { inline int zeros(int) { return 14; } }
    namespace at { inline int zeros(int) { return 15; } }
"""
DETECTS = """
    template <class T> auto has(T t, int) -> decltype(t % 1, 1) { return 1; }
    template <class T> int has(T, long) { return 0; }
"""
RAW = 'const char* text = R"(\n#if A\n# 1 "x.h" 1\n#endif)";'
PROGRAMS = {
    "a parameter named as a class": ("", "(c10::Out() << ' ' << at::Tensor().type()).code", 2),
    "a namespace alias": (
        "namespace l { using namespace torch::nn; } namespace m = l;",
        "m::ones()",
        13,
    ),
    "the global qualifier": (
        "using namespace torch;",
        "[] { return ::zeros(1); }() + at::zeros(1)",
        29,
    ),
    "a raw string": (RAW, "torch::ones() + at::ones() + (text[1] == '#')", 23),
    "a pragma": (
        "",
        '[] { int n = 0; _Pragma("GCC ivdep") for (; !n;) n = torch::ones(); return n; }()',
        12,
    ),
    "a bare name": ("", "at::picks() * 10 + ::pick()", 21),
    "argument-dependent lookup": (
        "template <class T> int numel(T) { return 0; }",
        "numel(at::Tensor())",
        11,
    ),
    "a conversion to an unnamed class": (DETECTS, "has(c10::Out(), 0)", 1),
    "a class that is declared first": ("", 'at::Tensor().index("a")', 5),
    "a specialisation for an unnamed type": (
        "",
        "c10::Traits<decltype(at::Tensor().type())>::size",
        2,
    ),
    "a specialisation by an alias": ("", "c10::Traits<long>::size", 3),
    "layout and virtual calls": ("", "sizeof(at::Tensor) + at::Tensor().first()", 24),
}
COMPILER = os.environ.get("CXX", "g++")


def narrowed(work, source, *flags):
    """Return the preprocessed source as written, and narrowed."""
    work.write("include/torch/extension.h", HEADERS)
    work.write("a.cpp", "#include <torch/extension.h>\n" + source)
    text = work.run(COMPILER, "-Iinclude", *flags, "-E", work.root / "a.cpp").stdout
    text = text.replace('"include/', f'"{work.root}/include/')
    return text, narrow(text, NarrowerOptions(examine(str(work.root / "include"), False)))[0]


def exit_status(work, text):
    command = [COMPILER, "-w", "-x", "c++-cpp-output", "-", "-o", work.root / "a"]
    subprocess.run(command, input=text, text=True, check=True)
    return work.run("./a", status=None).returncode


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_means_the_same(work, name):
    before, expression, value = PROGRAMS[name]
    written, text = narrowed(work, f"{before}\nint main() {{ return {expression}; }}\n")
    assert len(text.split()) < len(written.split())
    assert exit_status(work, text) == exit_status(work, written) == value


def test_a_users_folder_is_not_the_standard_library_for_its_name(work):
    work.write("mine/include/c++/12/list", "inline int mine() { return torch::nn::ones(); }\n")
    source = "#include <list>\nint main() { return mine(); }\n"
    assert exit_status(work, narrowed(work, source, "-isystem", "mine/include/c++/12")[1]) == 13


def test_what_nothing_spells_goes_and_the_rest_keeps_its_lines(work):
    source = "at::Tensor tensor; int (*f)() = at::ones; c10::Traits<int> torch;"
    written, text = narrowed(work, source)
    gone = ["unnamed", "numel", "Module", "return 13", "Traits<Unrelated>", "const Unrelated&"]
    assert [each for each in gone if each in text] == []
    # Every `ones` in a namespace that can be looked into stays, called or not.
    assert text.count("inline int ones()") == 2 and "virtual int first()" in text
    # The one added line is the declaration of the trap, which comes before all the headers.
    narrow_line = text.splitlines().index("struct Tensor {")
    assert narrow_line == written.splitlines().index("struct Tensor {") + 1
