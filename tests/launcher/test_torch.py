"""Narrowing through the launcher, on a miniature torch that only the include path leads to."""

import os

import pytest
from launcher_support import EXPLAIN, answer, launch, listed, sessions
from tiny_torch import write_operators

INCLUDE = "site/torch/include"
WHOLE = """
namespace at {
template <class T> struct Whole { int unnamed() { return 7; } };
extern template struct Whole<int>;
}
"""


@pytest.fixture
def tiny(work):
    lists = write_operators(work, "first", "twice", "skipped")
    for header in work.root.glob(f"{INCLUDE}/ATen/ops/*_ops.h"):
        header.write_text(f"// {header.name}\n")  # gcc lists only one of two equal headers
    work.write(f"{INCLUDE}/ATen/Whole.h", WHOLE)
    includes = "".join(f"#include <{name}>\n" for name in (*lists, "ATen/Whole.h"))
    work.write(f"{INCLUDE}/torch/extension.h", includes)
    work.write("site/torch/version.py", "")
    return work


def command(tiny, name, code, *flags, compiler="g++"):
    tiny.write(name, f"#include <torch/extension.h>\n{code}\n")
    return compiler, "-fPIC", "-isystem", tiny.root / INCLUDE, *flags, "-c", name


def returning(expression):
    return f'extern "C" int answer() {{ return {expression}; }}'


def test_the_depfile_has_the_operators_that_were_skipped(tiny):
    argv = command(tiny, "a.cpp", returning("at::twice(4)"), "-MD")
    tiny.run(*argv)
    expected = listed(tiny, "a.d")
    skipped = tiny.root / INCLUDE / "ATen/ops/skipped.h"
    assert str(skipped) in expected
    said = launch(tiny, *argv, env={"GPUBUILD_VERIFY": "1", **EXPLAIN})
    assert "a.cpp (narrowed: " in said and "verified a.cpp" in said
    assert listed(tiny, "a.d") == expected
    assert launch(tiny, *argv) == "" and sessions() == 1
    assert answer(tiny, "a.o") == 8
    skipped.write_text("#include <read-after-all.h>\n")
    assert "read-after-all.h" in launch(tiny, *argv, status=1)


def test_an_instantiation_keeps_the_members_that_only_another_object_names(tiny):
    said = launch(tiny, *command(tiny, "b.cpp", "template struct at::Whole<int>;"), env=EXPLAIN)
    assert "as written: it instantiates torch's Whole" in said
    own = "template <class T> struct Own {}; template struct Own<at::Whole<char>>;"
    # The first compile learns that the member is not narrowing's loss, and the next is narrowed.
    for more in (0, 1):
        code = own + returning(f"at::Whole<int>().unnamed() + {more}")
        said = launch(tiny, *command(tiny, "a.cpp", code), env=EXPLAIN)
        assert ("(narrowed: " in said.splitlines()[-1]) == bool(more)
    assert answer(tiny, "a.o", "b.o") == 8


def test_an_lto_objects_symbols_are_checked_too(tiny):
    code = returning("at::Whole<int>().unnamed()")
    said = launch(tiny, *command(tiny, "a.cpp", code, "-flto"), env=EXPLAIN)
    assert "the object left _ZN2at5WholeIiE7unnamedEv unresolved" in said


@pytest.mark.toolchains
def test_clang_narrows_unless_its_object_is_bitcode(tiny, toolchain):
    clang = toolchain("libclang") / "bin/clang++"
    argv = command(tiny, "a.cpp", returning("at::twice(2)"), compiler=clang)
    assert "(narrowed: " in launch(tiny, *argv, env=EXPLAIN)
    assert answer(tiny, "a.o") == 4
    os.remove(tiny.root / "a.o")
    assert "(as written: " in launch(tiny, *argv, "-flto", env=EXPLAIN)
    assert (tiny.root / "a.o").read_bytes().startswith(b"BC")
