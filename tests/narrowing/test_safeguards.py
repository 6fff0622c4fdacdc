"""The fallbacks, on a miniature torch whose headers are written to defeat the narrowing."""

import json
import shutil

import pytest
from tiny_torch import arguments, build, write_torch

from support import ran

HEADERS = {
    "core.h": """
        #include <iterator>
        namespace at {
        struct Tensor { int value; };
        template <class T> struct Traits { static constexpr int size = 1; };
        }
    """,
    "traits.h": "namespace at { template <> struct Traits<Tensor> { enum { size = 2 }; }; }",
    "register.h": "extern int registered; static const int made = [] { return ++registered; }();",
    "bodies.h": """
        namespace at {
        struct Costly { int value = 9; };
        struct Base {
          virtual int inherited() { return 40; }
          virtual ~Base() = default;
        };
        struct Derived : Base {};
        struct Queue {
          using value_type = int;
          int rarely(int argument) {
        #pragma GCC diagnostic push
            return Costly().value + argument;
        #pragma GCC diagnostic pop
          }
          // Only the standard library calls these, so they are guessed to be unused.
          void push_front(int value) { Guard guard; state.sum += value; }
          int line() const { return __builtin_LINE(); }
          union State { int sum; State() : sum{1} {} } state;
          struct Guard { ~Guard() { ++registered; } };
        };
        struct Item { Item(int given) : value(given) {} int value; };
        struct Items {
          using value_type = Item;
          constexpr void push_front(const Item& item) { last = item.value; }
          int last = 0;
        };
        }
    """,
    "hidden.h": "",
}
# Only the standard library calls `push_front` here, so its body is wrongly emptied.
INSERTS = "[] { at::Queue q; *std::front_inserter(q) = 5; return q.state.sum; }()"
CLANG = shutil.which("clang++-16") or shutil.which("clang++")
SITE = {"PYTHONPATH": "site"}


@pytest.fixture
def tiny(work):
    return write_torch(work, HEADERS)


def statuses(report):
    """Return how each compile of m.cpp ended, leaving out those that the cache answered."""
    return [step["status"] for step in ran(report, "compile") if step["source"] == "m.cpp"]


def failed_build(tiny, expression, *more):
    """Return the messages and the `statuses` of a build that must fail."""
    env = {**SITE, "GPUBUILD_REPORT": "failed.json"}
    done = tiny.gpubuild(*arguments(tiny, expression), *more, env=env, status=1)
    return done.stderr, statuses(json.loads((tiny.root / "failed.json").read_text()))


def test_specialisations_and_static_objects_that_nothing_names_stay(tiny):
    _, source = build(tiny, "at::Traits<at::Tensor>::size * 10 + registered")
    assert source["narrowed"]
    assert tiny.call("m.so") == 21


def test_emptied_bodies_move_no_line_and_cause_no_warning(tiny):
    strict = ("--verify", "--", "-Wall", "-Wextra", "-Werror")
    for expression, value in (("line()", 18), ("rarely(1)", 10)):
        report, source = build(tiny, f"at::Queue().{expression}", *strict)
        assert source["narrowed"] and "failed" not in statuses(report)
        assert tiny.call("m.so") == value


def test_bodies_that_run_without_being_named_stay(tiny):
    tiny.write("call.cpp", 'extern "C" int call(int (***p)(void*)) { return (**p)(p); }')
    expression = "[] { int call(void*); at::Derived d; return call(&d) + at::Queue().state.sum; }()"
    report, _ = build(tiny, expression, "call.cpp")
    assert statuses(report) == ["ran"]
    assert tiny.call("m.so") == 41


@pytest.mark.parametrize(
    ("compiler", "flags", "first_time"),
    [
        ("g++", "-O0", ["failed", "ran"]),
        ("g++", "-O3", ["failed", "ran"]),
        ("g++", "-flto", ["ran"]),
        pytest.param(
            CLANG, "-O2", ["failed", "ran"], marks=pytest.mark.skipif(not CLANG, reason="no clang")
        ),
    ],
)
def test_a_body_that_was_wrongly_thought_unused_comes_back(
    tiny, monkeypatch, compiler, flags, first_time
):
    monkeypatch.setenv("CXX", compiler)
    report, source = build(tiny, INSERTS, "--", flags)
    assert source["narrowed"] and statuses(report) == first_time
    assert tiny.call("m.so") == 6
    # The fallback is remembered, so the next edit is compiled only once.
    assert statuses(build(tiny, f"{INSERTS} + 1", "--", flags)[0]) == ["ran"]
    assert tiny.call("m.so") == 7


def test_each_object_is_checked_for_a_trap_that_the_compiler_lets_pass(tiny, monkeypatch):
    # This compiler ignores the attribute that forbids a call of the trap.
    lenient = tiny.write(
        "lenient-g++",
        """\
        #!/bin/sh
        [ -f unit.ii ] && sed -i 's/, error("left out")//' unit.ii
        exec g++ "$@"
        """,
    )
    lenient.chmod(0o755)
    monkeypatch.setenv("CXX", str(lenient))
    arguments(tiny, INSERTS)  # This writes m.cpp.
    command = ("compile", "m.cpp", "--binding", "torch", "--emit", "obj", "-o", "m.o")
    assert statuses(tiny.build(*command, env=SITE)) == ["ran", "ran"]
    tiny.run("g++", "-shared", "m.o", "-o", "m.so")
    assert tiny.call("m.so") == 6


def test_a_constructor_that_was_wrongly_thought_unused_comes_back(tiny):
    expression = "[] { at::Items i; *std::front_inserter(i) = 5; return i.last; }()"
    report, source = build(tiny, expression)
    assert source["narrowed"] and statuses(report) == ["ran", "ran"]
    assert tiny.call("m.so") == 5


def test_a_lost_definition_is_built_as_written_and_remembered_for_those_flags(tiny):
    tiny.write(
        "site/torch/include/hidden.h",
        """
        namespace at {
        template <class T> struct Whole { int unnamed() { return 7; } };
        extern template struct Whole<int>;
        }
        """,
    )
    # An explicit instantiation emits members that its own source never names.
    tiny.write("other.cpp", "#include <torch/extension.h>\ntemplate struct at::Whole<int>;\n")
    call, more = "at::Whole<int>().unnamed()", ("other.cpp", "--", "-O0")
    _, source = build(tiny, call, *more)
    assert not source["narrowed"] and "unnamed" in source["reason"]
    assert tiny.call("m.so") == 7
    assert statuses(build(tiny, f"{call} + 1", *more)[0]) == ["ran"]
    assert tiny.call("m.so") == 8
    assert statuses(build(tiny, f"{call} + 2", *more, "-DOTHER")[0]) == ["ran", "ran"]


def test_a_symbol_that_is_lacking_anyway_does_not_end_narrowing(tiny):
    tiny.write("site/torch/include/hidden.h", "namespace at { int from_another_module(); }")
    supplied = "--link-flag=-Wl,-z,undefs"
    assert statuses(build(tiny, "at::from_another_module()", supplied)[0]) == ["ran", "ran"]
    report, source = build(tiny, "at::from_another_module() + 1", supplied)
    assert source["narrowed"] and statuses(report) == ["ran"]


@pytest.mark.parametrize("mistake", ["at::Tensor().valeu", "oops", "at::Queue().rarely()", "1 +"])
def test_a_users_mistake_is_shown_after_one_compile(tiny, mistake):
    message, compiles = failed_build(tiny, mistake)
    assert compiles == ["failed"]
    assert "m.cpp:3:" in message and f"return {mistake};" in message


def test_an_error_that_could_be_narrowings_gets_one_plain_compile(tiny):
    tiny.write("site/torch/include/hidden.h", "template <class T> int f() { return T::absent; }")
    message, compiles = failed_build(tiny, "f<int>()")
    assert compiles == ["failed", "failed"] and "absent" in message


def test_an_error_about_a_name_that_was_left_out_is_not_blamed_on_the_user(tiny):
    tiny.write("site/torch/include/hidden.h", "#include <bitset>\n")
    report, source = build(tiny, "std::_Base_bitset<1>(3)._M_w")
    assert not source["narrowed"] and statuses(report) == ["failed", "ran"]
    assert tiny.call("m.so") == 3


def test_a_newer_torch_is_narrowed_if_its_headers_pass_and_doctor_says_which(tiny):
    def doctor():
        done = tiny.gpubuild(
            "doctor", "--json", env=SITE | {"GPUBUILD_BACKEND": "cpu"}, status=None
        )
        return json.loads(done.stdout)["torch"]["narrowing"]

    tiny.write("site/torch/version.py", "__version__ = '2.99.0'")
    assert build(tiny, "at::Tensor{3}.value")[1]["narrowed"] and doctor().startswith("on")
    tiny.write("site/torch/include/c10/new.h", "#pragma once\nimport c10.core;\n")
    report, source = build(tiny, "at::Tensor{3}.value")
    assert not source["narrowed"] and tiny.call("m.so") == 3
    assert any("2.99.0" in note and "c10/new.h" in note for note in report["notes"])
    assert doctor().startswith("off") and "modules" in doctor()


def test_a_crash_of_the_tool_is_a_warning_and_the_source_is_compiled_as_written(tiny):
    # The tool runs after the preprocessor in the same folder, and cannot do without this input.
    wrapper = '#!/bin/sh\nrm -f "$TMPDIR/torch-layout.json"\nexec g++ "$@"\n'
    tiny.write("careless-g++", wrapper).chmod(0o755)
    report = tiny.build(*arguments(tiny, "7"), env=SITE | {"CXX": tiny.root / "careless-g++"})
    assert not report["sources"][0]["narrowed"] and tiny.call("m.so") == 7
    assert any("narrowing crashed on m.cpp" in note for note in report["notes"])
