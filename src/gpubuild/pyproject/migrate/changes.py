"""What pyproject.toml needs besides the extensions, given what it has already."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from gpubuild.pyproject.migrate.flags import Keys
from gpubuild.pyproject.migrate.metadata import (
    SETUPTOOLS_WITH_SPDX,
    Gap,
    lines_of,
    project_keys,
    setuptools_keys,
)
from gpubuild.pyproject.migrate.recording import RecordedPackage
from gpubuild.pyproject.table.read import lookup

Changes = dict[str, Keys]  # the keys to set, by the name of their table

# gpubuild runs no ninja, and builds against the target's torch.
_NOT_REQUIRED = ("gpubuild", "ninja", "torch", "wheel")


def _name(requirement: str) -> str:
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip())[0])


def _build_system(document: Mapping[str, Any], gpubuild: str, needs: Iterable[str]) -> Keys:
    given = [str(each) for each in lookup(document, "build-system.requires") or ()]
    # An entry that says where gpubuild is was somebody's choice.
    located = [each for each in given if _name(each) == "gpubuild" and "@" in each]
    kept = [each for each in given if _name(each) not in _NOT_REQUIRED]
    names = {*_NOT_REQUIRED, *map(_name, kept)}
    added = [each for each in dict.fromkeys(needs) if _name(each) not in names]
    wanted = {
        "requires": [*(located or [gpubuild]), *kept, *added],
        "build-backend": "gpubuild.buildapi",
    }
    present = lookup(document, "build-system") or {}
    return {key: value for key, value in wanted.items() if present.get(key) != value}


def _project(document: Mapping[str, Any], keys: Keys) -> Keys:
    """The keys that `[project]` lacks. Those that only setup.py supplied stop being dynamic."""
    present = document.get("project", {})
    supplied = set(lookup(document, "tool.setuptools.dynamic") or ())
    if "entry-points" in supplied:
        supplied |= {"scripts", "gui-scripts"}
    if lookup(document, "tool.setuptools_scm") is not None or "dynamic" in keys:
        supplied.add("version")
    missing = {key: value for key, value in keys.items() if key not in (*present, *supplied)}
    missing.pop("dynamic", None)
    if isinstance(present.get("license"), str) and "classifiers" in missing:
        missing["classifiers"] = [c for c in keys["classifiers"] if not c.startswith("License ::")]
    if any(each.startswith("License ::") for each in present.get("classifiers", ())):
        missing.pop("license", None)  # setuptools refuses to have both
    dynamic = [key for key in present.get("dynamic", ()) if key in supplied]
    if "version" in supplied and "version" not in (*present, *dynamic):
        dynamic.append("version")
    return missing | ({"dynamic": dynamic} if dynamic != present.get("dynamic", []) else {})


def changes_for(
    document: Mapping[str, Any],
    package: RecordedPackage,
    root: Path,
    gpubuild: str,
    header_packages: Iterable[str],
    gap: Gap,
) -> Changes:
    """`gpubuild` is the requirement on gpubuild, and `header_packages` are further ones."""
    project = _project(document, project_keys(package, root, gap))
    setuptools = setuptools_keys(package, root)
    if "project" in document:
        # Beside a [project] table, the script had setuptools' newer defaults.
        if package.packages is None:
            del setuptools["packages"]
        if package.include_package_data is None:
            del setuptools["include-package-data"]
    if lookup(document, "project.license-files") is not None:
        setuptools.pop("license-files", None)
    present = lookup(document, "tool.setuptools") or {}
    needs = [*lines_of(package.setup_requires), *header_packages]
    if package.use_scm_version:
        needs.append("setuptools-scm>=8")
    if isinstance(project.get("license"), str):
        needs.append(f"setuptools>={SETUPTOOLS_WITH_SPDX}")
    changes = {
        "build-system": _build_system(document, gpubuild, needs),
        "project": project,
        "tool.setuptools": {key: value for key, value in setuptools.items() if key not in present},
    }
    changes = {name: keys for name, keys in changes.items() if keys}
    if package.use_scm_version and lookup(document, "tool.setuptools_scm") is None:
        changes["tool.setuptools_scm"] = {}
    return changes
