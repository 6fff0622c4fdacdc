"""Code that would still compile, and mean something else, if the wrong declaration were left out.

Each case is a source of its own, so that one case's names cannot keep a declaration for another.
The right values come from all of them in one source, built as written.
"""

import functools
import json
from pathlib import Path

import pytest

from support import Workspace

CASES = {path.stem: path for path in sorted(Path(__file__).with_name("cases").glob("*.cpp"))}
# Each case costs a compile of torch's headers, so every commit runs only these.
QUICK = ("aliases", "operators", "overload")
SLOW = tuple(name for name in CASES if name not in QUICK)
pytestmark = pytest.mark.xdist_group("narrowing dangers")


def build_and_call(work, names, output, *arguments):
    """Return what each case's function returns, and the report's entry for each source."""
    cache = {"GPUBUILD_CACHE_DIR": work.root / "cache"}
    report = work.build(
        "compile", "--binding", "torch", "-o", output, *arguments, "--", "-O0", env=cache
    )
    values = work.python(f"""
        import ctypes, json, torch
        library = ctypes.CDLL("./{output}")
        print(json.dumps({{name: getattr(library, name)() for name in {names}}}))
    """)
    return json.loads(values), {Path(each["path"]).stem: each for each in report["sources"]}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    @functools.cache
    def build(names):
        work, cases = Workspace(tmp_path_factory.mktemp("dangers")), [CASES[each] for each in names]
        work.write("all.cpp", "".join(f'#include "{case}"\n' for case in cases))
        written, sources = build_and_call(work, names, "written.so", "all.cpp", "--no-narrow")
        assert not sources["all"]["narrowed"]
        narrow, sources = build_and_call(work, names, "narrow.so", *cases)
        return written, narrow, sources

    return build


@pytest.mark.parametrize("name", [*QUICK, *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_narrowed_code_means_the_same(builds, name):
    written, narrow, sources = builds(QUICK if name in QUICK else SLOW)
    assert sources[name]["narrowed"] and "unused functions" in sources[name]["reason"]
    assert narrow[name] == written[name]
