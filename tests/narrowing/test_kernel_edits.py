"""The host half of a narrowed CUDA source has no kernel bodies, so a kernel edit spares it."""

import random

import pytest
from tiny_torch import write_torch

HEADERS = {
    "ops.h": """
        namespace torch {
        __host__ __device__ inline int twice(int x) { return 2 * x; }
        __host__ __device__ inline int thrice(int x) { return 3 * x; }
        template <class T> __device__ T table[2] = {5, 6};
        }
    """
}
SOURCE = """\
#include <torch/extension.h>
using namespace torch;
static __device__ int counter;
__constant__ int constants[2];
__managed__ int managed;
template <int N> __global__ void other(int* x) { *x = N; }
template <class T> __global__ void scale(T* x) { STATEMENT }
extern "C" int answer() { return scale<int><<<1, 1>>>(nullptr), __builtin_LINE(); }
"""
STATEMENTS = [
    "*x = twice(*x);",
    "*x += thrice(*x);",
    "*x = ++counter + constants[1] + managed;",
    "static __device__ int calls; *x = ++calls;",
    "*x = table<T>[*x];",
    "*x = [=] { struct Local { int value; }; return Local{*x}.value; }();",
    "*x = 1;\n*x += x[1];",
    "",
]


def build(work, statement, *options, flags=()):
    """The steps that ran, as tools and their targets, and the library."""
    work.write("k.cu", SOURCE.replace("STATEMENT", statement))
    words = ("compile", "k.cu", "--binding", "torch", "--arch", "9.0", "-o", "k.so", *options)
    report = work.build(*words, "--", *flags, env={"PYTHONPATH": "site"})
    assert report["sources"][0]["narrowed"], report["sources"][0]["reason"]
    tools = [step["tool"] for step in report["steps"] if step["status"] == "ran"]
    return tools, (work.root / "k.so").read_bytes()


@pytest.fixture
def tiny(work):
    return write_torch(work, HEADERS)


def test_an_edit_to_a_template_that_names_more_of_torch_needs_only_device_steps(tiny):
    _, first = build(tiny, STATEMENTS[0])
    tools, edited = build(tiny, STATEMENTS[1])
    assert edited != first and "cicc" in tools
    assert "cudafe++" not in tools and "compile" not in tools


@pytest.mark.slow
def test_relocatable_code_keeps_its_bodies(tiny):
    build(tiny, STATEMENTS[0], "--rdc")
    assert "cudafe++" in build(tiny, "other<3><<<1, 1>>>(x);", "--rdc")[0]


@pytest.mark.slow
def test_after_any_edits_it_equals_a_clean_build_and_the_source_as_written(tiny):
    flags = ("-Werror=reorder", "-Xcompiler=-Wall,-Werror")
    for statement in random.Random(1).sample(STATEMENTS, len(STATEMENTS)):
        _, incremental = build(tiny, statement, flags=flags)
        assert incremental == build(tiny, statement, "--no-cache", "--verify", flags=flags)[1]
        assert tiny.call("k.so") == 8 + statement.count("\n")


@pytest.mark.slow
def test_an_error_in_a_body_is_still_shown(tiny):
    tiny.write("k.cu", SOURCE.replace("STATEMENT", "*x = misspelled;"))
    words = ("compile", "k.cu", "--binding", "torch", "--arch", "9.0", "-o", "k.so")
    said = tiny.gpubuild(*words, env={"PYTHONPATH": "site"}, status=1).stderr
    assert "k.cu(7)" in said and "misspelled" in said
