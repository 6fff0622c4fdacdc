"""A library that a release built for GPUBUILD_NO_JIT=1 is still found, with no compiler.

Other caches may miss and cost only time. A miss here stops a program in production. If these
tests fail after a field was added to `Options`, `Settings` or `Source`, the text of the key has
changed: keep the old text for calls that do not use the new field, and do not record again.

The key holds three things that differ between machines, and the tests hold each still. The child
process takes on the recorded EXT_SUFFIX, which is safe as no library here uses Python's API. Torch
is the stand-in. Paths go through /proc/self/cwd.
"""

import os
import sysconfig
from pathlib import Path

import pytest
from compatibility.harness import RELEASES, Project, read, recorded

pytestmark = pytest.mark.skipif(
    sysconfig.get_platform() != "linux-x86_64", reason="the libraries are for Linux on x86-64"
)


@pytest.fixture
def project(tmp_path, release):
    made = Project(tmp_path)
    made.add(RELEASES[release] / "built-ahead", "cache")
    return made


@pytest.fixture
def load(project, release):
    facts = read(RELEASES[release] / "release.json")
    # One library has a kernel, and so needs the CUDA runtime, which comes with torch's wheels.
    runtimes = Path(sysconfig.get_path("platlib")).glob("nvidia/*/lib")
    env = {
        "GPUBUILD_NO_JIT": "1",
        "PATH": "/nonesuch",
        "CXX": "/nonesuch",
        "CUDACXX": "/nonesuch",
        "LD_LIBRARY_PATH": os.pathsep.join([*map(str, runtimes), os.getenv("LD_LIBRARY_PATH", "")]),
    }
    return lambda name, **more: project.jit(facts["calls"][name], facts["ext_suffix"], env | more)


@pytest.mark.parametrize(("release", "name"), recorded("release.json", "calls"))
def test_the_same_call_loads_it(load, name):
    assert load(name) == "42"


@pytest.mark.parametrize("release", RELEASES)
def test_build_options_are_not_compared_and_sources_may_be_absent(project, load):
    (project.root / "answer.cpp").unlink()
    (project.root / "include/base.h").unlink()
    assert load("load", GPUBUILD_ARCH="9.0", GPUBUILD_DEBUG="1") == "42"


@pytest.mark.parametrize("release", RELEASES)
def test_a_source_that_has_changed_since_is_refused(project, load):
    project.write("answer.cpp", 'extern "C" int answer() { return 7; }\n')
    refusal = load("load")
    assert refusal.startswith("BuildError") and "answer.cpp" in refusal
