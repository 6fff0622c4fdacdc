"""Literals, line markers and brackets."""

import pytest

from gpubuild.backends.host import lexing
from gpubuild.backends.host.markers import (
    FOLDED_NEWLINE,
    fold_raw_strings,
    relocate,
    unfold_raw_strings,
)
from gpubuild.narrowing.tool.preprocessed import PreprocessedText


@pytest.mark.parametrize(
    "folded",
    [
        'a = R"(~#if 1~)";\nb;',
        'a = u8R"x(~)"~# 1 "f" 1~)x"_suffix;\nb;',
        'f("R\\"(", LR"(~)");\n")";',
        'a = "R"(\nb, c)"d";',
        'a = \'"\', R"(~)";\nb;',
        "a = 1'000, b = R\"(~')\";\n'c';",
        'a = NOT_R"(";\nb = ")";',
        'a = R"(R"x(~)", R"x(~)x";\nb;',
        '#pragma message R"(\na;',
    ],
)
def test_only_line_breaks_inside_raw_strings_are_folded(folded):
    text = folded.replace("~", "\n")
    assert fold_raw_strings(text) == folded.replace("~", FOLDED_NEWLINE)
    assert unfold_raw_strings(fold_raw_strings(text)) == text


def test_a_marker_in_a_raw_string_is_neither_moved_nor_followed():
    text = '# 1 "a.cpp"\nauto s = R"(\n# 1 "b.h" 1\n)";\n# 1 "c.h" 1\nint c;\n'
    moved = text.replace('"a.cpp', '"/top/a.cpp').replace('"c.h', '"/top/c.h')
    assert relocate(text, {"": "/top"}) == moved
    unit = PreprocessedText(fold_raw_strings(text))
    assert [file.path.rpartition("/")[2] for file in unit.files] == ["", "c.h"]
    assert unfold_raw_strings(unit.render(lambda file: False)) == text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('f("ones", x.y_2);', "f ones x y_2"),
        ('a\n# 12 "/torch/nn.h" 2 3\nb', "a b"),
        ("\n#pragma omp parallel if(at::busy())", "pragma omp parallel if at busy"),
        ("caf\xc3\xa9abs $sum", "caf abs sum"),
        (f'R"(a{FOLDED_NEWLINE}b)"', "R a b"),
    ],
)
def test_every_written_word_counts(text, expected):
    assert lexing.written_words(text) == set(expected.split())


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ('f("}\\"", \'{\');', "f( , );"),
        ("c == '\"' ? '\\'' : '\\x7d'", "c == ? :"),
        ('R"x(})")x" + u8"{"', "R + u8"),
        ("n = 1'000'000; }", "n = 1'000'000; }"),
        ('a\n#pragma once {\n  # 3 "f;"\nb', "a b"),
        ('struct __attribute__((__visibility__("default"))) S;', "struct S;"),
    ],
)
def test_masking_keeps_positions(text, left):
    masked = lexing.masked(text)
    assert len(masked) == len(text) and masked.split() == left.split()


@pytest.mark.parametrize(
    ("group", "rest"),
    [
        ("(a, (b))", " c)"),
        ("{ { } { { { { { } } } } } }", "}"),
        ("<a<b<c>>, (1 > 2)>", "> x"),
        ("<N < 3, M >= 2, 1 << 4>", " f()"),
        ("<auto (int) -> int, S{1 > 0}>", " x"),
    ],
)
def test_groups_nest_to_any_depth(group, rest):
    assert lexing.after_group(group + rest, 0) == len(group)


@pytest.mark.parametrize("text", ["(a", "{ { }", "<a<b>", "[["])
def test_an_open_group_is_unreadable(text):
    with pytest.raises(lexing.ParseError):
        lexing.after_group(text, 0)


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("", []),
        ("map<int, int> a, f(b, c), d = {1, 2}", ["map<int, int> a", "f(b, c)", "d = {1, 2}"]),
        ("A = 1 << 2, B = a < b, C", ["A = 1 << 2", "B = a < b", "C"]),
    ],
)
def test_lists_split_at_their_own_commas(text, items):
    assert lexing.split_at_commas(text) == items


def test_attributes_of_every_kind_are_removed():
    text = "[[a(1)]] alignas(8) int __attribute__((b((c)))) x[2] __asm__(  )"
    assert lexing.without_attributes(text).split() == ["int", "x[2]"]
