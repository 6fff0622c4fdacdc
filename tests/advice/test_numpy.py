"""A source that includes numpy's headers, with no folder given for them."""

import re
import shlex

import pytest

SOURCE = '#include <numpy/numpyconfig.h>\nextern "C" int answer() { return NPY_SIZEOF_INT; }\n'


def typed(done):
    return re.search(r"^fix: .*?`(.*?)`", done.stderr, re.MULTILINE)[1]


def test_a_flag_names_the_folder(work):
    work.write("m.cpp", SOURCE)
    build = ("compile", "m.cpp", "-o", "m.so")
    work.gpubuild(*build, *shlex.split(typed(work.gpubuild(*build, status=1))))
    assert work.call("m.so") == 4


@pytest.mark.follows('add `include-packages = ["numpy"]`')
def test_a_table_names_the_package(work):
    work.write("m.cpp", SOURCE)
    table = '[[tool.gpubuild.extensions]]\nname = "m"\nbinding = "none"\nsources = ["m.cpp"]\n'
    work.write("pyproject.toml", table)
    work.write("pyproject.toml", table + typed(work.gpubuild("build", "--inplace", status=1)))
    work.gpubuild("build", "--inplace")
    assert work.call(next(work.root.glob("*m*.so"))) == 4
