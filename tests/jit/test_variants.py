"""Variants of one source under different names keep their static variables apart."""

import os
import shutil

import pytest

from support import REPOSITORY

STATICS = """
inline volatile int tile = TILE;
template <class T> struct Config { static inline volatile T rows = TILE; };
inline int& calls() { static int count = TILE; return count; }
inline thread_local volatile int lane = TILE;
extern "C" int answer() { return tile + Config<int>::rows + calls()++ + lane; }
"""
KERNEL = """
template <class T> __global__ void fill(T* out) { *out = TILE; }
extern "C" void launch(int* out) { fill<<<1, 1>>>(out); }
"""
LOAD = """
import gpubuild
def load(tile, source="m.cpp", **keywords):
    return gpubuild.load(f"m{tile}", source, binding="none", macros=f"TILE={tile}", **keywords)
"""


def answers(work, arguments="", env=None):
    code = f"""
variants = [load(tile, {arguments}) for tile in (10, 20, 30)]
print(*(each.answer() for each in (*variants, load(20, {arguments}))))"""
    return work.python(LOAD + code, env=env)


def test_variants_have_their_own_statics_when_built_and_when_built_ahead(work):
    work.write("m.cpp", STATICS)
    assert answers(work) == "40 80 120 81"
    assert answers(work, env={"GPUBUILD_NO_JIT": "1", "CXX": "/no/compiler"}) == "40 80 120 81"


def test_a_variable_of_a_linked_library_stays_shared(work):
    work.write("registry.h", "inline int registered = 0;\nint count();")
    work.write("registry.cpp", '#include "registry.h"\nint count() { return registered; }')
    work.run("c++", "-std=c++17", "-shared", "-fPIC", "registry.cpp", "-o", "libregistry.so")
    work.write(
        "m.cpp",
        """
        #include "registry.h"
        inline volatile int tile = TILE;
        extern "C" int answer() { ++registered; return tile + count(); }
        """,
    )
    env = {"LD_LIBRARY_PATH": work.root}
    assert answers(work, "libraries='registry', library_dirs='.'", env) == "11 22 33 24"


@pytest.mark.slow
def test_cuda_variants(work):
    work.write("m.cu", STATICS + KERNEL)
    assert answers(work, "'m.cu', arch='9.0'") == "40 80 120 81"


@pytest.mark.toolchains
def test_variants_from_clang(work):
    folders = [str(REPOSITORY / ".toolchains/llvm/usr/lib/llvm-19/bin"), os.environ["PATH"]]
    if not (clang := shutil.which("clang++", path=os.pathsep.join(folders))):
        pytest.skip("needs clang")
    work.write("m.cpp", STATICS)
    assert answers(work, env={"CXX": clang}) == "40 80 120 81"


@pytest.mark.slow
def test_variants_through_the_drop_in(work):
    work.write("m.cpp", STATICS)
    said = work.python("""
        import ctypes
        from gpubuild.torch import load
        for tile in (10, 20):
            path = load(f"m{tile}", "m.cpp", [f"-DTILE={tile}"], is_python_module=False)
            print(ctypes.CDLL(path).answer())
    """)
    assert said.split() == ["40", "80"]
