"""What `gpubuild wheels` says where the tools of its extra are missing."""

import shlex

import pytest
from table_support import Venv, link_gpubuild, project
from wheels_support import PYTHON, built


@pytest.mark.slow
@pytest.mark.follows(".install_command} {missing}")
def test_the_fix_installs_what_is_missing(work):
    venv = Venv(work.root / "venv", "pip")
    link_gpubuild(venv.site)
    argv, env = (
        [venv.python, "-m", "gpubuild", "wheels", f"--python={PYTHON}"],
        {"PYTHONPATH": None},
    )
    failure = project(work).run(*argv, env=env, status=1).stderr
    assert "needs tools that are not installed: auditwheel" in failure
    work.run(*shlex.split(failure.partition("fix: ")[2]), env=env)
    work.run(*argv, env=env)
    assert len(built(work)) == 1
