"""`[build-system]`, `[project]` and `[tool.setuptools]`."""

import email
import re
import sys
import zipfile

import pytest
import tomli
from migrate_support import replace_script, write_script
from table_support import MODULE, answer

from gpubuild.pyproject.migrate.changes import changes_for
from gpubuild.pyproject.migrate.edit import with_changes
from gpubuild.pyproject.migrate.recording import RecordedPackage
from support import REPOSITORY

REQUIREMENT = f"gpubuild @ {REPOSITORY.as_uri()}"
SMALL = """
    setup(
        name="other", version="2.0+cu130", install_requires=["six"], packages=["pk"],
        ext_modules=[Extension("pk._C", ["m.c"])],
    )
"""


def small_project(work, pyproject):
    work.write("pk/__init__.py", "")
    work.write("m.c", MODULE)
    write_script(work, SMALL)
    return work.write("pyproject.toml", pyproject)


def wheel_of(work):
    work.gpubuild("build", "--wheel", "dist")
    return zipfile.ZipFile(next(work.root.glob("dist/*.whl")))


def test_the_wheel_has_what_the_script_and_its_cfg_said(work):
    for name in ("__init__.py", "sub/__init__.py", "table.json", "notes.txt"):
        work.write(f"python/pk/{name}", "")
    work.write("python/single.py", "")
    work.write("bin/tool", "#!python\n")
    work.write("m.c", MODULE)
    work.write("README.md", '# "é"\n\nText.\n')
    work.write(
        "setup.cfg",
        """
        [metadata]
        version = 1.2
        long_description = file: README.md
        [options]
        python_requires = >=3.9
        install_requires =
            six>=1  # a comment
        """,
    )
    write_script(
        work,
        """
        from setuptools import find_packages
        setup(
            name="my.pk",
            author="A, B", author_email="a@example.org, b@example.org",
            license="MIT", classifiers=["License :: OSI Approved :: MIT License"],
            project_urls={"Bug tracker": "https://example.org"},
            extras_require={"test": "pytest", ':python_version < "3.9"': ["old"]},
            entry_points='''
                [console_scripts]
                pk = pk:main
                [pk.plugins]
                First = pk.sub:first
            ''',
            package_dir={"": "python"}, packages=find_packages("python"), py_modules=["single"],
            package_data={"": ["*.json"]}, scripts=["bin/tool"],
            setup_requires=["torch", "ninja"],
            ext_modules=[Extension("pk._C", ["m.c"])],
        )
        """,
    )
    assert replace_script(work)["build-system"]["requires"][0] == REQUIREMENT
    assert "torch" not in (work.root / "pyproject.toml").read_text()
    (work.root / "setup.cfg").unlink()
    wheel = wheel_of(work)
    names = set(wheel.namelist())
    assert names >= {"pk/sub/__init__.py", "pk/table.json", "single.py"}
    assert "my_pk-1.2.data/scripts/tool" in names and "pk/notes.txt" not in names
    facts = email.message_from_string(wheel.read("my_pk-1.2.dist-info/METADATA").decode())
    assert facts.get_all("Requires-Dist") == [
        "six>=1",
        'old; python_version < "3.9"',
        'pytest; extra == "test"',
    ]
    assert facts["Author-email"] == "A <a@example.org>, B <b@example.org>"
    assert facts["Project-URL"] == "Bug tracker, https://example.org"
    assert (facts["Requires-Python"], facts["License-Expression"]) == (">=3.9", "MIT")
    assert facts.get_payload() == '# "é"\n\nText.\n'
    points = wheel.read("my_pk-1.2.dist-info/entry_points.txt").decode()
    assert "[console_scripts]\npk = pk:main" in points and "First = pk.sub:first" in points
    wheel.extractall(work.root / "site")
    assert answer(work, env={"PYTHONPATH": "site"}) == 42


@pytest.mark.follows("appending this to pyproject.toml is not enough")
@pytest.mark.slow
def test_an_existing_file_keeps_what_it_has(work):
    path = small_project(
        work,
        '''
        [build-system]  # how to build
        requires = [
            "torch>=2",
            "cython",
        ]

        [project]
        name = "pk"  # mine
        description = """
        [project]"""
        dynamic = ["version", "dependencies"]

        [tool.ruff]
        line-length = 90''',
    )
    printed = work.gpubuild("migrate")
    assert tomli.loads(path.read_text() + printed.stdout)["tool"]["gpubuild"]
    assert '#   version = "2.0"' in printed.stdout
    assert "run `gpubuild migrate --write`" in printed.stderr

    document = replace_script(work)
    assert document["build-system"] == {
        "requires": [REQUIREMENT, "cython"],
        "build-backend": "gpubuild.buildapi",
    }
    assert document["project"] == {
        "name": "pk",
        "description": "[project]",
        "dynamic": [],
        "version": "2.0",
        "dependencies": ["six"],
    }
    assert document["tool"]["ruff"] == {"line-length": 90}
    assert "# how to build" in path.read_text() and "# mine" in path.read_text()
    assert "pk-2.0.dist-info/METADATA" in wheel_of(work).namelist()


@pytest.mark.follows("run `gpubuild migrate >> pyproject.toml`")
@pytest.mark.slow
def test_a_file_that_cannot_be_edited_is_left_alone(work):
    path = small_project(work, 'project = {name = "pk"}\n')
    refused = work.gpubuild("migrate", "--write", status=2).stderr
    assert "gpubuild migrate >> pyproject.toml" in refused
    assert path.read_text() == 'project = {name = "pk"}\n'
    printed = work.gpubuild("migrate").stdout
    edits = re.findall(r"(?m)^#   (\S+ = .*)", printed)
    assert 'version = "2.0"' in edits
    path.write_text(path.read_text().replace("}", f", {', '.join(edits)}}}") + printed)
    assert "has extensions already" in work.gpubuild("migrate", "--write", status=2).stderr
    work.gpubuild("build")
    assert answer(work) == 42


@pytest.mark.slow
def test_pip_installs_the_printed_file_with_isolation(work):
    path = small_project(work, "")
    work.write("m.c", "#include <numpy/numpyconfig.h>\n" + MODULE)
    write_script(
        work, "import numpy\n" + SMALL.strip().replace('["m.c"]', '["m.c"], [numpy.get_include()]')
    )
    path.write_text(work.gpubuild("migrate").stdout)
    (work.root / "setup.py").unlink()
    work.run(sys.executable, "-m", "venv", "--without-pip", "empty")
    pip = (sys.executable, "-m", "pip", "--python", "empty/bin/python")
    work.run(*pip, "install", "--no-deps", ".", env={"PYTHONPATH": None})
    code = "import pk._C; print(pk._C.answer)"
    assert work.run("empty/bin/python", "-I", "-c", code).stdout == "42\n"


def test_a_version_from_git_stays_dynamic(tmp_path):
    package = RecordedPackage(name="pk", use_scm_version=True, setup_requires="setuptools_scm")
    changes = changes_for({}, package, tmp_path, REQUIREMENT, (), print)
    document = tomli.loads(with_changes("", changes))
    assert document["project"] == {"name": "pk", "dynamic": ["version"]}
    assert document["tool"]["setuptools_scm"] == {}
    assert "setuptools-scm>=8" in document["build-system"]["requires"]
