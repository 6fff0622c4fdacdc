"""Where one statement ends and the next begins."""

import pytest

from gpubuild.backends.host.lexing import ParseError
from gpubuild.narrowing.tool.statements import statements

STATEMENTS = [
    "int a;",
    "void f() {}",
    "void f() { if (a) { b; } };",
    "int a[] = {1, 2}, b{3};",
    "struct S : B<int> { void f() {} } s;",
    "struct alignas(8) S { int a; } s;",
    "struct S f() { return {}; }",
    "enum class E : int { a, b };",
    "S::S() : a{1}, b(2), c{3} { d; }",
    "void f(S s = {}, T t = T{1}) { g(); }",
    "auto l = [](int a) { return a; }(1);",
    "auto l = [] { return 1; };",
    "void f() try { g(); } catch (A) {} catch (...) {}",
    "template <class T> concept C = requires(T t) { t.f(); };",
    "template <class T> requires requires(T t) { t.f(); } void g(T) {}",
    "template <class T, enable_if_t<T{}, int> = 0> void f(T) {}",
    "template <class T> auto f(T t) -> decltype(T{t}) { return t; }",
    "namespace alias = a::b;",
]


@pytest.mark.parametrize("following", ["::a::B g();", "[[nodiscard]] int g();", "~S() {}"])
@pytest.mark.parametrize("statement", STATEMENTS)
def test_a_statement_ends_where_the_language_says(statement, following):
    code = f"{statement} {following}"
    found = [code[each.start : each.end].strip() for each in statements(code, 0, len(code))]
    assert found == [statement, following]


@pytest.mark.parametrize("head", ["namespace a", "namespace a::b", "inline namespace v", "extern "])
def test_blocks_hold_their_statements(head):
    code = f"{head} {{ int a; namespace {{ }} }} int b;"
    block, after = statements(code, 0, len(code))
    assert [each.block for each in block.block] == [None, []]
    assert code[after.start : after.end] == " int b;"


def test_access_labels_belong_to_no_member():
    code = "public: int a; protected: private : void f() {} public:"
    found = [code[each.start : each.end].strip() for each in statements(code, 0, len(code))]
    assert found == ["int a;", "void f() {}"]


@pytest.mark.parametrize("code", ["int a", "namespace a { int b;", "int a; }", "namespace { a }"])
def test_what_does_not_balance_is_unreadable(code):
    with pytest.raises(ParseError):
        statements(code, 0, len(code))
