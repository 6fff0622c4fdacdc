"""The PEP 517 and PEP 660 hooks: `build-backend = "gpubuild.buildapi"`."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

from gpubuild.errors import GpubuildError
from gpubuild.events import Decision, Event, Listener, Note
from gpubuild.pyproject.shipping import sdist, wheel
from gpubuild.pyproject.shipping import setuptools_hooks as packager
from gpubuild.pyproject.shipping.build_requires import build_requirements
from gpubuild.pyproject.table.source_tree import Tree, read_tree
from gpubuild.pyproject.table.switches import ConfigSettings, Request, read_config_settings
from gpubuild.report.console import reporting, say

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]


@contextlib.contextmanager
def _hook(settings: ConfigSettings | None) -> Iterator[tuple[Tree, Request, Listener]]:
    """An installer shows the end of the output, so that has to be the fix and no traceback."""
    try:
        tree = read_tree(".")
        request = read_config_settings(settings, tree.table)
        with reporting(request.options) as listener:
            for key in request.ignored:
                listener(Note(f"-C {key} is no setting of gpubuild's or of this project's", True))
            yield tree, request, listener
    except GpubuildError as error:
        say(f"gpubuild: error: {error}")
        raise SystemExit(error.exit_status) from None


def _script_requirements(tree: Tree, request: Request, listener: Listener) -> list[str]:
    if not packager.has_script(tree):
        return []
    hook = "get_requires_for_build_wheel"
    return list(packager.call_setuptools(tree, hook, None, request.for_setuptools, listener))


def _say_if_local(listener: Listener, event: Event) -> None:
    listener(event)
    if isinstance(event, Decision) and event.topic == "targets" and "visible GPU" in event.reason:
        to_ship = "for one to ship, use `gpubuild build --wheel` or -C arch=common"
        listener(Note(f"this wheel is for this machine's GPUs; {to_ship}"))


def get_requires_for_build_sdist(config_settings: ConfigSettings | None = None) -> list[str]:
    with _hook(config_settings) as (tree, request, listener):
        return _script_requirements(tree, request, listener)


def get_requires_for_build_wheel(config_settings: ConfigSettings | None = None) -> list[str]:
    with _hook(config_settings) as (tree, request, listener):
        tools = build_requirements(tree, request.options, request.switches)
        return [*_script_requirements(tree, request, listener), *tools]


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: ConfigSettings | None = None
) -> str:
    with _hook(config_settings) as (tree, request, listener):
        hook, folder = "prepare_metadata_for_build_wheel", Path(metadata_directory)
        return str(packager.call_setuptools(tree, hook, folder, request.for_setuptools, listener))


get_requires_for_build_editable = get_requires_for_build_wheel
prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


def build_sdist(sdist_directory: str, config_settings: ConfigSettings | None = None) -> str:
    with _hook(config_settings) as (tree, request, listener):
        return sdist.build_sdist(tree, Path(sdist_directory), request.for_setuptools, listener).name


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings | None = None,
    metadata_directory: str | None = None,
) -> str:
    with _hook(config_settings) as (tree, request, listener):
        return wheel.build_wheel(
            tree,
            Path(wheel_directory),
            request.options,
            request.switches,
            functools.partial(_say_if_local, listener),
            for_shipping=False,
            settings=request.for_setuptools,
        ).name


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings | None = None,
    metadata_directory: str | None = None,
) -> str:
    with _hook(config_settings) as (tree, request, listener):
        folder, settings = Path(wheel_directory), request.for_setuptools
        options, switches = request.options, request.switches
        return wheel.build_editable(tree, folder, options, switches, listener, settings).name
