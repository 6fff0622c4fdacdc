"""Supplies a project's build requirements, less torch, to a build that is not isolated.

This runs inside the backend's process: only there is the project unpacked, whatever it came from.
"""

from __future__ import annotations

import hashlib
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gpubuild.errors import ToolchainError
from gpubuild.inject.hook import INSTALLER_VARIABLE
from gpubuild.report.relay import relay

# `pip --python` sets the last, and a pip that sees it ignores its own `--python`.
_NOT_INHERITED = (INSTALLER_VARIABLE, "PYTHONPATH", "_PIP_RUNNING_IN_SUBPROCESS")
_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"
_ASK_BACKEND = """\
import functools, importlib, json, sys
answer, name, *paths = sys.argv[1:]
sys.argv[1:], sys.path[:1] = [], paths
module, _, attributes = name.partition(":")
parts = filter(None, attributes.split("."))
backend = functools.reduce(getattr, parts, importlib.import_module(module))
found = getattr(backend, "get_requires_for_build_wheel", list)()
with open(answer, "w") as file:
    json.dump(found, file)
"""


def _build_system() -> dict[str, Any]:
    toml = importlib.import_module("tomllib" if sys.version_info >= (3, 11) else "tomli")
    try:
        return dict(toml.loads(Path("pyproject.toml").read_text("utf-8-sig"))["build-system"])
    except (OSError, ValueError, KeyError):
        return {"requires": ["setuptools>=40.8", "wheel"]}


def _installed(requirement: Requirement) -> metadata.Distribution | None:
    importlib.invalidate_caches()
    found = next(iter(metadata.distributions(name=requirement.name)), None)
    fits = found and requirement.specifier.contains(found.version, prereleases=True)
    return found if fits else None


def _needs_of_gpubuild() -> list[str]:
    """What a project that requires gpubuild needs besides the packages that every child has."""
    msgspec_is_lent = importlib.util.find_spec("msgspec") and not _installed(Requirement("msgspec"))
    return ["setuptools>=70.1", *([] if msgspec_is_lent else ["msgspec>=0.18"])]


def _install(texts: Iterable[str], folder: Path) -> None:
    """One level at a time, since an installer left to itself would fetch a second torch."""
    pending = [(text, {""}) for text in texts]
    seen = set()
    while pending:
        level, implied = [], []
        for text, extras in pending:
            requirement = Requirement(text)
            marker, requirement.marker = requirement.marker, None
            applies = not marker or any(marker.evaluate({"extra": extra}) for extra in extras)
            name = canonicalize_name(requirement.name)
            if applies and name == "gpubuild":
                implied = _needs_of_gpubuild()
            elif applies and name != "torch" and str(requirement) not in seen:
                seen.add(str(requirement))
                level.append(requirement)
        missing = [each for each in level if not _installed(each)]
        if missing:
            _run_installer(list(map(str, missing)), folder)
        pending = [(text, {""}) for text in implied] + [
            (text, {"", *each.extras})
            for each in level
            if (each in missing or each.extras) and (found := _installed(each))
            for text in found.requires or ()
        ]


def _run_installer(requirements: list[str], folder: Path) -> None:
    relay("line", f"gpubuild: note: fetching {', '.join(requirements)} for this build only")
    env = {k: v for k, v in os.environ.items() if k not in _NOT_INHERITED}
    # In the user's folder, where relative paths start and where uv finds its configuration.
    cwd, *installer = json.loads(os.environ[INSTALLER_VARIABLE])
    argv = [*installer, "--quiet", "--no-deps", "--upgrade", "--target", str(folder), *requirements]
    if subprocess.run(argv, cwd=cwd, env=env, stdout=sys.stderr, check=False).returncode:
        relay("error", f"the build requirements {', '.join(requirements)} cannot be installed")
        os._exit(1)  # an exception here would only be reported, and the build would go on


def supply(overlay: str) -> None:
    folder = Path(overlay, "requirements", hashlib.sha256(os.getcwdb()).hexdigest()[:16])
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    sys.path.insert(0, str(folder))
    for variable, entry in (("PYTHONPATH", folder), ("PATH", folder / "bin")):
        os.environ[variable] = os.pathsep.join([str(entry), os.environ.get(variable, "")])
    if is_new:
        system = _build_system()
        _install(system.get("requires", ()), folder)
        answer = folder / "dynamic.json"
        backend = [system.get("build-backend", _LEGACY_BACKEND), *system.get("backend-path", ())]
        # If this fails, so will the hook that we are running in, and with the better message.
        asked = subprocess.run(
            [sys.executable, "-c", _ASK_BACKEND, str(answer), *backend],
            capture_output=True,
            check=False,
        )
        if answer.exists():
            _install(json.loads(answer.read_text()), folder)
        elif b"No module named 'torch'" in asked.stderr:
            missing = ToolchainError(
                f"the build script needs torch, which is not installed for {sys.executable}",
                "install the torch that you will run with, then try again",
            )
            relay("error", str(missing))
