"""The comparison of host code, on pairs of small programs compiled by real compilers."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from gpubuild.backends.host.assembly_flags import assembly_flags
from gpubuild.environment import Environment
from gpubuild.narrowing.verify.check import compare_host_code, describe

CLANG = shutil.which("clang++") or shutil.which("clang++-16")
COMPILERS = {
    "gcc": ("g++",),
    "clang": (CLANG,),
    "clang-aarch64": (CLANG, "--target=aarch64-linux-gnu"),
}

# Each is a program, with the two things that stand for its `@`. No header is included, for speed.
DIFFERENT = {
    "constant": ("int f() { return @; }", "0", "1"),
    "instruction": ("int f(int a, int b) { return a @ b; }", "+", "-"),
    "callee": ("void a(), b(); void f() { @(); }", "a", "b"),
    "static callee": ("static int g() { return @; } int f() { return g(); }", "1", "2"),
    "string": ('const char* f() { return "@"; }', "cuda", "cpu"),
    "string like a label": ('const char* f() { return ".LC@"; }', "0", "1"),
    "string like a comment": ('const char* f() { return "a # @; // b"; }', "0", "1"),
    "wide string": ('const wchar_t* f() { return L"@"; }', "ab", "ac"),
    "floating point": ("double f(double x) { return x * @; }", "1.1", "1.2"),
    "sign of a zero": ("double z = @;", "0.0", "-0.0"),
    "table": ("int f(int i) { static const int t[] = {1, 2, @}; return t[i]; }", "3", "4"),
    "table of strings": ('static const char* t[] = {"a", "@"}; auto p = t;', "b", "c"),
    "variable": ("int v = @;", "1", "2"),
    "size": ("static char b[@]; char* f() { return b; }", "8", "9"),
    "alignment": ("alignas(@) static char b[4] = {1}; char* f() { return b; }", "8", "64"),
    "thread-local": ("static thread_local int v = @; int f() { return v; }", "1", "2"),
    "two variables for one": ("static int a, b; int f() { a = b = 1; return @; }", "a", "b"),
    "jump table": (
        "int f(int i) { switch (i) { case 0: return 9; case 1: return 8; case 2: return 7;"
        " case 3: return 6; @ } return 0; }",
        "case 4: return 5; case 5: return 4;",
        "case 5: return 5; case 4: return 4;",
    ),
    "branch": ("void g(); void f() { a: g(); b: g(); if (f) goto @; goto a; goto b; }", "a", "b"),
    "caught type": ("void g(); void f() { try { g(); } catch (@) {} }", "int*", "long*"),
    "second caught type": (
        "void g(); void f() { try { g(); } catch (char) {} catch (@) {} catch (bool) {} }",
        "int",
        "unsigned",
    ),
    "noexcept": ("void g(); void f() @ { g(); }", "", "noexcept"),
    "initialiser": ("int g(int); static int v = g(@);", "1", "2"),
    "lost initialiser": ("int g(); int f() { return 0; } @", "", "static int v = g();"),
    "order of initialisers": (
        "int a(), b(); static int @;",
        "x = a(), y = b()",
        "y = b(), x = a()",
    ),
    "initialiser of a template": (
        "int g(); template <class> int v = g(); inline int unused() { return @; }",
        "0",
        "v<int>",
    ),
    "priority": ("void g(); [[gnu::constructor(@)]] static void f() { g(); }", "200", "300"),
    "destructor function": ("void g(int); [[gnu::destructor]] static void f() { g(@); }", "1", "2"),
    "vtable": (
        "struct B { virtual void a(), b(); }; struct D : B { virtual void c(); void @(); };"
        " void D::c() {}",
        "a",
        "b",
    ),
    "virtual function": (
        "namespace { struct A { virtual int g() { return @; } }; } void* f() { return new A; }",
        "1",
        "2",
    ),
    "type name": ("namespace { struct A {}; struct B {}; } void f() { throw @(); }", "A", "B"),
    "constructor": ("struct A { int v; A(); }; A::A() : v(@) {}", "1", "2"),
    "inline function": ("inline int g() { return @; } int f() { return g(); }", "1", "2"),
    "inline function that only another object calls": (
        "inline int g() { return @; } [[gnu::used]] static int unused() { return g(); }",
        "1",
        "2",
    ),
    "function of the standard library": (
        "namespace std { template <class T> int g() { return @; } template int g<int>(); }",
        "1",
        "2",
    ),
    "lost definition": ("int g(); @ int f() { return g(); }", "", "inline int g() { return 1; }"),
    "lost export": ("int f() { return 0; } @", "", "int g() { return 0; }"),
    "lost weak export": ("int f() { return 0; } @", "", "[[gnu::weak]] int g() { return 0; }"),
    "visibility": ('[[gnu::visibility("@")]] int f() { return 0; }', "default", "hidden"),
    "weak reference": ("@ void g(); void f() { g(); }", "", "[[gnu::weak]]"),
    "section": ('[[gnu::used, gnu::section("plugins")]] static int v = @;', "1", "2"),
    "top-level assembly": ('asm(".text; .globl f; f: .byte @");', "1", "2"),
    "name in UTF-8": ("static int größe() { return @; } int f() { return größe(); }", "1", "2"),
}

# The second of each pair has code that nothing uses, which shifts every number after it.
UNUSED = """
    void external(const char*, double);
    struct Guard { ~Guard(); };
    static const int unused_table[] = {1, 2, 3};
    static struct { int v; } unused_unnamed;
    static auto unused_lambda = [] { return 1; };
    inline int only_for_unused() { return 4; }
    [[gnu::used]] static int unused(int i) {
      static int calls;
      Guard guard;
      try { external("shared", 2.5); external(__func__, 7.25); }
      catch (long) { throw unused_lambda; }
      switch (i) { case 0: return 3; case 1: return 5; case 2: return 1; case 3: return 8;
                   case 4: return 2; case 5: return 0; }
      return only_for_unused() + unused_table[i] + unused_unnamed.v + ++calls;
    }
"""
SAME = {
    "labels and constants": (
        """@
        void use(const char*, double);
        struct Lock { ~Lock(); };
        extern "C" int f(int i) {
          static int calls;
          Lock lock;
          try { use("shared", 2.5); use(__func__, 1.5); } catch (int) { return -1; } catch (long) {}
          switch (i) { case 0: return 9; case 1: return 8; case 2: return 7; case 3: return 6;
                       case 4: return 1; case 5: return 4; }
          return ++calls;
        }
        """,
        "",
        UNUSED,
    ),
    "unnamed types": (
        """@
        static struct { virtual int g() { return 1; } } unnamed;
        static auto lambda = [] { return 2; };
        template <class T> int call(T& t) { throw t; }
        int f() { return call(unnamed) + call(lambda); }
        """,
        "",
        UNUSED,
    ),
    "initialisers": ("@ int g(); static int v = g(); int w = g();", "", UNUSED),
    "order of definitions": (
        "struct L { ~L(); }; inline void b(), c(); void f() { L l; b(); } @",
        "inline void b() { c(); } inline void c() {}",
        "inline void c() {} inline void b() { c(); }",
    ),
    "stack alignment": (
        "static void b(); @ void f() { a(1); }",
        "static void a(int) { b(); } static void b() {}",
        "static void b() {} static void a(int) { b(); }",
    ),
    "extern template": (
        """
        template <class T> struct S { S() : v(1) {} T v; };
        extern template struct S<int>;
        struct M { M() {} S<int> s; };
        void f() { M m; }
        @
        """,
        "",
        "[[gnu::used]] static void unused() { S<int> s; }",
    ),
    "constructor instantiated early": (
        """
        template <class T> struct A { T v; constexpr A(T v) : v(v) {} };
        @
        int f(int i) { return A<int>(i).v; }
        """,
        "",
        "static_assert(A<int>(1).v == 1);",
    ),
    # gcc counts no columns in so long a line, and then the brace has no place of its own.
    "brace on a long line": (f"void g(); void f() {{ {'g();' * 1100}@}}", " ", "\n"),
}


@pytest.fixture(params=["gcc", "clang", pytest.param("clang-aarch64", marks=pytest.mark.slow)])
def compiler(request):
    if not COMPILERS[request.param][0]:
        pytest.skip("needs clang++")
    return request.param


def assembly(compiler, source, *more):
    family = compiler.partition("-")[0]
    flags = assembly_flags(SimpleNamespace(family=family))
    command = [*COMPILERS[compiler], "-std=c++17", "-fPIC", *flags, "-x", "c++", *more, "-o-", "-"]
    done = subprocess.run(command, input=source.encode(), capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


def both(compiler, program, *fillings):
    """Return the assembly of the program with each of the fillings in place of its `@`."""
    return [assembly(compiler, program.replace("@", filling)) for filling in fillings]


@pytest.mark.parametrize("case", DIFFERENT)
def test_a_difference_is_found_whichever_build_has_it(compiler, case):
    first, second = both(compiler, *DIFFERENT[case])
    assert compare_host_code(first, second).differences
    assert compare_host_code(second, first).differences
    assert not compare_host_code(first, first).differences


@pytest.mark.parametrize("case", SAME)
def test_the_same_program_raises_no_alarm(compiler, case):
    narrow, written = both(compiler, *SAME[case])
    comparison = compare_host_code(narrow, written)
    assert comparison.functions and not comparison.differences


def test_a_weak_definition_that_only_the_narrow_build_has_is_a_difference(compiler):
    program = "template <class T> int g() { return 1; } int f() { return 0; } @"
    narrow, written = both(compiler, program, "template int g<int>();", "")
    (difference,) = compare_host_code(narrow, written).differences
    assert (difference.symbol, difference.written) == ("_Z1gIiEiv", "not defined")


def test_an_unused_inline_constructor_may_go_with_its_aliases_in_an_older_mangling():
    program = """
        struct A { template <class T> A(T, decltype(nullptr)*, decltype(nullptr)*) {} };
        int f() { return 0; } @
    """
    sources = (program.replace("@", each) for each in ("", "static void unused() { A(1, 0, 0); }"))
    narrow, written = (assembly("gcc", each, "-fabi-compat-version=2") for each in sources)
    assert written.count(b".set") == 3
    assert not compare_host_code(narrow, written).differences


def test_the_message_names_the_function_and_its_first_differing_line(compiler):
    program = 'namespace n { const char* name(int) { return "@"; } }'
    differences = compare_host_code(*both(compiler, program, "cpu", "cuda")).differences
    function, narrow, written = describe(differences, Environment.current())
    assert function == "in n::name(int)"
    assert narrow.endswith('"cpu"') and written.endswith('"cuda"')


def test_gccs_intrinsics_compile_from_text_that_was_preprocessed_for_optimisation():
    if b"x86_64" not in subprocess.check_output(["g++", "-dumpmachine"]):
        pytest.skip("needs x86-64")
    source = "#include <emmintrin.h>\n__m128i f(__m128i x) { return _mm_srli_si128(x, @); }"
    text = subprocess.check_output(["g++", "-O3", "-E", "-xc++", "-"], input=source, text=True)
    assert compare_host_code(*both("gcc", text, "4", "8")).differences
