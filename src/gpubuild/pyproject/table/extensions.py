"""The table's entries, turned into the model's extensions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from msgspec import Struct, structs

from gpubuild.model import Extension, Settings, Source
from gpubuild.model.settings import DECLARATIONS, Kind
from gpubuild.pyproject.table.read import SECTIONS, arch_text
from gpubuild.pyproject.table.schema import (
    BackendTable,
    CudaTable,
    DeviceTable,
    ExtensionTable,
    KernelTable,
    SourceTable,
    WhenTable,
    attribute_name,
)
from gpubuild.pyproject.table.sources import expand_sources, refuse_empty_submodules

_SECTION_KINDS = {"backend": BackendTable, "device": DeviceTable, "cuda": CudaTable}


def _added(table: Any, addition: Struct) -> Any:
    """`table` with the keys that `addition` sets. Lists are appended, and sections merged."""
    changes = {}
    for key in structs.fields(addition):
        value = getattr(addition, key.name)
        if key.name in ("switch", "skip_switch", "default") or value == key.default:
            continue
        present = getattr(table, key.name)
        if isinstance(value, tuple) and key.default == ():
            value = (*present, *value)
        elif isinstance(present, Struct):
            value = _added(present, value)
        changes[key.name] = value
    return structs.replace(table, **changes)


def with_additions(entry: ExtensionTable, additions: Iterable[WhenTable]) -> ExtensionTable:
    """The extension as it is when these of its `when` tables apply."""
    for addition in additions:
        entry = _added(entry, addition)
    return entry


def sections_of(entry: ExtensionTable, root: Path) -> dict[str, BackendTable]:
    """The back ends that it offers. Device code among its common sources offers that one."""
    sections = {name: section for name in SECTIONS if (section := getattr(entry, name))}
    for source in expand_sources(root, entry.sources, entry.exclude, entry.name):
        if source.backend:
            sections.setdefault(source.backend, DeviceTable())
    if "cuda" in sections and not entry.hip:
        sections["hip"] = sections["cuda"]  # its sources are hipified
    return sections


def module_names(entry: ExtensionTable) -> list[str]:
    """Every name that it has on some back end."""
    sections = filter(None, (getattr(entry, name) for name in SECTIONS))
    return list(dict.fromkeys([entry.name, *(s.name for s in sections if s.name)]))


def _settings(tables: Mapping[str, object]) -> Settings:
    """The settings in these tables, which are given by their kind. Lists are joined in order."""
    values: dict[str, Any] = {}
    for name, setting in DECLARATIONS.items():
        for kind in (kind for kind in tables if kind in setting.keys):
            value = getattr(tables[kind], attribute_name(setting.keys[kind]))
            if setting.kind.is_list:
                value = (*values.get(name, ()), *value)
            elif setting.kind in (Kind.ARCH, Kind.ARCH_LIST):
                value = arch_text(value)
            values[name] = value
    return Settings(**values)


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
    """The extension on the back end of `section`. The caller gives it the path of its output."""
    kinds = (kind for kind, table in _SECTION_KINDS.items() if isinstance(section, table))
    settings = _settings({"extension": entry} | dict.fromkeys(kinds, section))
    name = section.name or entry.name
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
    """The kernel file as an extension. The caller gives it the path of its output."""
    output = PurePosixPath(entry.output)
    settings = _settings({"kernel": entry})
    sources = _checked_sources(root, entry.sources, entry.exclude, entry.output, settings)
    emit = entry.emit or output.suffix[1:]
    return Extension(
        output.name, Path(), sources, emit=emit, settings=settings, entry_points=entry.entry_points
    )
