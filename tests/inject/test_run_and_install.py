"""`gpubuild run` and `gpubuild install` on an unedited setup.py."""

import sys
import sysconfig
import zipfile
from importlib import metadata
from pathlib import Path

import pytest

from support import GPUBUILD

SETUP = """
    import os
    from setuptools import setup
    options = {}
    if os.environ.get("WITH_EXTENSION"):
        from torch.utils import cpp_extension
        import helper
        macros = [("VALUE", os.environ["WITH_EXTENSION"]), ("BASE", helper.BASE)]
        options["ext_modules"] = [cpp_extension.CppExtension("m", ["m.cpp"], define_macros=macros)]
        command = cpp_extension.BuildExtension.with_options(no_python_abi_suffix=True)
        options["cmdclass"] = {"build_ext": command}
    setup(name="sample", version="1", py_modules=[], **options)
"""
BUILD = (sys.executable, "setup.py", "build_ext", "--inplace")


@pytest.fixture
def project(work):
    work.write("setup.py", SETUP)
    work.write("m.cpp", 'extern "C" int answer() { return BASE + VALUE; }')
    return work


def test_run_reaches_an_import_behind_a_variable(project):
    project.write("helper.py", "BASE = '40'")
    report = project.build("run", "--", *BUILD, env={"WITH_EXTENSION": "2"})
    assert [source["path"] for source in report["sources"]] == ["m.cpp"]
    assert project.call("m.so") == 42


def test_run_keeps_the_users_sitecustomize(project):
    env = {"PYTHONPATH": "site"}
    project.write("site/sitecustomize.py", "import sys; sys.theirs = 7")
    code = "import sys; print(sys.theirs)"
    assert project.gpubuild("run", "--", sys.executable, "-c", code, env=env).stdout == "7\n"


def test_run_leaves_other_commands_alone(project):
    assert "ran unchanged" in project.gpubuild("run", "--", *BUILD).stderr
    project.gpubuild("run", "--", sys.executable, "-c", "raise SystemExit(7)", status=7)
    assert "cannot run" in project.gpubuild("run", "--", "no-such-program", status=2).stderr


def write_wheel(folder, name, requires, code):
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(folder / f"{name}-1-py3-none-any.whl", "w") as wheel:
        info = f"{name}-1.dist-info"
        needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
        wheel.writestr(f"{name}.py", code)
        wheel.writestr(
            f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n{needs}"
        )
        wheel.writestr(
            f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
        )
        wheel.writestr(f"{info}/RECORD", "")


def environment_with(work, *names):
    """A venv with these and pip, but neither gpubuild nor most of what it depends on."""
    work.run(sys.executable, "-m", "venv", "--without-pip", "venv")
    (site,) = work.root.glob("venv/lib/*/site-packages")
    ours = Path(sysconfig.get_path("purelib"))
    names = (*names, "pip", "setuptools", "typing_extensions")
    tops = {file.parts[0] for name in names for file in metadata.files(name)}
    for top in (tops | {"nvidia"}) - {"..", "__pycache__"}:
        (site / top).symlink_to(ours / top)
    return site


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_install_builds_afresh_against_the_targets_torch(project, installer):
    wheels = project.root / "wheels"
    write_wheel(wheels, "helper", ["torch", "deeper"], "from deeper import BASE")
    write_wheel(wheels, "deeper", [], "BASE = '40'")
    project.write(
        "pyproject.toml", '[build-system]\nrequires = ["setuptools", "torch==0.1", "helper"]'
    )
    project.write("MANIFEST.in", "include m.cpp")
    project.run(sys.executable, "setup.py", "-q", "sdist", "-d", "wheels")
    site = environment_with(project, "torch")
    before = {path.name for path in site.iterdir()}
    install = ("install", "sample", "--python", "venv", "--installer", installer)
    offline = ("--", "--no-index", "--find-links", wheels)
    for value in (1, 2):
        done = project.gpubuild(*install, *offline, env={"WITH_EXTENSION": value})
        assert project.call(site / "m.so") == 40 + value
    assert f"in {site}" in done.stderr, "the build's own lines get past the installer"
    assert {path.name for path in site.iterdir()} - before <= {
        "m.so",
        "sample-1.dist-info",
        ".lock",
    }
    failed = project.gpubuild(*install, *offline, env={"WITH_EXTENSION": "nope"}, status=1)
    assert "nope" in "".join(failed.stderr.splitlines()[-7:])
    assert failed.stderr.splitlines()[-1].startswith("full log: ")
    assert project.call(site / "m.so") == 42


@pytest.mark.parametrize("installer", ["pip", "uv"])
def test_install_says_when_the_target_lacks_torch(project, installer):
    environment_with(project)
    project.write("pyproject.toml", '[build-system]\nrequires = ["setuptools"]')
    install = ("install", ".", "--python", "venv", "--installer", installer, "--", "--no-index")
    failed = project.run(*GPUBUILD, *install, env={"WITH_EXTENSION": "1"}, status=1)
    cause, fix = failed.stderr.splitlines()[-2:]
    assert cause.endswith(f"torch, which is not installed for {project.root}/venv/bin/python")
    assert fix.startswith("fix: install the torch")
    project.write("setup.py", "import absent")
    assert "needs torch" not in project.run(*GPUBUILD, *install, status=1).stderr


@pytest.mark.parametrize(
    ("options", "users", "limit"),
    [((), None, "1"), (("--on-demand",), None, "None"), (("--on-demand",), "5", "5")],
)
def test_on_demand_follows_only_the_users_max_jobs(project, options, users, limit):
    project.write(
        "helper.py",
        """
        import os
        from gpubuild.pipeline import execute
        os.environ["MAX_JOBS"] = BASE = "1"
        execute.job_count = lambda options: print("limit", options.max_jobs) or 1
        """,
    )
    env = {"WITH_EXTENSION": "2", "MAX_JOBS": users}
    assert f"limit {limit}\n" in project.gpubuild("run", *options, "--", *BUILD, env=env).stdout
