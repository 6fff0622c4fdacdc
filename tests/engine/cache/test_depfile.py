import re

from hypothesis import given, settings
from hypothesis import strategies as st

from gpubuild.engine.cache.depfile import parse_depfile

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
# Make cannot spell a line break, nor a backslash at the end of a line.
names = st.text("ab./ \t\\#$:%*é中'\"", min_size=1, max_size=12).filter(lambda n: n[-1] != "\\")


def escape(name):
    spaced = re.sub(r"(\\*)([ \t])", r"\1\1\\\2", name)
    return spaced.replace("$", "$$").replace("#", "\\#")


@seeded
@given(st.lists(names, unique=True), st.sampled_from([" ", "  ", " \\\n ", " \\\r\n  "]))
def test_names_survive_escaping(listed, separator):
    assert parse_depfile(f"unit:{separator}{separator.join(map(escape, listed))}\n") == listed


@seeded
@given(st.text("ab: \t\\\r\n#$\0"))
def test_any_text_gives_distinct_names(text):
    found = parse_depfile(text)
    assert all(found) and len(set(found)) == len(found)


def test_phony_rules_add_nothing():
    assert parse_depfile("unit: a.cpp a.h\n\na.h:\nother : a.h b.h\n") == ["a.cpp", "a.h", "b.h"]


def test_what_a_real_compiler_writes(work):
    headers = ["a b.h", "c#d.h", "e$f.h", "g: h.h", "i\\ j.h", "k\\l.h", "é中.h", "m%n.h", "o\tp.h"]
    for index, name in enumerate(headers):
        work.write(name, f"int v{index};\n")
    work.write("a.c", "".join(f'#include "{name}"\n' for name in headers))
    listing = work.run("g++", "-MM", "-MT", "unit", "a.c").stdout
    assert parse_depfile(listing) == ["a.c", *headers]
