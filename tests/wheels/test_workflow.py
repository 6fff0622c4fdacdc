"""`gpubuild generate-ci github`. No test runs the workflow on GitHub."""

import json
import os
import shlex
import sys

import pytest
import yaml
from click.testing import CliRunner
from table_support import HEAD, SOURCES, project

from gpubuild.cli import _gpubuild
from support import REPOSITORY, Workspace

URL = "git+https://example.org/gpubuild.git@v1"
MATRIX = 'binding = "torch"\n[tool.gpubuild.matrix]\ntorch = ["2.9", "2.14"]\n'
ODD_NAME = "it's $(touch x) #: ${{ github.token }} %wheels é"


def generate(work, *flags, status=0):
    done = CliRunner().invoke(_gpubuild, ["generate-ci", "github", str(work.root), *flags])
    assert done.exit_code == status, done.output
    return done


def script(workflow, job, name):
    steps = yaml.safe_load(workflow)["jobs"][job]["steps"]
    return next(step["run"] for step in steps if step.get("name") == name)


@pytest.fixture
def in_odd_folder(work):
    (work.root / ".git").mkdir()
    return project(Workspace(work.root / ODD_NAME), MATRIX)


@pytest.mark.follows("--gpubuild git+URL")
def test_gpubuild_comes_from_where_a_runner_can_reach_it(work):
    def requirement(*flags):
        done = generate(work, *flags)
        return yaml.safe_load(done.stdout)["env"]["REQUIREMENT"], "--gpubuild" in done.stderr

    project(work, MATRIX)
    assert requirement() == (f"{REPOSITORY}[wheels]", True)
    for typed in (URL, URL.removeprefix("git+"), f"gpubuild @ {URL}"):
        assert requirement("--gpubuild", typed) == (f"gpubuild[wheels] @ {URL}", False)
    inside = work.write("tools/gpubuild/pyproject.toml", "").parent
    assert requirement("--gpubuild", str(inside)) == ("./tools/gpubuild[wheels]", False)
    work.write(
        "pyproject.toml", HEAD.replace('"gpubuild"', f'"gpubuild @ {URL}"') + SOURCES + MATRIX
    )
    assert requirement() == (f"gpubuild[wheels] @ {URL}", False)


def test_flags_and_names_reach_the_command_as_text(in_odd_folder):
    flags = ["--python=3.12", "--import-binaries-only", "--arch=8.0;9.0"]
    workflow = generate(in_odd_folder, *flags).stdout
    command = script(workflow, "build", "Build the wheels")
    assert command.count("${{ '${{' }}") == 1
    assert shlex.split(command.replace("${{ '${{' }}", "${{")) == [
        *("gpubuild", "wheels", f"./{ODD_NAME}", *flags),
        *("--only", "$GROUP", "-o", "wheelhouse"),
    ]
    assert "line break" in generate(in_odd_folder, "--external-library=a\nb", status=2).output
    generate(in_odd_folder, "--arch=nonsense", status=2)


@pytest.mark.toolchains
def test_actionlint_accepts_it_and_its_first_job_lists_the_groups(work, in_odd_folder):
    tools = REPOSITORY / ".toolchains/actionlint/bin"
    path = os.pathsep.join([str(tools), os.environ["PATH"]])
    workflow = generate(in_odd_folder, "--gpubuild", URL, "--python=3.11,3.12").stdout
    # shellcheck remarks that the dollars in the folder's name do not expand, which is the aim.
    lint = [tools / "actionlint", "-ignore", "SC2016"]
    work.run(*lint, work.write("wheels.yml", workflow), env={"PATH": path})

    listing = script(workflow, "cells", "List the cells").replace("${{ '${{' }}", "${{")
    command = f'gpubuild() {{ {shlex.quote(sys.executable)} -m gpubuild "$@"; }}\n{listing}'
    work.run("bash", "-eo", "pipefail", "-c", command, env={"PATH": path, "GITHUB_OUTPUT": "out"})
    groups = (work.root / "out").read_text().removeprefix("groups=")
    assert json.loads(groups) == ["torch2.14", "torch2.9"]
