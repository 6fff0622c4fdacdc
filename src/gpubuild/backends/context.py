"""What planning needs besides the extension itself."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.events import Decision, Listener, Note
from gpubuild.machine.machine import Machine
from gpubuild.model import Options


@dataclass(frozen=True, eq=False)
class Context:
    """A binding or back end derives a copy for each extension, so no plan affects another."""

    root: Path  # where the project's relative paths start
    options: Options
    machine: Machine
    listener: Listener
    for_shipping: bool = False
    # Installed folders, each with the label that replaces it in preprocessed text. The text is
    # then the same on a machine that has torch or the toolkit in another place.
    installed: Mapping[str, str] = field(default_factory=dict)
    toolkit_headers: tuple[str, ...] = ()
    may_defer: bool = True  # false once it is known that `on_demand` cannot serve the extension

    @property
    def environment(self) -> Environment:
        return self.machine.environment

    def with_installed(
        self, labels: Mapping[str, str], toolkit_headers: Sequence[str] = ()
    ) -> Context:
        """A copy that knows of more installed folders. A folder keeps its first label."""
        return replace(
            self,
            installed={**labels, **self.installed},
            toolkit_headers=(*self.toolkit_headers, *toolkit_headers),
        )

    def decide(self, topic: str, value: str, reason: str) -> None:
        self.listener(Decision(topic, value, reason))

    def note(self, text: str, warning: bool = False) -> None:
        self.listener(Note(text, warning))

    def relative(self, path: str) -> str:
        """A path in the project as seen from its root, so that a copy elsewhere hits the cache."""
        folder, root = f"{path}/", os.path.join(self.root, "")
        if folder.startswith(root) and not any(folder.startswith(f"{f}/") for f in self.installed):
            path = path[len(root) :].lstrip("/") or "."
        # A compiler would take these for a flag and for a response file.
        return os.path.join(".", path) if path.startswith(("-", "@")) else path
