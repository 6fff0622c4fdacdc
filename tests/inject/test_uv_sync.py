"""The manual's recipe for a project that uv manages, followed word for word."""

import os
import re
import sys

import pytest
from install_support import Shop, without_indexes

from support import REPOSITORY

PROJECT = """
[project]
name = "research"
version = "1"
requires-python = ">=3.10"
dependencies = ["torch==2.5.0", "torchsort", "setuptools"]

[tool.uv]
no-index = true
find-links = ["wheels"]
"""


@pytest.mark.slow
def test_the_recipe_for_uv_sync(work, monkeypatch):
    recipe = (REPOSITORY / "docs/installing.md").read_text().partition("## With `uv sync`")[2]
    table = re.search(r"```toml\n(.*?)```", recipe, re.DOTALL)[1]
    commands = re.findall(r"^\$ (.*)", recipe.partition("\n## ")[0], re.MULTILINE)
    shop = Shop(work, "uv")
    shop.sdist("torchsort")
    work.run(sys.executable, "-m", "pip", "download", "--no-deps", "-d", "wheels", "setuptools")
    without_indexes(monkeypatch)
    work.write("pyproject.toml", PROJECT + table)
    env = {
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]]),
        "UV_CACHE_DIR": work.root / "uv-cache",
        "UV_NO_CONFIG": None,
        "UV_PYTHON": sys.executable,
        "VIRTUAL_ENV": None,
    }
    for arch in ("8.6", "9.0"):
        script = " && ".join(commands).replace("8.6", arch)
        work.run("bash", "-o", "pipefail", "-c", script, env=env)
        work.run("uv", "sync", env=env)
        used = work.run("uv", "run", "python", "-c", "import torchsort", env=env)
        assert used.stdout == f"2.5.0 {arch}\n"
