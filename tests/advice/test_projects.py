"""Fixes for a project with a table, and those that its import guard gives."""

import re
import sys
import zipfile

import pytest
from advice.doors import ANSWER, as_variables, found, printed_fix
from table_support import (
    BINARY,
    HEAD,
    KERNEL,
    SOURCES,
    Venv,
    answer,
    hook,
    import_error,
    link_gpubuild,
    project,
)

from support import Workspace

follows, slow = pytest.mark.follows, pytest.mark.slow


def fix_of(work, *arguments, env=None):
    done = work.gpubuild("build", *arguments, env=env, status=None)
    assert done.returncode, "it was meant to fail"
    return printed_fix(done.stderr)


def edit(work, old, new):
    text = (work.root / "pyproject.toml").read_text()
    assert old in text
    work.write("pyproject.toml", text.replace(old, new))


def builds(work, *arguments, env=None):
    work.gpubuild("build", *arguments, env=env)
    return answer(work) == 42


@follows("remove abi3, or use nanobind", "and build with Python 3.12 or later")
@pytest.mark.parametrize("binding", ["pybind11", pytest.param("nanobind", marks=slow)])
def test_a_binding_without_that_stable_abi(work, binding):
    project(work, f'binding = "{binding}"\nabi3 = "3.10"')
    (key,) = found(r"remove (\w+)", fix_of(work))
    edit(work, f'{key} = "3.10"', "")
    assert builds(work)


@follows("set package-dir =")
def test_a_package_in_an_unusual_folder(work):
    (project(work).root / "python").mkdir()
    (work.root / "pk").rename(work.root / "python/pk")
    key, table = re.search(r"set (.*) in (.*)", fix_of(work)).groups()
    edit(work, "[[tool", f"{table}\n{key.replace('FOLDER', 'python')}\n[[tool")
    work.gpubuild("build")
    assert answer(work, {"PYTHONPATH": "python"}) == 42


@follows("add [[tool.gpubuild.extensions]]")
def test_no_table(work):
    project(work).write("pyproject.toml", HEAD.partition("[[")[0])
    (header,) = found(r"add (\S+),", fix_of(work))
    work.write("pyproject.toml", f'{HEAD.partition("[[")[0]}{header}\nname = "pk._C"\n{SOURCES}')
    assert builds(work)


@follows("or change it to gpubuild.buildapi")
@slow
def test_wheels_of_another_backend(work):
    edit(project(work), "gpubuild.buildapi", "hatchling.build")
    fix = fix_of(work, "--wheel", "dist")
    work.gpubuild(*found(r"`gpubuild (.*)`", fix))
    assert answer(work) == 42
    edit(work, "hatchling.build", *found(r"change it to (\S+)", fix))
    wheel = work.gpubuild("build", "--wheel", "dist").stdout.strip()
    assert BINARY in zipfile.ZipFile(work.root / wheel).namelist()


@follows("did you mean -C {guess}?")
@slow
def test_a_misspelt_setting(work):
    said = hook(project(work), "build_editable('dist', {'jbos': '1'})", status=2).stderr
    (key,) = found(r"-C (\S+)\?", printed_fix(said))
    hook(work, f"build_editable('dist', {{{key!r}: '1'}})")
    assert answer(work) == 42


@follows("or choose it with --backend")
@slow
def test_no_sources_for_the_back_end(work):
    project(work, 'cuda.sources = "k.cu"').write("k.cu", KERNEL)
    env = {"GPUBUILD_BACKEND": "sycl", "GPUBUILD_ARCH": "7.5"}
    fix = fix_of(work, env=env)
    assert builds(work, *found(r"(--backend \w+)", fix), env=env)
    assert builds(work, env=env | as_variables(found(r"or (GPUBUILD_\S+)", fix)))


def git(work, *arguments):
    # Submodules on the same disk are refused unless this is set.
    settings = {"protocol.file.allow": "always", "user.name": "t", "user.email": "t@localhost"}
    work.run(
        "git", *(word for each in settings.items() for word in ("-c", "=".join(each))), *arguments
    )


@follows(
    "git submodule update --init --recursive",
    "keep this library in a submodule",
    "if it is in a submodule",
)
@pytest.mark.parametrize(("folder", "with_table"), [("glm", True), ("glm", False), ("own", False)])
def test_a_clone_without_its_submodule(work, folder, with_table):
    library, origin = Workspace(work.root / "library"), Workspace(work.root / "origin")
    library.write("value.h", "#define ANSWER 42")
    project(origin, 'include-dirs = "third_party"').write(
        "a.cpp", f"#include <{folder}/value.h>\n{ANSWER}"
    )
    for each in (library, origin):
        git(each, "init", "-q")
        if each is origin:
            git(origin, "submodule", "add", library.root, f"third_party/{folder}")
        git(each, "add", ".")
        git(each, "commit", "-qm", "first")
    git(work, "clone", "origin", "clone")
    clone = Workspace(work.root / "clone")
    command = ("build",) if with_table else ("compile", "a.cpp", "-I", "third_party", "-o", "a.so")
    git(clone, *found(r"git ([\w -]+)", printed_fix(clone.gpubuild(*command, status=None).stderr)))
    clone.gpubuild(*command)
    assert (answer(clone) if with_table else clone.call("a.so")) == 42


@follows("set {switch_on}", "unset {entry.skip_switch}", "leave it out of --disable")
@pytest.mark.parametrize(
    ("keys", "env"),
    [
        ('mode = "opt-in"', {}),
        ('switch = "WITH_PK"', {"WITH_PK": "0"}),
        ('skip-switch = "NO_PK"', {"NO_PK": "1"}),
        ("", {"GPUBUILD_DISABLE": "all"}),
    ],
)
def test_an_extension_that_was_skipped(work, keys, env):
    project(work, keys).gpubuild("build", env=env)
    advice, command = printed_fix(import_error(work)).split("; then build it again: ")
    variable, _, value = advice.split()[-1].partition("=")
    work.run("sh", "-c", command, env=env | {variable: value or None})
    assert answer(work) == 42


@follows("fix: GPUBUILD_ARCH={archs}")
@slow
def test_a_gpu_that_the_module_has_no_code_for(work, with_gpus):
    project(work, 'cuda.sources = "k.cu"').write("k.cu", KERNEL)
    work.gpubuild("build", "--arch", "7.5")
    use = (sys.executable, "-c", "import pk._C; print(pk._C.answer)")
    command = printed_fix(work.run(*use, env=with_gpus(86, 90)).stderr).splitlines()[0]
    work.run("sh", "-c", command)
    done = work.run(*use, env=with_gpus(86, 90))
    assert (done.stdout, done.stderr) == ("42\n", "")


@follows("build it again: {_rebuild_command()}")
@slow
def test_an_installed_module_that_does_not_load(work, tmp_path_factory):
    target = Venv(tmp_path_factory.mktemp("venv"), "pip")
    link_gpubuild(target.site)
    # pip reads this 0 as "no isolation", so it takes gpubuild from the environment.
    env = {"PIP_NO_INDEX": "1", "PIP_NO_BUILD_ISOLATION": "0"}
    project(work).run(target.python, "-m", "pip", "install", ".", env=env)
    (target.site / BINARY).write_bytes(b"damaged")
    use = (target.python, "-I", "-c", "import pk._C; print(pk._C.answer)")
    work.run("sh", "-c", work.run(*use, status=1).stderr.partition("build it again: ")[2], env=env)
    assert work.run(*use).stdout == "42\n"
