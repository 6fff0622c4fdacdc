import json

import pytest

from support import ran

KERNEL = """
    namespace { __global__ void fill(int* out) { *out = 1; } }
    static int calls;
    extern "C" void launch(int* out) { fill<<<1, 1>>>(out); }
    extern "C" int count() { return ++calls; }
    """


@pytest.mark.slow
def test_a_new_name_or_macro_compiles_only_the_sources_that_use_it(work):
    work.write("k.cu", KERNEL)
    work.write("m.cpp", 'extern "C" int answer() { return TILE; }')
    said = work.python("""
        import gpubuild
        def load(name, tile):
            return gpubuild.load(name, ["k.cu", "m.cpp"], binding="none", arch="8.0",
                                 macros=f"TILE={tile}", report=f"{name}.json")
        a, b, c = load("a", 1), load("b", 1), load("c", 2)
        print(a.count(), a.count(), b.count(), c.count(), b.answer(), c.answer())
    """)
    assert said == "1 2 1 1 1 2"

    def compiled(name):
        steps = ran(json.loads((work.root / f"{name}.json").read_text()))
        return {
            step["source"] for step in steps if step["tool"] not in ("preprocess", "stamp", "link")
        }

    assert [compiled(name) for name in "abc"] == [{"k.cu", "m.cpp"}, set(), {"m.cpp"}]
