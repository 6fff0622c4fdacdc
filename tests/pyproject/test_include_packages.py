"""`include-packages`: headers from installed Python packages."""

import os
import re
import shlex
import sys
import zipfile

import numpy
import pytest
from migrate_support import replace_script, write_script
from table_support import HEAD, MODULE, SOURCES, Venv, answer, link_gpubuild, project

from gpubuild.environment import Environment
from gpubuild.machine.header_packages import include_folders, package_folders
from gpubuild.machine.python import Python
from gpubuild.model import Options
from gpubuild.pyproject.shipping.build_requires import build_requirements
from gpubuild.pyproject.table.source_tree import read_tree
from gpubuild.pyproject.table.switches import Switches


def install(work, site, distribution, files):
    info = f"{site}/{distribution.replace('-', '_')}-1.dist-info"
    for name, text in files.items():
        work.write(f"{site}/{name}", text)
    work.write(f"{info}/METADATA", f"Name: {distribution}\nVersion: 1\n")
    work.write(f"{info}/RECORD", "".join(f"{name},,\n" for name in files))


def using(work, item, header):
    project(work, f'include-packages = ["{item}"]')
    work.write("csrc/module.c", f"#include <Python.h>\n#include <{header}>\n{MODULE}")


@pytest.fixture
def target(work):
    """Another Python, and the variable that names it."""
    venv = Venv(work.root / "venv")
    return venv.site.relative_to(work.root), {"GPUBUILD_PYTHON": venv.python}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tvm-ffi", "site/tvm_ffi/include"),
        ("Apache_TVM-ffi", "site/tvm_ffi/include"),
        ("nvidia.cudnn", "site/nvidia/cudnn/include"),
        ("nvidia-cudnn-cu12", "site/nvidia/cudnn/include"),
        ("fetched", "pip-build-env-abcd1234/fetched/a/b/include"),
        ("only_ours", None),
    ],
)
def test_where_a_package_is_found(work, name, expected):
    headers = ("__init__.py", "include/tvm/a.h", "3rdparty/x/include/b.h")
    install(work, "site", "apache-tvm-ffi", {f"tvm_ffi/{each}": "" for each in headers})
    install(work, "site", "nvidia-cudnn-cu12", {"nvidia/cudnn/include/cudnn.h": ""})
    work.write("site/nvidia/nccl/include/nccl.h", "")
    work.write("first/tvm_ffi/include/no_package.h", "")
    work.write("ours/only_ours/include/a.h", "")
    for site in ("site", "pip-build-env-abcd1234"):
        install(work, site, "fetched", {"fetched/__init__.py": "", "fetched/a/b/include/c.hpp": ""})
    own, ours = ("first", "site"), ("ours", "pip-build-env-abcd1234")
    paths = (tuple(str(work.root / each) for each in group) for group in (own, ours))
    python = Python("python", (3, 12), (), ".so", "", *paths)
    found = include_folders(package_folders(python, name))
    assert found == ([work.root / expected] if expected else [])


def test_numpys_folder_is_migrated_and_builds(work):
    work.write("pk/__init__.py", "")
    work.write("m.c", f"#include <numpy/numpyconfig.h>\n#define ANSWER NPY_SIZEOF_DOUBLE\n{MODULE}")
    script = 'import numpy\nsetup(ext_modules=[Extension("pk._C", ["m.c"], [numpy.get_include()])])'
    write_script(work, script)
    (table,) = replace_script(work)["tool"]["gpubuild"]["extensions"]
    assert table == {"name": "pk._C", "sources": ["m.c"], "include-packages": ["numpy"]}
    work.gpubuild("build")
    assert answer(work) == numpy.float64().itemsize


@pytest.mark.slow
def test_another_folder_of_a_package_is_migrated_with_its_distribution(work):
    install(work, "site-packages", "acme-tools", {"acme/__init__.py": "", "acme/c/api.h": ""})
    write_script(
        work, 'import acme\nsetup(ext_modules=[Extension("a", ["a.c"], [acme.__path__[0] + "/c"])])'
    )
    path = os.pathsep.join([str(work.root / "site-packages"), os.environ.get("PYTHONPATH", "")])
    document = replace_script(work, env={"PYTHONPATH": path})
    assert document["tool"]["gpubuild"]["extensions"][0]["include-packages"] == ["acme/c"]
    assert document["build-system"]["requires"][1:] == ["acme-tools"]


@pytest.mark.follows("name the folder that holds them: include-packages")
@pytest.mark.slow
def test_each_fix_leads_on_and_an_upgrade_compiles_again(work, target):
    site, env = target
    using(work, "acme", "api.h")
    assert "acme is not installed for" in work.gpubuild("build", env=env, status=1).stderr
    install(work, site, "acme", {"acme/__init__.py": ""})
    assert "acme has no headers" in work.gpubuild("build", env=env, status=2).stderr
    work.write(f"{site}/acme/c/api.h", "#define ANSWER 1")
    refused = work.gpubuild("build", env=env, status=2).stderr
    using(work, re.search(r'include-packages = \["(.*)"\]', refused)[1], "api.h")
    for version in (1, 2):
        work.write(f"{site}/acme/c/api.h", f"#define ANSWER {version}")
        work.gpubuild("build", env=env)
        assert answer(work) == version


def test_an_isolated_build_fetches_only_names_that_are_certain(work, target):
    head = HEAD.replace('version = "1.0"', 'version = "1.0"\ndependencies = ["numpy<2", "Acme"]')
    items = '["numpy", "tvm_ffi", "acme/c", "guessed"]'
    project(work).write("pyproject.toml", f"{head}{SOURCES}include-packages = {items}")
    environment = Environment.current().with_variables(target[1])
    asked = build_requirements(read_tree(work.root), Options(), Switches(environment), environment)
    assert asked == ["numpy<2", "apache-tvm-ffi", "Acme"]


@pytest.mark.follows("{python.install_command} {known}")
@pytest.mark.slow
def test_the_advised_install_of_tvm_ffi_builds_and_links(work):
    venv = Venv(work.root / "venv", "pip")
    env = {"GPUBUILD_PYTHON": venv.python}
    project(work, 'include-packages = ["tvm-ffi"]\nlibraries = ["tvm_ffi"]\n', 'sources = "m.cc"\n')
    work.write(
        "m.cc",
        """
        #include <tvm/ffi/function.h>
        static int twice(int x) { return 2 * x; }
        TVM_FFI_DLL_EXPORT_TYPED_FUNC(twice, twice);
        """,
    )
    refused = work.gpubuild("build", env=env, status=1).stderr
    work.run(*shlex.split(re.search("fix: (.*)", refused)[1]))
    work.gpubuild("build", env=env)
    library = next(work.root.glob("pk/*.so"))
    code = f"import pk._C, tvm_ffi; print(tvm_ffi.load_module({str(library)!r}).twice(21))"
    assert work.run(venv.python, "-c", code).stdout == "42\n"


@pytest.mark.follows("add {what} to requires in", "install the distribution that provides {name}")
@pytest.mark.slow
@pytest.mark.parametrize("knows_target", [False, True])
def test_the_advice_for_a_package_that_is_not_well_known(work, tmp_path_factory, knows_target):
    with zipfile.ZipFile(work.root / "acme_tools-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("acme/include/api.h", "#define ANSWER 7")
        info = "acme_tools-1.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: acme-tools\nVersion: 1\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")
    using(work, "acme", "api.h")
    # The back end is on PYTHONPATH, so that the isolated build needs no index.
    backend = tmp_path_factory.mktemp("backend")
    link_gpubuild(backend)
    table = work.root / "pyproject.toml"
    table.write_text(table.read_text().replace('["gpubuild"]', "[]"))
    venv = Venv(work.root / ".target")
    install = (sys.executable, "-m", "uv", "pip", "install", "--python", venv.python)
    install += ("--no-cache", "--no-index", "--find-links", work.root)
    env = {"VIRTUAL_ENV": None, "CONDA_PREFIX": None, "PYTHONPATH": backend}
    if knows_target:
        env["GPUBUILD_PYTHON"] = venv.python
    said = " ".join(work.run(*install, ".", env=env, status=1).stderr.split())
    if not knows_target:
        assert "fix: add the distribution that provides acme to requires" in said
    else:
        assert "fix: install the distribution that provides acme, and add it to requires" in said
        work.run(*install, "acme-tools")
    table.write_text(table.read_text().replace("requires = []", 'requires = ["acme-tools"]'))
    work.run(*install, ".", env=env)
    assert work.run(venv.python, "-Ic", "import pk._C; print(pk._C.answer)").stdout == "7\n"
