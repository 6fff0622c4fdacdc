"""NVIDIA GPUs, asked of the driver through NVML, which does not initialise CUDA."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from gpubuild.environment import Environment


@dataclass(frozen=True)
class Device:
    """One GPU. Its capability is a number such as 86 for 8.6."""

    name: str
    uuid: str
    capability: int


@dataclass(frozen=True)
class Driver:
    """NVIDIA's driver and all its GPUs, including those that a variable hides."""

    version: str
    cuda: tuple[int, int]  # the newest release that it supports
    devices: tuple[Device, ...]


def _text(function: Callable[..., int], *arguments: object) -> str:
    buffer = ctypes.create_string_buffer(128)
    function(*arguments, buffer, len(buffer))
    return buffer.value.decode(errors="replace")


def _devices(nvml: ctypes.CDLL) -> Iterator[Device]:
    count, major, minor, handle = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(handle)):
            continue
        if nvml.nvmlDeviceGetCudaComputeCapability(handle, *map(ctypes.byref, (major, minor))):
            continue
        name, uuid = _text(nvml.nvmlDeviceGetName, handle), _text(nvml.nvmlDeviceGetUUID, handle)
        yield Device(name, uuid, major.value * 10 + minor.value)


@functools.cache
def find_driver() -> Driver | None:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    if nvml.nvmlInit_v2():
        return None
    try:
        cuda = ctypes.c_int()
        nvml.nvmlSystemGetCudaDriverVersion(ctypes.byref(cuda))
        release = (cuda.value // 1000, cuda.value % 1000 // 10)
        return Driver(_text(nvml.nvmlSystemGetDriverVersion), release, tuple(_devices(nvml)))
    finally:
        nvml.nvmlShutdown()


def visible_devices(environment: Environment) -> list[Device]:
    """The GPUs that CUDA_VISIBLE_DEVICES leaves to a process."""
    selection = environment.lookup("CUDA_VISIBLE_DEVICES")
    if selection is not None and selection.strip() in ("", "-1"):
        return []
    driver = find_driver()
    devices = list(driver.devices) if driver else []
    if selection is None:
        return devices
    words = [word.strip() for word in selection.split(",") if word.strip()]
    # CUDA numbers devices as NVML does only in bus order. When unsure, cover them all.
    by_index = environment.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    chosen = [
        device
        for index, device in enumerate(devices)
        if device.uuid.startswith(tuple(words)) or (by_index and str(index) in words)
    ]
    return chosen or devices
