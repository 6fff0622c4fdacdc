"""Supplies a project's build requirements, less torch, to a build that is not isolated.

This runs inside the backend's process: only there is the project unpacked, whatever it came from.
"""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import json
import os
import subprocess
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pyproject_hooks import BackendUnavailable, BuildBackendHookCaller

from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.report.relay import relay

# `pip --python` sets the last, and a pip that sees it ignores its own `--python`.
_NOT_FOR_INSTALLER = ("PYTHONPATH", "_PIP_RUNNING_IN_SUBPROCESS")
_LEGACY_BACKEND = "setuptools.build_meta:__legacy__"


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


def _install(texts: Iterable[str], fetch: Callable[[list[str]], None]) -> None:
    """Fetch what is missing, one level at a time: left alone, an installer would fetch a torch."""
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
            fetch(list(map(str, missing)))
        pending = [(text, {""}) for text in implied] + [
            (text, {"", *each.extras})
            for each in level
            if (each in missing or each.extras) and (found := _installed(each))
            for text in found.requires or ()
        ]


def fetch_into(installer: str, folder: Path, requirements: Sequence[str]) -> bool:
    """Install these alone into `folder`, and give whether that worked."""
    # Without our PYTHONPATH the installer's own children know nothing of the overlay.
    env = Environment.current().with_variables(dict.fromkeys(_NOT_FOR_INSTALLER)).for_child()
    # It runs in the user's folder, where relative paths start and uv finds its configuration.
    cwd, *command = json.loads(installer)
    argv = [*command, "--quiet", "--no-deps", "--upgrade", "--target", str(folder), *requirements]
    return not subprocess.run(argv, cwd=cwd, env=env, stdout=sys.stderr, check=False).returncode


def _fetch_or_exit(installer: str, folder: Path, requirements: list[str]) -> None:
    relay("line", f"gpubuild: note: fetching {', '.join(requirements)} for this build only")
    if not fetch_into(installer, folder, requirements):
        relay("error", f"the build requirements {', '.join(requirements)} cannot be installed")
        os._exit(1)  # an exception here would only be reported, and the build would go on


def _run_hook(
    cmd: Sequence[str], cwd: str | None = None, extra_environ: Mapping[str, str] | None = None
) -> None:
    env = Environment.current().with_variables(extra_environ or {}).for_child()
    subprocess.run(cmd, cwd=cwd, env=env, capture_output=True, check=True)


def _dynamic_requirements(system: Mapping[str, Any]) -> Sequence[str]:
    """What the backend asks for beyond its table, such as a script's `setup_requires`."""
    backend = system.get("build-backend", _LEGACY_BACKEND)
    try:
        hooks = BuildBackendHookCaller(os.curdir, backend, system.get("backend-path"), _run_hook)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the installer's own call of the hook shows them
            return hooks.get_requires_for_build_wheel()
    # The hook that we are running in will fail in the same way, and with the better message.
    except subprocess.CalledProcessError as failure:
        said = failure.stderr.decode(errors="replace")
    except BackendUnavailable as failure:
        said = failure.traceback
    except ValueError:  # backend-path leads out of the project
        return ()
    if "No module named 'torch'" in said:
        missing = ToolchainError(
            f"the build script needs torch, which is not installed for {sys.executable}",
            "install the torch that you will run with, then try again",
        )
        relay("error", str(missing))
    return ()


def folder_for_project(overlay: str, kind: str) -> Path:
    """A place in the overlay that all the hooks of the project in the working folder share."""
    return Path(overlay, kind, hashlib.sha256(os.getcwdb()).hexdigest()[:16])


def put_first(folder: Path) -> None:
    """Prefer the packages in `folder`, here and in the programs that the backend starts."""
    sys.path.insert(0, str(folder))
    variables = os.environ  # noqa: TID251
    for name, entry in (("PYTHONPATH", folder), ("PATH", folder / "bin")):
        variables[name] = os.pathsep.join([str(entry), variables.get(name, "")])


def supply(overlay: str, installer: str) -> None:
    """Give this process the build requirements of the project in its working folder.

    The first hook of a project fetches them, and later ones find them in the overlay. `installer`
    is the value of `hook.INSTALLER_VARIABLE`.
    """
    folder = folder_for_project(overlay, "requirements")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    put_first(folder)
    if is_new:
        system, fetch = _build_system(), functools.partial(_fetch_or_exit, installer, folder)
        _install(system.get("requires", ()), fetch)
        _install(_dynamic_requirements(system), fetch)
