"""One session's knowledge of the machine. Each thing is looked for once, when first needed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, TypeVar

from gpubuild.engine.cache.store import Store
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.machine.compiler import HostCompiler, default_cxx, probe_host
from gpubuild.machine.nvidia_gpus import Device, visible_devices
from gpubuild.machine.python import Python, find_python
from gpubuild.machine.torch import Torch, find_torch

T = TypeVar("T")


class Machine:
    """The Python, torch, compilers and GPUs that a build sees in one environment."""

    def __init__(self, environment: Environment, store: Store, python: str | None = None) -> None:
        """`python` is the interpreter to build for. `store` keeps the digests of large tools."""
        self.environment = environment
        self.store = store
        self._python = python
        self._hosts: dict[tuple[str, ...], HostCompiler] = {}
        self._answers: dict[Hashable, Any] = {}

    @classmethod
    @contextlib.contextmanager
    def temporary(cls, environment: Environment, python: str | None = None) -> Iterator[Machine]:
        """A machine that leaves the cache alone, for commands that only ask questions."""
        with Store.temporary() as store:
            yield cls(environment, store, python)

    def once(self, key: Hashable, find: Callable[[], T]) -> T:
        """What `find` gave when this `key` was first asked for. Back ends keep toolkits here."""
        if key not in self._answers:
            self._answers[key] = find()
        answer: T = self._answers[key]
        return answer

    @cached_property
    def python(self) -> Python:
        return find_python(self.environment, self._python)

    @cached_property
    def torch(self) -> Torch | None:
        return find_torch(self.python)

    def torch_for(self, binding: str) -> Torch | None:
        """The torch that an extension with this binding has to fit, if there is one."""
        return self.torch if binding == "torch" else None

    def require_torch(self) -> Torch:
        if self.torch is None:
            raise ToolchainError(
                f"torch is not installed for {self.python.executable}",
                "install it first, or set GPUBUILD_PYTHON to the Python that has it",
            )
        return self.torch

    @cached_property
    def nvidia_gpus(self) -> list[Device]:
        return visible_devices(self.environment)

    @property
    def hosts(self) -> list[HostCompiler]:
        """The host compilers that were asked for so far."""
        return list(self._hosts.values())

    def host(self, command: Sequence[str] = ()) -> HostCompiler:
        """The host compiler that `command` starts. By default it is the one in CXX."""
        words = tuple(command) or default_cxx(self.environment)
        if words not in self._hosts:
            self._hosts[words] = probe_host(words, self.environment, self.store)
        return self._hosts[words]
