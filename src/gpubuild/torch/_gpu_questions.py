"""Answers a build script's questions about GPUs where there is none, as in a Docker build."""

from __future__ import annotations

import atexit
import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from gpubuild.errors import GpubuildError
from gpubuild.machine.build_script import AfterImport, is_scripts_call, running_script
from gpubuild.torch._gpu_notices import Notices
from gpubuild.torch._named_gpus import NamedGpus, named_gpus


def _capability(gpus: NamedGpus, device: object = None) -> tuple[int, int]:
    return gpus.device(device).major, gpus.device(device).minor


def _torchs_archs(gpus: NamedGpus) -> list[str]:
    """What torch itself was built for. Older releases keep that from a machine with no GPU."""
    return str(sys.modules["torch"]._C._cuda_getArchFlags() or "").split()


def _torchs_gencode_flags(gpus: NamedGpus) -> str:
    codes = _torchs_archs(gpus)
    return " ".join(f"-gencode compute=compute_{c.partition('_')[2]},code={c}" for c in codes)


def _has_bf16(gpus: NamedGpus, including_emulation: bool = True) -> bool:
    return including_emulation or gpus.device().major >= 8


# Each takes the named GPUs, and then the arguments of torch's function.
_ANSWERS: dict[str, Callable[..., object]] = {
    "torch.cuda.is_available": lambda gpus: True,
    "torch.cuda.device_count": lambda gpus: len(gpus.devices),
    "torch.cuda.current_device": lambda gpus: gpus.current,
    "torch.cuda.set_device": NamedGpus.select,
    "torch.cuda.get_device_capability": _capability,
    "torch.cuda.get_device_properties": NamedGpus.device,
    "torch.cuda.get_device_name": lambda gpus, device=None: gpus.device(device).name,
    "torch.cuda.get_arch_list": _torchs_archs,
    "torch.cuda.get_gencode_flags": _torchs_gencode_flags,
    "torch.cuda.is_bf16_supported": _has_bf16,
    "torch.cuda.is_tf32_supported": lambda gpus: gpus.device().major >= 8,
    "torch.cuda.init": lambda gpus: None,
    "torch.accelerator.is_available": lambda gpus: True,
    "torch.accelerator.device_count": lambda gpus: len(gpus.devices),
}


class Watch:
    """Stands between one build script and the functions of torch that describe GPUs."""

    def __init__(self, script: FrameType) -> None:
        self._script = script
        self.notices = Notices(script)
        self._is_available: Callable[[], bool] | None = None  # torch's own

    @functools.cached_property
    def _gpus(self) -> NamedGpus | None:
        return named_gpus()

    def replace_functions(self) -> None:
        if self._is_available or "torch.cuda" not in sys.modules:
            return
        self._is_available = sys.modules["torch.cuda"].is_available
        if not str(self._is_available.__module__).startswith("torch."):
            return  # somebody else answers already, as `migrate` does
        for question in _ANSWERS:
            module, _, name = question.rpartition(".")
            if real := getattr(sys.modules.get(module), name, None):
                replacement = self._answering(question, real)
                setattr(sys.modules[module], name, replacement)
                # The script may have run `from torch.cuda import ...` already.
                names = self._script.f_globals
                names.update({key: replacement for key, value in names.items() if value is real})

    def _answering(self, question: str, real: Callable[..., object]) -> Callable[..., object]:
        @functools.wraps(real)
        def ask(*args: Any, **kwargs: Any) -> object:
            assert self._is_available
            if not is_scripts_call(sys._getframe(1)) or self._is_available():
                return real(*args, **kwargs)
            try:
                if self._gpus:
                    self.notices.answered(question, self._gpus)
                    return _ANSWERS[question](self._gpus, *args, **kwargs)
            except GpubuildError as error:
                self.notices.stop(error)
            self.notices.unanswered(question)
            return real(*args, **kwargs)

        return ask


watch: Watch | None = None


def watch_script() -> None:
    """Start to answer, if a build script is running. torch may be imported before or after."""
    global watch
    if watch is None and (script := running_script()):
        watch = Watch(script)
        atexit.register(watch.notices.conclude)
        sys.meta_path.insert(0, AfterImport("torch", watch.replace_functions))
    if watch:
        watch.replace_functions()
