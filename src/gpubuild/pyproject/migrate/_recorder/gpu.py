"""Answers a script's questions about the GPU and the toolkit, whatever this machine has."""

from __future__ import annotations

import errno
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from .effects import command_words


def _is_nvcc(program: Any) -> bool:
    return os.path.basename(os.fsdecode(program)) == "nvcc"


class PretendedGpu:
    """A machine with one GPU of this capability and a toolkit or, given None, with neither."""

    def __init__(
        self, capability: list[int] | None, toolkit: str, cuda_release: str, asked: str
    ) -> None:
        """`toolkit` is the folder of a stand-in, for a machine that has no real one.

        The file `asked` is made when the script asks for the capability, even if it then fails.
        """
        self._capability = capability
        self._toolkit = toolkit
        self._cuda_release = cuda_release
        self._asked = Path(asked)

    def patch_process(self) -> None:
        if self._capability:
            home = os.environ.get("CUDA_HOME", self._toolkit)
            folders = [*os.get_exec_path(), f"{home}/bin", f"{self._toolkit}/bin"]
            os.environ["PATH"] = os.pathsep.join(folders)
            return
        for name in ("CUDA_HOME", "CUDA_PATH"):
            os.environ.pop(name, None)
        which = shutil.which

        def which_but_nvcc(program: Any, *args: Any, **kwargs: Any) -> Any:
            return None if _is_nvcc(program) else which(program, *args, **kwargs)

        def refuse_nvcc(event: str, args: tuple[Any, ...]) -> None:
            if event == "subprocess.Popen" and any(map(_is_nvcc, command_words(event, args)[:1])):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), "nvcc")

        vars(shutil)["which"] = which_but_nvcc
        sys.addaudithook(refuse_nvcc)

    def _device_capability(self, device: Any = None) -> tuple[int, ...]:
        if not self._capability:
            raise RuntimeError("Found no NVIDIA driver on your system.")
        self._asked.touch()
        return tuple(self._capability)

    def _device_properties(self, device: Any = None) -> SimpleNamespace:
        major, minor = self._device_capability()
        # These vary too, so that whatever a script makes of them is seen not to be the project's.
        return SimpleNamespace(
            name=f"NVIDIA GPU {major}.{minor}",
            major=major,
            minor=minor,
            multi_processor_count=12 * major,
            total_memory=8 * major << 30,
        )

    def patch_torch(self, torch: Any) -> None:
        present = bool(self._capability)
        vars(torch.cuda).update(
            is_available=lambda: present,
            device_count=lambda: int(present),
            current_device=lambda: 0,
            init=lambda: None,
            set_device=lambda device: None,
            get_device_capability=self._device_capability,
            get_device_properties=self._device_properties,
            get_device_name=lambda device=None: self._device_properties().name,
        )
        if present and not (torch.version.cuda or torch.version.hip):
            torch.version.cuda = self._cuda_release

    def patch_builder(self, builder: Any) -> None:
        if not self._capability:
            builder.CUDA_HOME = builder.ROCM_HOME = None
        elif not builder.CUDA_HOME and not builder.ROCM_HOME:
            builder.CUDA_HOME = self._toolkit
