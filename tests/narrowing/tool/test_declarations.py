"""What a statement declares, which classes it requires, and whether it matters if unused."""

import pytest

from gpubuild.backends.host.lexing import masked
from gpubuild.narrowing.tool import declarations as kinds
from gpubuild.narrowing.tool.bodies import becomes_a_declaration, has_host_only_body
from gpubuild.narrowing.tool.effects import has_effect_if_unused
from gpubuild.narrowing.tool.index import DeclarationIndex
from gpubuild.narrowing.tool.required_classes import required_classes

TYPES = """
    namespace at {
    enum class Kind { a };
    struct Plain { explicit Plain(int); Plain(const Plain&); Plain(int, int); using Id = int; };
    struct Loose { Loose(int, int = 0); };
    struct Heir : Loose { using Loose::Loose; };
    template <class T> struct Box { Box(T); };
    using Alias = Plain;
    struct Id {};
    }
    namespace other { constexpr int Twin = 1; } struct Twin {};
"""


def last(code):
    """Return the last declaration of the code, and the index. The code can use `TYPES`."""
    index = DeclarationIndex(masked(TYPES + code))
    return index.declarations[-1], index


@pytest.mark.parametrize(
    ("code", "kind", "names"),
    [
        ("inline ::std::tuple<A, B> f(int x = g(1)) { return {}; }", kinds.FUNCTION, "f"),
        ("template <int N = (1 > 0)> enable_if_t<N >= 2, A>& f();", kinds.FUNCTION, "f"),
        ("decltype(g(1)) f();", kinds.FUNCTION, "f"),
        ("auto f() -> pair<int, int>;", kinds.FUNCTION, "f"),
        ("void my_operator(int);", kinds.FUNCTION, "my_operator"),
        ("template <> inline int C<A>::f<B>() { return 1; }", kinds.FUNCTION, "f"),
        ("template <class T> Box(T) -> Box<T>;", kinds.FUNCTION, "Box"),
        ("inline C::C(int a) : b(a) {}", kinds.CONSTRUCTOR, "C"),
        ("template <class T> C<T>::~C() {}", kinds.CONSTRUCTOR, "C"),
        ("bool operator<(A, B);", kinds.OPERATOR, ""),
        ("inline C::operator bool() const { return true; }", kinds.OPERATOR, ""),
        ('int operator""_x(const char*);', kinds.OPERATOR, ""),
        ("using c10::operator<<;", kinds.OPERATOR, ""),
        ("struct [[deprecated]] S final : public B<int> {};", kinds.CLASS, "S"),
        ("template <> struct std::hash<A> {};", kinds.CLASS, "hash"),
        ("class S;", kinds.FORWARD, "S"),
        ("enum E : int { a = 1 << 2, b, };", kinds.ENUM, "E a b"),
        ("enum { a, b [[deprecated]] };", kinds.ENUM, "a b"),
        ("enum class E { a };", kinds.ENUM, "E"),
        ("template <class T> using A = B<T>;", kinds.ALIAS, "A"),
        ("typedef unsigned long A[2];", kinds.ALIAS, "A"),
        ("typedef int (*A)(int, int);", kinds.ALIAS, "A"),
        ("namespace py = pybind11;", kinds.ALIAS, "py"),
        ("using ::c10::Half;", kinds.USING_DECLARATION, "Half"),
        ("using namespace c10;", kinds.USING_DIRECTIVE, ""),
        ("constexpr array<int, 2> v = {f(1, 2), 3};", kinds.VARIABLE, "v"),
        ("template <class T> concept C = true;", kinds.VARIABLE, "C"),
        ('static_assert(f(1), "x");', kinds.ASSERTION, ""),
        # Each of these has a name in a place where it is not looked for.
        ("int a = 1, b = 2;", kinds.UNKNOWN, ""),
        ("int f(), g();", kinds.UNKNOWN, ""),
        ("inline T (max)() { return 1; }", kinds.UNKNOWN, ""),
        ("void (*handler)(int);", kinds.UNKNOWN, ""),
        ("unsigned int (*pointer);", kinds.UNKNOWN, ""),
        ("const T (object);", kinds.UNKNOWN, ""),
        ("struct S {} s;", kinds.UNKNOWN, ""),
        ("typedef struct { int a; } S;", kinds.UNKNOWN, ""),
        ("typedef int A, B;", kinds.UNKNOWN, ""),
        ("using a::b, c::d;", kinds.UNKNOWN, ""),
        ("using enum a::E;", kinds.UNKNOWN, ""),
        ("static Registry r(name);", kinds.UNKNOWN, ""),
    ],
)
def test_names(code, kind, names):
    declaration, _ = last(code)
    assert (declaration.kind, declaration.names) == (kind, tuple(names.split()))


@pytest.mark.parametrize(
    ("code", "namespace"),
    [
        ("namespace a::b { namespace c { int f(); } }", ("a", "b", "c")),
        ('namespace a { inline namespace v { extern "C" { int f(); } } }', ("a",)),
        ("namespace a::inline v { namespace { int f(); } }", ("a", "")),
        ("namespace a { namespace b { struct S; } struct b::S {}; }", ("a", "b")),
    ],
)
def test_the_namespaces_that_code_has_to_spell(code, namespace):
    assert last(code)[0].namespace == namespace


@pytest.mark.parametrize(
    ("code", "required"),
    [
        ("ostream& operator<<(ostream& s, at::Kind kind);", "Kind"),
        ("ostream& operator<<(ostream& Plain, int Kind);", ""),
        ("bool operator==(const at::Plain&, at::Plain const& b);", "Plain"),
        ("bool operator==(const at::Loose&, at::Heir);", ""),
        ("void operator+=(at::Loose&, int);", "Loose"),
        ("bool operator==(at::Kind, const at::Plain*);", "Kind"),
        ("bool operator!(const at::Alias&);", ""),
        ("bool operator!(at::Plain::Id);", ""),
        ("bool operator!(const at::Box<at::Plain>&);", ""),
        ("template <class T> bool operator!(const at::Box<T>&);", "Box"),
        ("template <class T> bool operator!(const at::Box<typename T::type>&);", ""),
        ("template <class Plain> bool operator!(Plain);", ""),
        ("template <class T> at::Plain operator!(T);", ""),
        ("template <> struct hash<at::Loose> : Base<at::Plain> {};", "Loose"),
        ("template <> struct Traits<const at::Box<at::Kind>*> {};", "Box Kind"),
        ("template <> struct Traits<at::Box<at::Kind>::type> {};", ""),
        ("template <> struct Traits<Twin> {};", ""),
        ("template <class T> struct Is<T, enable_if_t<!is_same_v<T, at::Plain>>> {};", ""),
        ("template <> inline Holder<at::Kind> convert<at::Plain>(int) { return {}; }", "Plain"),
        ("extern template class at::Box<at::Kind>;", "Kind"),
    ],
)
def test_required_classes(code, required):
    assert required_classes(*last(code)) == set(required.split())


@pytest.mark.parametrize(
    ("code", "has_effect"),
    [
        ("inline int f() { return 1; }", False),
        ("int f() { return 1; }", True),
        ("int f(int);", False),
        ("__attribute__((constructor)) static void f() {}", True),
        ("constexpr Symbol name(1);", False),
        ("const int n = 1 << 4;", False),
        ('static Entry table[] = {{"a", reinterpret_cast<F>(f)}};', False),
        ("extern const at::Plain p;", False),
        ("int n = 1;", True),
        ("static const int n = f();", True),
        ("static const int n = [] { return 1; }();", True),
        ("static at::Plain p{1};", True),
        ("static const at::Loose l = 1;", True),
        ('static const std::string s = "a";', True),
        ("namespace { at::Plain p(one); }", True),
        ("__attribute__((device)) const int n = 1;", True),
        ("struct S { static inline int n = f(); };", True),
        ("struct S { static inline int f() { return 1; } static const int n = 1; };", False),
        ("template <class T> int n = f();", False),
        ("template class at::Box<int>;", True),
        ("extern template class at::Box<int>;", False),
    ],
)
def test_what_has_an_effect_if_unused(code, has_effect):
    assert has_effect_if_unused(*last(code)) is has_effect


@pytest.mark.parametrize(
    ("member", "fate"),
    [
        ("int f() const { return 1; }", "trap"),
        ("~S() { g(); }", "trap"),
        ("template <class T> S(T t) : a(t) {}", "trap"),
        ("explicit S(int b) noexcept : a(b) {}", "tag"),
        ("S() = default;", "stays"),
        ("constexpr int f() const { return 1; }", "stays"),
        ("auto f() { return 1; }", "stays"),
        ("__attribute__((host)) __attribute__((device)) int f() { return 1; }", "stays"),
    ],
)
def test_which_bodies_can_go(member, fate):
    (function,) = last(f"struct S {{ {member} }};")[0].members
    emptied = "tag" if becomes_a_declaration(function) else "trap"
    assert (emptied if has_host_only_body(function) else "stays") == fate
