"""The GPUs that the user named, described as `torch.cuda` would describe them."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NoReturn

from gpubuild.backends.base import Backend
from gpubuild.backends.context import Context
from gpubuild.backends.targets import ArchList, users_list
from gpubuild.environment import Environment
from gpubuild.errors import UsageError
from gpubuild.events import ignore
from gpubuild.machine.machine import Machine
from gpubuild.model import Options, Settings
from gpubuild.model.archs import Archs, capability
from gpubuild.model.read_options import read_options
from gpubuild.torch._arch_variables import backend_of, shown_to_torch, users_environment
from gpubuild.torch._paths import installed_torch, script_environment

NEEDS_REAL_GPU = "build where a GPU is visible, or take that out of the script"
_UNKNOWN = "unknown-without-a-GPU"


def _unknown_property(name: str) -> UsageError:
    cause = f"the script needs a GPU's {name}, which does not follow from its architecture"
    return UsageError(cause, NEEDS_REAL_GPU)


def refuse_unknown_properties(settings: Settings) -> None:
    """Name the cause, where a compiler would only stumble over the text of an `Unknown`."""
    flags = " ".join([*settings.macros, *settings.host_flags, *settings.device_flags])
    if found := re.search(rf"<(\w+):{_UNKNOWN}>", flags):
        raise _unknown_property(found[1])


class Unknown:
    """A property that a target does not settle, such as the size of the memory.

    A guess could end up in the binary. So a script may print this, also in other units, but it
    cannot decide by it, and its text is an error in C++ and in the preprocessor alike.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __repr__(self) -> str:
        return f"<{self._name}:{_UNKNOWN}>"

    def __format__(self, specification: str) -> str:
        return repr(self)

    def _scaled(self, *operands: object) -> Unknown:
        return self

    def _refuse(self, *operands: object) -> NoReturn:
        raise _unknown_property(self._name)

    __mul__ = __rmul__ = __truediv__ = __floordiv__ = __rshift__ = __round__ = _scaled
    __bool__ = __index__ = __int__ = __float__ = __add__ = __radd__ = __sub__ = _refuse
    __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse


@dataclass(frozen=True)
class Properties:
    """What `torch.cuda.get_device_properties` gives, under its names."""

    name: str
    major: int
    minor: int
    gcnArchName: str
    warp_size: int

    def __getattr__(self, name: str) -> Unknown:
        if name not in _UNSETTLED:
            raise AttributeError(name)
        return Unknown(name)


_UNSETTLED = (
    *("total_memory", "multi_processor_count", "max_threads_per_multi_processor", "L2_cache_size"),
    *("shared_memory_per_block", "shared_memory_per_block_optin", "regs_per_multiprocessor"),
    *("shared_memory_per_multiprocessor", "clock_rate", "memory_clock_rate", "memory_bus_width"),
    *("is_integrated", "is_multi_gpu_board", "uuid", "max_threads_per_block"),
)


def _nvidia_gpu(number: int) -> Properties:
    name = f"NVIDIA sm_{number}"
    return Properties(name, number // 10, number % 10, name, 32)


def _amd_gpu(target: str) -> Properties:
    processor = target.partition(":")[0].removeprefix("gfx")
    if processor.endswith("-generic"):  # 10-3-generic, 11-generic
        major, minor, *_ = map(int, [*processor.split("-")[:-1], "0"])
    else:  # 90a, 1100
        major, minor = int(processor[:-2]), int(processor[-2])
    return Properties(f"AMD {target}", major, minor, target, 64 if major < 10 else 32)


@dataclass
class NamedGpus:
    """What the user asked to build for: a list of targets, or only torch's GPU back end."""

    environment: Environment
    options: Options
    backend: Backend
    given: ArchList | None
    current: int = 0  # the index of the device that the script selected

    def __str__(self) -> str:
        if self.given:
            return f"{self.given.text!r} ({self.given.reason})"
        return f"the portable list (--backend {self.backend.name})"

    @cached_property
    def archs(self) -> Archs:
        archs = self.given.parse() if self.given else None
        is_plain = archs and not (archs.keywords or archs.intel)
        if archs and is_plain and bool(archs.amd) == (self.backend.name == "hip"):
            return archs
        # The toolkit says what a keyword means, and the back end what is wrong with a list.
        with Machine.temporary(self.environment) as machine:
            context = Context(self.environment.cwd, self.options, machine, ignore)
            return self.backend.default_targets(context, machine.torch).as_archs()

    @cached_property
    def devices(self) -> list[Properties]:
        """One for each target. The oldest is first, as what suits it will suit the others too."""
        numbers = {capability(arch) for arch in (*self.archs.sass, *self.archs.ptx)}
        devices = [*map(_nvidia_gpu, numbers), *map(_amd_gpu, self.archs.amd)]
        return sorted(devices, key=lambda device: (device.major, device.minor))

    def device(self, device: object = None) -> Properties:
        return self.devices[self._index(device)]

    def select(self, device: object) -> None:
        self.current = self._index(device)

    def _index(self, device: object) -> int:
        """`device` is an index, a `torch.device`, a text such as "cuda:1", or None."""
        digits = str(device).rpartition(":")[2]
        index = int(digits) if digits.isdecimal() else self.current
        if index >= len(self.devices):
            raise AssertionError("Invalid device id")  # as torch does
        return index


def named_gpus() -> NamedGpus | None:
    """What the user named, if the installed torch has `torch.cuda` for it."""
    backend = backend_of(installed_torch())
    environment = users_environment(script_environment(), backend.arch_variables)
    options = read_options(environment)
    if backend.name not in ("cuda", "hip") or options.backend not in (None, backend.name):
        return None
    with Machine.temporary(environment) as machine:
        context = Context(environment.cwd, options, machine, ignore)
        given = users_list(context, backend.arch_variables)
    return NamedGpus(environment, options, backend, given) if given or options.backend else None


@contextlib.contextmanager
def arch_option_for_torch() -> Iterator[None]:
    """Have torch's own builder follow --arch. With no GPU it would find no target, and crash."""
    gpus = named_gpus()
    if gpus and (gpus.options.arch or not gpus.given):
        with shown_to_torch(gpus.archs, gpus.backend):
            yield
    else:
        yield
