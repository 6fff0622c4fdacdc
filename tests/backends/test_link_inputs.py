"""The links that clang and icpx drive are cached, and see a library that only the linker finds."""

import pytest

from support import ran

pytestmark = pytest.mark.backends

ANSWER = 'extern "C" int part();\nextern "C" int answer() { return part(); }\n'


def follows_its_library(work, source, *options):
    work.write(source, ANSWER)
    work.write("lib/libouter.so", "INPUT(-linner)\n")
    command = ("compile", source, "-o", "a.so", "--link-flag=-Wl,-Llib,-louter", *options)
    for value in (1, 2):
        work.write("part.c", f"int part(void) {{ return {value}; }}\n")
        work.run("cc", "-fPIC", "-c", "part.c")
        work.run("ar", "rcs", "lib/libinner.a", "part.o")
        work.build(*command)
        assert work.call("a.so") == value
    return not ran(work.build(*command))


def test_a_hip_link_with_relocatable_device_code(work, rocm):
    options = ("--backend", "hip", "--arch", "gfx90a", "--", "-fgpu-rdc")
    assert follows_its_library(work, "a.hip", *options)


def test_a_sycl_link(work, oneapi):
    assert follows_its_library(work, "a.sycl", "--backend", "sycl")
