"""The PEP 517 and PEP 660 hooks: `build-backend = "gpubuild.buildapi"`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.events import Listener, Note
from gpubuild.pipeline import Session, open_session
from gpubuild.pyproject.shipping import sdist, wheel
from gpubuild.pyproject.shipping.build_requires import build_requirements
from gpubuild.pyproject.shipping.setuptools_hooks import Setuptools
from gpubuild.pyproject.table.source_tree import Tree, read_tree
from gpubuild.pyproject.table.switches import ConfigSettings, HookSettings, read_config_settings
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


@dataclass(frozen=True)
class _Call:
    """One call of a hook by an installer."""

    environment: Environment
    tree: Tree
    settings: HookSettings
    listener: Listener

    @property
    def setuptools(self) -> Setuptools:
        return Setuptools(self.tree, self.environment, self.listener, self.settings.for_setuptools)

    def session(self) -> contextlib.AbstractContextManager[Session]:
        return open_session(self.environment, self.settings.options, self.listener)


@contextlib.contextmanager
def _hook(config_settings: ConfigSettings | None) -> Iterator[_Call]:
    """An installer shows the end of the output, so that has to be the fix and no traceback."""
    try:
        environment = Environment.current()
        tree = read_tree(environment.cwd)
        settings = read_config_settings(config_settings, tree.table, environment)
        with reporting(settings.options) as listener:
            for key in settings.ignored:
                text = f"-C {key} is no setting of gpubuild's or of this project's"
                listener(Note(text, warning=True))
            yield _Call(environment, tree, settings, listener)
    except GpubuildError as error:
        say(f"gpubuild: error: {error}")
        raise SystemExit(error.exit_status) from None


def get_requires_for_build_sdist(config_settings: ConfigSettings | None = None) -> list[str]:
    with _hook(config_settings) as call:
        return call.setuptools.build_requirements()


def get_requires_for_build_wheel(config_settings: ConfigSettings | None = None) -> list[str]:
    with _hook(config_settings) as call:
        options, switches = call.settings.options, call.settings.switches
        tools = build_requirements(call.tree, options, switches, call.environment)
        return [*call.setuptools.build_requirements(), *tools]


def prepare_metadata_for_build_wheel(
    metadata_directory: str, config_settings: ConfigSettings | None = None
) -> str:
    with _hook(config_settings) as call:
        return call.setuptools.prepare_metadata(Path(metadata_directory))


get_requires_for_build_editable = get_requires_for_build_wheel
prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


def build_sdist(sdist_directory: str, config_settings: ConfigSettings | None = None) -> str:
    with _hook(config_settings) as call:
        folder = Path(sdist_directory)
        return sdist.build_sdist(call.tree, folder, call.setuptools, call.environment).name


def build_wheel(
    wheel_directory: str,
    config_settings: ConfigSettings | None = None,
    metadata_directory: str | None = None,
) -> str:
    with _hook(config_settings) as call, call.session() as session:
        return wheel.build_wheel(
            session,
            call.tree,
            call.settings.switches,
            Path(wheel_directory),
            for_shipping=False,
            settings=call.settings.for_setuptools,
        ).name


def build_editable(
    wheel_directory: str,
    config_settings: ConfigSettings | None = None,
    metadata_directory: str | None = None,
) -> str:
    with _hook(config_settings) as call, call.session() as session:
        switches, settings = call.settings.switches, call.settings.for_setuptools
        folder = Path(wheel_directory)
        return wheel.build_editable(session, call.tree, switches, folder, settings).name
