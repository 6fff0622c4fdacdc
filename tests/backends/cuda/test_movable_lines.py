"""The text tool that takes line numbers out of nvcc's host pass."""

import pytest

from gpubuild.backends.cuda.movable_lines import make_movable

KERNEL = "__attribute__((global)) void k() {BODY}"


def movable(after, body="", before=""):
    code = f"{before}{KERNEL.replace('BODY', body)}\n{after}\n"
    return make_movable(f'# 0 "src/k.cu"\n# 1 "src/k.cu"\n{code}', "t")


@pytest.mark.parametrize(
    "code",
    [
        'fail(__func__, "src/k.cu", static_cast<uint32_t>(N), "x");',
        'check(e, "src/k.cu", __func__, static_cast<uint32_t>(N), true);',
        'throw Error({__func__, "src/k.cu", static_cast<uint32_t>(N)}, "x");',
        'printf("%s:%d", "src/k.cu", N);',
        'std::cerr << "src/k.cu" << ":" << N << std::endl;',
        'fail("src/k.cu"\n# N "src/k.cu" 3 4\n, N);',
    ],
)
def test_the_text_does_not_depend_on_the_length_of_a_kernel(code):
    short, lines = movable(code.replace("N", "2"))
    long, moved = movable(code.replace("N", "42"), '\n# 41 "src/k.cu"\n')
    assert short == long
    assert (lines.numbers, moved.numbers) == (["2"], ["42"])
    assert moved.restored("src/k.cu:10000001:5: at line 10000000") == "src/k.cu:42:5: at line 41"


@pytest.mark.parametrize(
    "code",
    [
        'f("src/k.cu", 2 + x);',
        'f("src/k.cu", 2.5);',
        'f("src/k.cu", 2u);',
        'f("src/k.cu", 02);',
        'f("other.h", 2);',
        'Place place{"src/k.cu", 2};',
        r'f("\"src/k.cu\", 2)");',
        'f(R"x("src/k.cu", 2))x");',
    ],
)
def test_other_numbers_stay(code):
    text, lines = movable(code)
    assert code in text and not lines.numbers


@pytest.mark.parametrize(
    ("before", "after", "moves"),
    [
        ("int current(int line = __builtin_LINE());", "", True),
        ("It::It() : current(0) {} int current(int = __builtin_LINE());", "concurrent();", True),
        ("int current(int line = __builtin_LINE());", "current();", False),
        ("int current(int = __builtin_LINE()); void log(int = Place :: current());", "", False),
        ("void log(int line = __builtin_LINE());", "", False),
        ("", "auto here = __builtin_source_location();", False),
    ],
)
def test_markers_stay_real_if_the_compiler_may_be_asked_for_a_line(before, after, moves):
    assert bool(movable(after, before=before)[1].section_starts) == moves


def test_kernels_with_bodies_and_those_of_system_headers_start_no_section():
    assert not movable("", body="*x = 1;")[1].section_starts
    assert not movable("", before='\n# 1 "cub.cuh" 1 3\n')[1].section_starts


def test_a_pragma_outlasts_its_body():
    assert "\n#pragma pack(1)\n" in movable("", body="\n#pragma pack(1)\n")[0]
