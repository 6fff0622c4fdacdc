"""A kernel that gains or loses lines spares the host half, and every line number stays right."""

import random
import re

import pytest
from tiny_torch import write_torch

HEADERS = {
    "check.h": r"""
        #include <cstdint>
        #include <cstdlib>
        #include <cstring>
        namespace c10 {
        inline int fail(const char*, const char*, uint32_t line, const char* message = "") {
          const char* colon = std::strrchr(message, ':');
          return colon && std::atoi(colon + 1) != int(line) ? -1 : line;
        }
        struct SourceLocation {
          static constexpr int current(int line = __builtin_LINE()) { return line; }
        };
        }
        #define TEXT_(x) #x
        #define TEXT(x) TEXT_(x)
        #define CHECK() ::c10::fail(__func__, __FILE__, static_cast<uint32_t>(__LINE__))
        #define INTERNAL() ::c10::fail(__func__, __FILE__, static_cast<uint32_t>(__LINE__), \
            "x" " FAILED at " TEXT(__FILE__) ":" TEXT(__LINE__) \
            ", please report a bug to PyTorch. ", 0)
        namespace c10 {
        inline int fail(const char* f, const char* g, uint32_t line, const char* message, int) {
          return fail(f, g, line, message);
        }
        }
    """
}
SOURCE = """\
#include <torch/extension.h>
#include <cstdio>
[[deprecated]] inline void old() {}
constexpr int second(const char*, int line) { return line; }
__global__ void plain(int* x) { FIRST }
__device__ void report() { printf("%s:%d", __FILE__, __LINE__); }
template <class T> __global__ void scale(T* x) {
  SECOND
}
extern "C" int answer() {
  plain<<<1, 1>>>(nullptr), scale<int><<<1, 1>>>(nullptr);
  return EXPRESSION; // here
}
"""
WORDS = ("compile", "k.cu", "--binding", "torch", "--arch", "9.0", "-o", "k.so")
SITE = {"PYTHONPATH": "site"}
ALL_KINDS = "(CHECK() + INTERNAL() + second(__FILE__, __LINE__)) / 3"


@pytest.fixture
def tiny(work):
    return write_torch(work, HEADERS)


def write(work, expression, first="*x = 1;", second="*x = 2;"):
    """Give the line of the expression."""
    text = SOURCE.replace("EXPRESSION", expression).replace("FIRST", first)
    work.write("k.cu", text := text.replace("SECOND", second))
    return text[: text.index("// here")].count("\n") + 1


def build(work, *more):
    report = work.build(*WORDS, *more, env=SITE)
    assert report["sources"][0]["narrowed"], report["sources"][0]["reason"]
    return {step["tool"] for step in report["steps"] if step["status"] in ("ran", "failed")}, report


def test_added_lines_need_only_device_steps_and_reach_the_messages(tiny):
    expression = f"old(), {ALL_KINDS}"
    write(tiny, expression)
    build(tiny)
    line = write(tiny, expression, "*x = 1;\n*x += 3;", "*x = 2;" + "\n" * 20 + "report();")
    tools, report = build(tiny)
    assert "cicc" in tools and not tools & {"cudafe++", "compile"}
    assert tiny.call("k.so") == line
    warnings = report["sources"][0]["warnings"]
    assert set(re.findall(r"k\.cu[:(]([0-9]+)[:)].*warning", warnings)) == {str(line)}
    assert f"k.cu:{line}:" in warnings  # as the host compiler writes it
    assert "gpubuild_lines" not in warnings


@pytest.mark.slow
@pytest.mark.parametrize(
    "expression",
    [
        "__LINE__",
        "c10::SourceLocation::current()",
        "[](int line = __builtin_LINE()) { return line; }()",
        "std::integral_constant<int, second(__FILE__, __LINE__)>::value",
        'sizeof(R"(k.cu", 99))") - 11 + __LINE__',
    ],
)
def test_lines_that_cannot_move_are_compiled_again(tiny, expression):
    write(tiny, expression)
    build(tiny)
    line = write(tiny, expression, "*x = 1;\n")
    assert "compile" in build(tiny)[0]
    assert tiny.call("k.so") == line
    assert not build(tiny)[0]  # a failed attempt is not repeated


@pytest.mark.slow
def test_after_any_edits_it_equals_a_clean_build_and_verifies(tiny):
    chance = random.Random(2)
    pieces = ["*x += 1;", "\n", "\n" * 9, "/*\n*/", 'printf(R"(a\nb)");', "\n#if 0\n\n#endif\n"]
    for _ in range(5):
        line = write(tiny, ALL_KINDS, *("".join(chance.choices(pieces, k=4)) for _ in range(2)))
        build(tiny)
        incremental = (tiny.root / "k.so").read_bytes()
        assert tiny.call("k.so") == line
        build(tiny, "--no-cache", "--verify")
        assert incremental == (tiny.root / "k.so").read_bytes()


@pytest.mark.slow
def test_an_error_of_the_host_compiler_is_at_its_real_line(tiny):
    line = write(tiny, "old(), CHECK()", "\n\n")
    said = tiny.gpubuild(*WORDS, "--", "-Xcompiler=-Werror", env=SITE, status=1).stderr
    assert f"k.cu:{line}:" in said
