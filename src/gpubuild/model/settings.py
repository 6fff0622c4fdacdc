"""How an extension is compiled and linked, in terms that no one compiler owns.

Each setting is declared here and nowhere else. Its keys in the table, its flag of `gpubuild
compile`, its keyword of `gpubuild.load`, the reference page and the JSON schema all follow.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any


class Kind(enum.Enum):
    """The form of a setting's value. Each front door has one way to read each kind."""

    WORDS = enum.auto()
    FOLDERS = enum.auto()
    SWITCH = enum.auto()
    CHOICE = enum.auto()
    STANDARD = enum.auto()  # of C++, such as 17
    REGISTERS = enum.auto()
    ARCH = enum.auto()
    ARCH_LIST = enum.auto()
    RELEASE = enum.auto()  # such as "3.10"
    PACKAGES = enum.auto()  # each a name, or a name and a folder: "numpy", "mypkg/csrc"

    @property
    def is_list(self) -> bool:
        return self in (Kind.WORDS, Kind.FOLDERS, Kind.PACKAGES)


@dataclass(frozen=True)
class Setting:
    """The declaration of one field of `Settings`."""

    kind: Kind
    help: str
    # Its key in each kind of table that has one: `extension`, `kernel`, and the sections of an
    # extension, which are `backend` (all), `device` (all but cpu) and `cuda`.
    keys: Mapping[str, str]
    flag: str | None = None  # of `gpubuild compile`
    metavar: str | None = None
    keyword: str | None = None  # of `gpubuild.load`
    choices: tuple[str, ...] = ()  # the first is the default

    @property
    def default(self) -> object:
        if self.kind.is_list:
            return ()
        if self.kind is Kind.SWITCH:
            return False
        return self.choices[0] if self.choices else None


def _setting(kind: Kind, help: str, keys: Mapping[str, str], **spellings: Any) -> Any:
    declaration = Setting(kind, help, keys, **spellings)
    return field(default=declaration.default, metadata={"declaration": declaration})


def _key(name: str, *tables: str) -> dict[str, str]:
    return dict.fromkeys(tables, name)


@dataclass(frozen=True)
class Settings:
    """What is meant. Each back end spells it for its own tools. New fields go at the end."""

    include_dirs: tuple[str, ...] = _setting(
        Kind.FOLDERS,
        "Folders to search for headers.",
        _key("include-dirs", "extension", "backend", "kernel"),
        flag="-I",
        metavar="DIR",
        keyword="include_dirs",
    )
    system_include_dirs: tuple[str, ...] = _setting(
        Kind.FOLDERS,
        "Folders to search for headers whose warnings are silenced.",
        _key("system-include-dirs", "extension"),
    )
    macros: tuple[str, ...] = _setting(
        Kind.WORDS,
        "Macros to define: `NAME` or `NAME=VALUE`, taken literally.",
        _key("macros", "extension", "backend", "kernel"),
        flag="-D",
        metavar="MACRO",
        keyword="macros",
    )
    undefine: tuple[str, ...] = _setting(
        Kind.WORDS, "Macros to undefine, such as `NDEBUG`.", _key("undefine", "extension")
    )
    libraries: tuple[str, ...] = _setting(
        Kind.WORDS,
        "Libraries to link: names as for `-l`, or paths of `.a` and `.so` files.",
        _key("libraries", "extension", "backend"),
        flag="-l",
        metavar="NAME",
        keyword="libraries",
    )
    library_dirs: tuple[str, ...] = _setting(
        Kind.FOLDERS,
        "Folders to search for libraries.",
        _key("library-dirs", "extension", "backend"),
        flag="-L",
        metavar="DIR",
        keyword="library_dirs",
    )
    runtime_dirs: tuple[str, ...] = _setting(
        Kind.WORDS, "More rpaths, such as `$ORIGIN/lib`.", _key("runtime-dirs", "extension")
    )
    objects: tuple[str, ...] = ()  # a build script's `extra_objects`, which no other door has
    host_flags: tuple[str, ...] = _setting(
        Kind.WORDS,
        "Raw flags for the C and C++ sources.",
        {"extension": "flags", "backend": "host-flags"},
        flag="--host-flag",
        metavar="FLAG",
        keyword="host_flags",
    )
    device_flags: tuple[str, ...] = _setting(
        Kind.WORDS,
        "Raw flags for the device compiler.",
        _key("flags", "device", "kernel"),
        keyword="device_flags",
    )
    device_link_flags: tuple[str, ...] = _setting(
        Kind.WORDS, "Raw flags for the device link.", _key("device-link-flags", "device")
    )
    link_flags: tuple[str, ...] = _setting(
        Kind.WORDS,
        "Raw flags for the link.",
        _key("link-flags", "extension", "backend"),
        flag="--link-flag",
        metavar="FLAG",
        keyword="link_flags",
    )
    archs: str | None = _setting(
        Kind.ARCH_LIST,
        "Targets, unless `--arch` or a variable names others: `8.0;9.0+PTX`.",
        _key("archs", "device", "kernel"),
    )
    min_arch: str | None = _setting(
        Kind.ARCH,
        "Leave out targets older than this.",
        _key("min-arch", "device", "kernel"),
        flag="--min-arch",
        metavar="ARCH",
        keyword="min_arch",
    )
    std: int | None = _setting(
        Kind.STANDARD,
        "The oldest C++ standard that will do. It is raised if torch needs a newer one.",
        _key("std", "extension", "kernel"),
        flag="--std",
        metavar="N",
        keyword="std",
    )
    host_fast_math: bool = _setting(
        Kind.SWITCH,
        "Fast math in host code. It never reaches the link.",
        _key("fast-math", "extension"),
        flag="--host-fast-math",
        keyword="host_fast_math",
    )
    device_fast_math: bool = _setting(
        Kind.SWITCH,
        "Fast math in device code.",
        _key("fast-math", "device", "kernel"),
        flag="--fast-math",
        keyword="fast_math",
    )
    max_registers: int | None = _setting(
        Kind.REGISTERS,
        "The most registers for each GPU thread.",
        _key("max-registers", "device", "kernel"),
        flag="--max-registers",
        metavar="N",
        keyword="max_registers",
    )
    openmp: bool = _setting(
        Kind.SWITCH,
        "Compile and link with OpenMP.",
        _key("openmp", "extension"),
        flag="--openmp",
        keyword="openmp",
    )
    simd: str = _setting(
        Kind.CHOICE,
        "`avx2` applies on x86 only. `native` runs only on CPUs like the builder's.",
        _key("simd", "extension"),
        flag="--simd",
        keyword="simd",
        choices=("portable", "avx2", "native"),
    )
    lto: bool = _setting(
        Kind.SWITCH,
        "Optimise host code at link time.",
        _key("lto", "extension"),
        flag="--lto",
        keyword="lto",
    )
    rdc: bool = _setting(
        Kind.SWITCH,
        "Relocatable device code, with the device link.",
        _key("rdc", "device"),
        flag="--rdc",
        keyword="rdc",
    )
    cudart: str = _setting(
        Kind.CHOICE,
        "How the CUDA runtime is linked.",
        _key("cudart", "cuda"),
        flag="--cudart",
        keyword="cudart",
        choices=("shared", "static", "none"),
    )
    strip: bool = _setting(
        Kind.SWITCH,
        "Remove the symbol table, except with `--debug`.",
        _key("strip", "extension"),
        flag="--strip",
    )
    abi3: str | None = _setting(
        Kind.RELEASE, "Use Python's stable ABI, from this release on.", _key("abi3", "extension")
    )
    torch_stable_abi: str | None = _setting(
        Kind.RELEASE,
        "Use torch's stable ABI, from this release on.",
        _key("torch-stable-abi", "extension"),
    )
    include_packages: tuple[str, ...] = _setting(
        Kind.PACKAGES,
        "Python packages whose headers it uses, such as `numpy` or `apache-tvm-ffi`.",
        _key("include-packages", "extension", "backend", "kernel"),
    )


# By the name of the field of `Settings`.
DECLARATIONS: dict[str, Setting] = {
    each.name: each.metadata["declaration"] for each in fields(Settings) if each.metadata
}
