"""The table's entries, turned into the model's extensions."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

import msgspec

from gpubuild.model import Extension, Settings, Source
from gpubuild.pyproject.table.read import SECTIONS, arch_text
from gpubuild.pyproject.table.schema import (
    BackendTable,
    CudaTable,
    DeviceTable,
    ExtensionTable,
    KernelTable,
    SourceTable,
)
from gpubuild.pyproject.table.sources import expand_sources, refuse_empty_submodules

# NVIDIA's targets and libraries mean nothing on ROCm.
_HIP_INHERITS = (
    "name",
    "sources",
    "exclude",
    "include_dirs",
    "macros",
    "host_flags",
    "flags",
    "fast_math",
    "max_registers",
    "rdc",
)


def _hip_from_cuda(hip: DeviceTable, cuda: BackendTable) -> DeviceTable:
    inherited = {key: getattr(hip, key) or getattr(cuda, key) for key in _HIP_INHERITS}
    return msgspec.structs.replace(hip, **inherited)


def sections_of(entry: ExtensionTable, root: Path) -> dict[str, BackendTable]:
    """The back ends that it offers. Device code among its common sources offers that one."""
    sections = {name: section for name in SECTIONS if (section := getattr(entry, name))}
    for source in expand_sources(root, entry.sources, entry.exclude, entry.name):
        if source.backend:
            sections.setdefault(source.backend, DeviceTable())
    if "cuda" in sections and not (entry.hip and entry.hip.sources):
        cuda = sections["cuda"]
        sections["hip"] = _hip_from_cuda(entry.hip, cuda) if entry.hip else cuda
    return sections


def module_names(entry: ExtensionTable) -> list[str]:
    """Every name that it has on some back end."""
    sections = filter(None, (getattr(entry, name) for name in SECTIONS))
    return list(dict.fromkeys([entry.name, *(s.name for s in sections if s.name)]))


def _settings(entry: ExtensionTable, section: BackendTable) -> Settings:
    device = section if isinstance(section, DeviceTable) else DeviceTable()
    return Settings(
        include_dirs=(*entry.include_dirs, *section.include_dirs),
        system_include_dirs=entry.system_include_dirs,
        macros=(*entry.macros, *section.macros),
        undefine=entry.undefine,
        libraries=(*entry.libraries, *section.libraries),
        library_dirs=(*entry.library_dirs, *section.library_dirs),
        runtime_dirs=entry.runtime_dirs,
        host_flags=(*entry.flags, *section.host_flags),
        device_flags=device.flags,
        device_link_flags=device.device_link_flags,
        link_flags=(*entry.link_flags, *section.link_flags),
        archs=arch_text(device.archs),
        min_arch=arch_text(device.min_arch),
        std=entry.std,
        host_fast_math=entry.fast_math,
        device_fast_math=device.fast_math,
        max_registers=device.max_registers,
        openmp=entry.openmp,
        simd=entry.simd,
        lto=entry.lto,
        rdc=device.rdc,
        cudart=section.cudart if isinstance(section, CudaTable) else "shared",
        strip=entry.strip,
        abi3=entry.abi3,
        torch_stable_abi=entry.torch_stable_abi,
    )


def _checked_sources(
    root: Path,
    items: tuple[str | SourceTable, ...],
    exclude: tuple[str, ...],
    owner: str,
    settings: Settings,
) -> tuple[Source, ...]:
    refuse_empty_submodules(root, [*settings.include_dirs, *settings.system_include_dirs])
    return expand_sources(root, items, exclude, owner)


def to_extension(entry: ExtensionTable, section: BackendTable, root: Path) -> Extension:
    """The extension on the back end of `section`. Its output is still to be chosen."""
    name, settings = section.name or entry.name, _settings(entry, section)
    items, exclude = (*entry.sources, *section.sources), (*entry.exclude, *section.exclude)
    return Extension(
        name,
        Path(),
        _checked_sources(root, items, exclude, name, settings),
        entry.binding,
        settings=settings,
        needs_gpu_runtime=isinstance(section, DeviceTable),
    )


def to_kernel_file(entry: KernelTable, root: Path) -> Extension:
    """Its output is still to be chosen."""
    output = PurePosixPath(entry.output)
    settings = Settings(
        include_dirs=entry.include_dirs,
        macros=entry.macros,
        device_flags=entry.flags,
        archs=arch_text(entry.archs),
        min_arch=arch_text(entry.min_arch),
        std=entry.std,
        device_fast_math=entry.fast_math,
        max_registers=entry.max_registers,
    )
    sources = _checked_sources(root, entry.sources, entry.exclude, entry.output, settings)
    emit = entry.emit or output.suffix[1:]
    return Extension(output.name.partition(".")[0], Path(), sources, emit=emit, settings=settings)
