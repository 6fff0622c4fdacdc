"""Code that would still compile, and mean something else, if the wrong declaration were left out.

Each case is a source of its own, so that one case's names cannot keep a declaration for another.
The right values come from all of them in one source, built as written.
"""

import json
from pathlib import Path

import pytest

from support import Workspace

CASES = sorted(Path(__file__).with_name("cases").glob("*.cpp"))
NAMES = [case.stem for case in CASES]
pytestmark = pytest.mark.xdist_group("narrowing dangers")


def build_and_call(work, output, *arguments):
    """Return what each case's function returns, and the report's entry for each source."""
    cache = {"GPUBUILD_CACHE_DIR": work.root / "cache"}
    report = work.build(
        "compile", "--binding", "torch", "-o", output, *arguments, "--", "-O0", env=cache
    )
    values = work.python(f"""
        import ctypes, json, torch
        library = ctypes.CDLL("./{output}")
        print(json.dumps({{name: getattr(library, name)() for name in {NAMES}}}))
    """)
    return json.loads(values), {Path(each["path"]).stem: each for each in report["sources"]}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    work = Workspace(tmp_path_factory.mktemp("dangers"))
    work.write("all.cpp", "".join(f'#include "{case}"\n' for case in CASES))
    written, sources = build_and_call(work, "written.so", "all.cpp", "--no-narrow")
    assert not sources["all"]["narrowed"]
    narrow, sources = build_and_call(work, "narrow.so", *CASES)
    return written, narrow, sources


@pytest.mark.parametrize("name", NAMES)
def test_narrowed_code_means_the_same(builds, name):
    written, narrow, sources = builds
    assert sources[name]["narrowed"] and "unused functions" in sources[name]["reason"]
    assert narrow[name] == written[name]
