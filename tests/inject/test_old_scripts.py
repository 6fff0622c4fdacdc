"""Scripts that were written for an older setuptools, and editable installs."""

import re
import shlex
import sys

import pytest
from table_support import MODULE, Venv
from tiny_torch import write_torch

from support import GPUBUILD, Workspace

SETUP = """
import setuptools
from torch.utils.cpp_extension import BuildExtension
{before}
extension = setuptools.Extension("{module}", ["m.c"])
setuptools.setup(
    name="sample", version="1", ext_modules=[extension], cmdclass={{"build_ext": BuildExtension}},
    {keywords}
)
"""
USES_DRY_RUN = """
class BuildExtension(BuildExtension):
    def run(self):
        from distutils.dir_util import mkpath
        mkpath(self.build_temp, dry_run=self.dry_run)
        super().run()
"""


def torch_files(work):
    """A torch whose own builder cannot be imported, so that only the drop-in can build."""
    write_torch(work, {})
    work.write("site/torch/__init__.py", "")
    work.write("site/torch/utils/__init__.py", "")
    work.write("site/torch/utils/cpp_extension.py", "raise SystemExit('not the drop-in')")
    return work.root / "site/torch"


@pytest.fixture
def target(work):
    venv = Venv(work.root / "venv", "setuptools")
    (venv.site / "torch").symlink_to(torch_files(work))
    return venv


def write_sample(work, before="", module="_C", keywords="py_modules=[]"):
    work.write("sample/setup.py", SETUP.format(before=before, module=module, keywords=keywords))
    work.write("sample/pyproject.toml", '[build-system]\nrequires = ["setuptools"]')
    work.write("sample/m.c", MODULE)
    return Workspace(work.root / "sample")


def answer(work, python, module="_C"):
    return work.run(python, "-I", "-c", f"import {module}; print({module}.answer)").stdout


@pytest.mark.parametrize(
    ("installer", "module", "keywords", "files"),
    [
        ("uv", "near._C", "packages=setuptools.find_packages()", ["near/util.py"]),
        pytest.param("pip", "near.deep._C", "", [], marks=pytest.mark.slow),
        pytest.param(
            *("uv", "near.deep._C", "packages=['near'], package_dir={'': 'src'}"),
            ["src/near/__init__.py"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_an_editable_extension_outside_the_packages(
    work, target, installer, module, keywords, files
):
    sample = write_sample(work, module=module, keywords=keywords)
    for name in files:
        sample.write(name, "")
    work.gpubuild("install", "--python", "venv", "--installer", installer, "-e", "sample")
    assert answer(work, target.python, module) == "42\n"


def test_develop_builds_through_gpubuild_even_without_pip(work, target):
    sample = write_sample(work, keywords="install_requires=['absent-from-every-index']")
    done = sample.gpubuild("run", "--", target.python, "setup.py", "develop", "--no-deps")
    assert "ran unchanged" not in done.stderr
    assert answer(work, target.python) == "42\n"


def test_other_failures_and_other_programs_get_no_older_setuptools(work, target):
    work.write("train.py", "import pkg_resources")
    work.write("setup.py", "import setuptools_absent")
    for script in ("train.py", "setup.py"):
        said = work.run(*GPUBUILD, "run", "--", target.python, script, status=1).stderr
        assert "ModuleNotFoundError" in said and "gpubuild:" not in said


@pytest.mark.slow
@pytest.mark.parametrize(
    ("installer", "before", "lent"),
    [
        ("pip", USES_DRY_RUN, ["setuptools<80"]),
        ("uv", "from pkg_resources.extern import packaging", ["setuptools<80", "setuptools<70"]),
    ],
    ids=["dry_run", "packaging"],
)
def test_install_lends_an_older_setuptools(work, target, installer, before, lent):
    write_sample(work, before)
    ours = list(target.site.glob("setuptools-*"))
    done = work.gpubuild("install", "--python", "venv", "--installer", installer, "./sample")
    assert re.findall(r"fetching (setuptools\S+) for this build", done.stderr) == lent
    assert answer(work, target.python) == "42\n"
    assert list(target.site.glob("setuptools-*")) == ours
    assert not (target.site / "pkg_resources").exists()


@pytest.mark.slow
def test_run_lends_an_older_setuptools(work, target):
    sample = write_sample(
        work, "import os; os.chdir('..'); import pkg_resources; os.chdir('sample')"
    )
    done = sample.gpubuild("run", "--", target.python, "setup.py", "develop")
    assert "fetching setuptools<80" in done.stderr
    assert answer(work, target.python) == "42\n"


@pytest.mark.slow
def test_the_fix_for_a_setuptools_that_cannot_be_fetched(work):
    work.run(sys.executable, "-m", "uv", "venv", "--python", sys.executable, "venv")
    python = work.root / "venv/bin/python"
    work.run(sys.executable, "-m", "uv", "pip", "install", "--python", python, "setuptools")
    (site,) = work.root.glob("venv/lib/*/site-packages")
    (site / "torch").symlink_to(torch_files(work))
    sample = write_sample(work, "import pkg_resources")
    build = ("run", "--", python, "setup.py", "build_ext", "--build-lib", site)
    offline = {"PIP_NO_INDEX": "1"}
    fix = sample.run(*GPUBUILD, *build, env=offline, status=1).stderr.splitlines()[-1]
    work.run(sys.executable, "-m", *shlex.split(fix.removeprefix("fix: ")))
    sample.gpubuild(*build, env=offline)
    assert answer(work, python) == "42\n"
