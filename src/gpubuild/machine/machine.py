"""One build's knowledge of the machine. Each thing is looked for when first needed."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from gpubuild.engine.cache.store import Store
from gpubuild.errors import ToolchainError
from gpubuild.machine.compiler import HostCompiler, default_cxx, probe_host
from gpubuild.machine.python import Python, find_python
from gpubuild.machine.torch import Torch, find_torch


class Machine:
    def __init__(self, store: Store, python: str | None = None) -> None:
        self.store = store
        self._python = python
        self._hosts: dict[tuple[str, ...], HostCompiler] = {}

    @cached_property
    def python(self) -> Python:
        return find_python(self._python)

    @cached_property
    def torch(self) -> Torch | None:
        return find_torch(self.python)

    def require_torch(self) -> Torch:
        if self.torch is None:
            raise ToolchainError(
                f"torch is not installed for {self.python.executable}",
                "install it first, or set GPUBUILD_PYTHON to the Python that has it",
            )
        return self.torch

    @property
    def hosts(self) -> list[HostCompiler]:
        """The host compilers asked for so far."""
        return list(self._hosts.values())

    def host(self, command: Sequence[str] = ()) -> HostCompiler:
        words = tuple(command) or default_cxx()
        if words not in self._hosts:
            self._hosts[words] = probe_host(words, self.store)
        return self._hosts[words]
