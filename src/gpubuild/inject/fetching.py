"""Answers the builds that ask `gpubuild install` for a compiler."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path

from gpubuild.backends.cuda.fetch import store
from gpubuild.backends.cuda.fetch.request import DONE
from gpubuild.backends.cuda.fetch.sources import Downloader
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.inject.hook import INSTALLER_VARIABLE
from gpubuild.machine.fetched import Part
from gpubuild.report.console import say


def announce(text: str) -> None:
    say(f"gpubuild: {text}")


class Fetcher:
    """Serves the children that have the variables `env`. After one failure it refuses them all."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self.failure: GpubuildError | None = None

    def serve(self, text: str) -> bool:
        """Answer a request, and say whether the child has got what it asked for."""
        request, outcome = json.loads(text), "failed"
        try:
            if self.failure is None:
                self._fetch(request["part"], request["python"])
                outcome = DONE
        except GpubuildError as error:
            self.failure = error
        finally:
            Path(request["answer"]).write_text(outcome)
        return outcome == DONE

    def _fetch(self, name: str, python: str) -> None:
        part = Part.parse(name)
        assert part
        announce(f"the build needs {part}, as no installed compiler fits (--no-fetch forbids this)")
        _, *installer = json.loads(self._env[INSTALLER_VARIABLE])
        # Our own variables, since the installer's children must know nothing of the overlay.
        store.install(part, Downloader(Environment.current(), python, installer, announce))
