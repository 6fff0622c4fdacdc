"""Scripts that name their files by absolute paths, which setuptools refuses to package."""

import sys
import tarfile
import zipfile

import pytest
from gpuless_torch import write_gpuless_torch

from gpubuild.torch._file_list import within
from support import Workspace

SETUP = """
    from pathlib import Path
    from setuptools import setup
    from gpubuild.torch import BuildExtension, CppExtension
    here = Path(__file__).resolve().parent
    sources = [here / "csrc/m.cpp", here.parent / "common/base.cpp"]
    depends = [str(here / "csrc/m.h"), str(here.parent / "common/base.cpp")]
    setup(
        name="p", version="1", packages=["p"], include_package_data=True,
        ext_modules=[CppExtension("p.m", sources, depends=depends)],
        cmdclass={"build_ext": BuildExtension.with_options(no_python_abi_suffix=True)},
    )
"""


@pytest.fixture
def hook(work):
    work.write("common/base.cpp", "int base() { return 40; }")
    project = Workspace(work.root / "project")
    project.write("setup.py", SETUP)
    project.write("p/__init__.py", "")
    project.write("csrc/m.h", "int base();")
    project.write("csrc/m.cpp", '#include "m.h"\nextern "C" int answer() { return base() + 2; }')
    # What a failed attempt without gpubuild leaves behind.
    project.write("p.egg-info/SOURCES.txt", f"setup.py\n{project.root}/csrc/m.cpp\n")
    env = write_gpuless_torch(work)

    def call(name):
        code = f"from setuptools import build_meta; build_meta.{name}('../dist')"
        return project.run(sys.executable, "-c", code, env=env).stderr

    return call


def test_wheel(work, hook):
    hook("build_wheel")
    zipfile.ZipFile(*work.root.glob("dist/*.whl")).extractall(work.root / "out")
    assert work.call("out/p/m.so") == 42


@pytest.mark.slow
def test_editable(work, hook):
    hook("build_editable")
    assert work.call("project/p/m.so") == 42


@pytest.mark.slow
def test_sdist(work, hook):
    assert f"the sdist lacks {work.root}/common/base.cpp" in hook("build_sdist")
    with tarfile.open(*work.root.glob("dist/*.tar.gz")) as sdist:
        names = {name for name in sdist.getnames() if name.endswith((".cpp", ".h"))}
    assert names == {"p-1/csrc/m.cpp", "p-1/csrc/m.h"}


def test_links_to_the_project_and_out_of_it(work):
    root = work.write("project/a.cpp", "").parent
    (work.root / "alias").symlink_to(root)
    (root / "vendored").symlink_to(work.write("elsewhere/b.cpp", "").parent)
    assert within(root, f"{work.root}/alias/a.cpp") == "a.cpp"
    assert within(root, f"{root}/vendored/b.cpp") == "vendored/b.cpp"
    assert within(root, "../elsewhere/b.cpp") is None
