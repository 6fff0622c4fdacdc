"""The GitHub Actions workflow that builds a project's cells and publishes the wheels."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from string import Template
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.requirements import Requirement

from gpubuild.errors import UsageError
from gpubuild.pyproject.origin import PLACEHOLDER_URL, find_origin
from gpubuild.pyproject.table.source_tree import Tree

# Both GitHub's runner and the manylinux image have this Python.
_INSTALL_STEP = """\
      - name: Install gpubuild
        run: |
          python3.12 -m venv "$RUNNER_TEMP/gpubuild"
          "$RUNNER_TEMP/gpubuild/bin/pip" install "$REQUIREMENT"
          echo "$RUNNER_TEMP/gpubuild/bin" >> "$GITHUB_PATH\""""


class _Template(Template):
    delimiter = "%"  # the shell and GitHub both use the dollar


def repository_of(folder: Path) -> Path:
    """Where a workflow's commands start. A folder outside git is taken for a repository to be."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def _source_of_gpubuild(tree: Tree) -> str:
    """Where the project gets its gpubuild from, or else where this one came from."""
    own = tree.requirement("build-system.requires", "gpubuild")
    urls = [own and own.url, Requirement(find_origin().requirement).url]
    known = [url for url in urls if url and url != PLACEHOLDER_URL]
    return min(known, key=lambda url: url.startswith("file:"), default=PLACEHOLDER_URL)


def gpubuild_for_runner(tree: Tree, given: str | None) -> tuple[str, bool]:
    """What pip installs on the runner, and whether a runner can reach it."""
    source = re.sub(r"^gpubuild(\[.*?\])? *@ *", "", given or _source_of_gpubuild(tree))
    if "://" in source and not source.startswith("file:"):
        is_archive = urlsplit(source).path.endswith((".whl", ".tar.gz", ".zip"))
        prefix = "" if is_archive or source.startswith("git+") else "git+"
        return f"gpubuild[wheels] @ {prefix}{source}", True
    path = Path(url2pathname(urlsplit(source).path) if source.startswith("file:") else source)
    path, repository = path.resolve(), repository_of(tree.root)
    if path.exists() and path.is_relative_to(repository):
        return f"./{path.relative_to(repository)}[wheels]", True
    return f"{path}[wheels]", False


def _inert(text: str) -> str:
    """GitHub evaluates `${{` wherever it stands, before YAML's or the shell's quotes count."""
    if not text.isprintable():
        raise UsageError(f"{text!r} has a line break or a control character, unfit for a workflow")
    return text.replace("${{", "${{ '${{' }}")


def github_workflow(tree: Tree, requirement: str, flags: Sequence[str]) -> str:
    """`flags` are for every `gpubuild wheels` in it."""
    folder = tree.root.relative_to(repository_of(tree.root))
    command = ["gpubuild", "wheels", *([f"./{folder}"] if folder.parts else []), *flags]
    template = _Template(Path(__file__).with_name("github.yml.in").read_text("utf-8"))
    return template.substitute(
        requirement=json.dumps(_inert(requirement), ensure_ascii=False),
        install=_INSTALL_STEP,
        wheels=_inert(shlex.join(command)),
    )
