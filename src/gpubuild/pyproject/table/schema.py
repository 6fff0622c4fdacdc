"""The shape of the `[tool.gpubuild]` table, from which its reference and JSON schema are made.

The keys that set how code is compiled are declared in `gpubuild.model.settings`.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, defstruct

from gpubuild.model.settings import DECLARATIONS, Kind


def _doc(text: str) -> Meta:
    return Meta(description=text)


Word = Annotated[str, Meta(min_length=1)]
Words = tuple[Word, ...]
Arch = Word | float
ArchList = Arch | tuple[Arch, ...]
ModuleName = Annotated[
    str, Meta(pattern=r"^[A-Za-z_]\w*(\.[A-Za-z_]\w*)*$", examples=["mypkg._C"], max_length=200)
]
Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*$", examples=["MYPKG_CUDA"])]
Release = Annotated[str, Meta(pattern=r"^[0-9]+\.[0-9]+$", examples=["3.10", "2.10"])]
_NUMBER = "(0|[1-9][0-9]{0,2})"
TorchRelease = Annotated[
    str, Meta(pattern=rf"^{_NUMBER}(\.{_NUMBER}){{1,2}}$", examples=["2.10", "2.9.1"])
]
CudaRelease = Annotated[
    str, Meta(pattern=r"^([1-9][0-9]\.[0-9]|cpu)$", examples=["12.8", "13.0", "cpu"])
]
PythonRelease = Annotated[str, Meta(pattern=rf"^3\.{_NUMBER}t?$", examples=["3.10", "3.14t"])]
Package = Annotated[
    str, Meta(pattern=r"^[A-Za-z0-9_][\w.-]*(/[^/].*)?$", examples=["numpy", "mypkg/csrc"])
]

Exclude = Annotated[Words, _doc("Globs of files to leave out of `sources`.")]


class _Table(Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    pass


_TYPES: dict[Kind, Any] = {
    Kind.WORDS: Words,
    Kind.FOLDERS: Words,
    Kind.SWITCH: bool,
    Kind.STANDARD: Literal[11, 14, 17, 20, 23, 26] | None,
    Kind.REGISTERS: Annotated[int, Meta(ge=1, le=1024)] | None,
    Kind.ARCH: Arch | None,
    Kind.ARCH_LIST: ArchList | None,
    Kind.RELEASE: Release | None,
    Kind.PACKAGES: tuple[Package, ...],
}


def attribute_name(key: str) -> str:
    """The name in Python of a key of the table."""
    return key.replace("-", "_")


def _with_settings(table: str, base: type[Struct] = _Table) -> Any:
    """A base class that adds to `base` the keys that `Settings` declares for this kind of table."""
    keys = []
    for setting in DECLARATIONS.values():
        if table in setting.keys:
            values = Literal[setting.choices] if setting.choices else _TYPES[setting.kind]
            described: Any = Annotated[values, _doc(setting.help)]
            keys.append((attribute_name(setting.keys[table]), described, setting.default))
    return defstruct(f"_{table}_settings", keys, bases=(base,), frozen=True, kw_only=True)


class SourceTable(_Table, frozen=True, kw_only=True):
    """An item of `sources` with settings of its own. It adds to earlier items for the same file."""

    path: Annotated[Word, _doc("A file or a glob.")]
    flags: Annotated[Words, _doc("Raw flags for whichever compiler takes these files.")] = ()
    archs: Annotated[ArchList | None, _doc("Exactly these targets, whatever else is asked.")] = None
    min_arch: Annotated[Arch | None, _doc(DECLARATIONS["min_arch"].help)] = None
    compile_as: Annotated[
        Literal["c", "c++", "cuda", "hip", "sycl"] | None,
        _doc("The language, where the file's suffix does not say it."),
    ] = None


Sources = Annotated[
    tuple[Word | SourceTable, ...], _doc("Files and globs (`**` for any depth), or source tables.")
]


class BackendTable(_with_settings("backend")):  # type: ignore[misc]
    """What is added when the extension is built for one back end."""

    name: Annotated[ModuleName | None, _doc("The module's name on this back end.")] = None
    sources: Sources = ()
    exclude: Exclude = ()


class DeviceTable(_with_settings("device", BackendTable)):  # type: ignore[misc]
    """The section of a GPU back end."""


class CudaTable(_with_settings("cuda", DeviceTable)):  # type: ignore[misc]
    """The section of the CUDA back end."""


class WhenTable(_with_settings("extension")):  # type: ignore[misc]
    """What a variable adds to an extension: these keys, and its keys from `include-dirs` on."""

    switch: Annotated[Variable | None, _doc("It applies when this variable is on.")] = None
    skip_switch: Annotated[Variable | None, _doc("It applies unless this variable is on.")] = None
    default: Annotated[bool, _doc("Whether a variable that is not set counts as on.")] = False
    sources: Sources = ()
    cuda: Annotated[CudaTable | None, _doc("Adds to the `cuda` section, or makes one.")] = None
    cpu: Annotated[BackendTable | None, _doc("Adds to the `cpu` section, or makes one.")] = None


class ExtensionTable(_with_settings("extension")):  # type: ignore[misc]
    """One module."""

    name: Annotated[ModuleName, _doc("The name that it is imported by.")]
    binding: Annotated[
        Literal["torch", "pybind11", "nanobind", "none"],
        _doc("Whose headers, macros and libraries it gets."),
    ] = "none"
    sources: Sources = ()
    exclude: Exclude = ()
    mode: Annotated[
        Literal["required", "optional", "opt-in"],
        _doc("`optional` is skipped when its toolchain is missing, `opt-in` until switched on."),
    ] = "required"
    switch: Annotated[
        Variable | None, _doc("A variable that requires it when on, and skips it when off.")
    ] = None
    skip_switch: Annotated[Variable | None, _doc("A variable that skips it when on.")] = None
    guard: Annotated[
        bool, _doc("Load it through the import guard. Without, the binary has the public name.")
    ] = True
    cuda: Annotated[CudaTable | None, _doc("For NVIDIA GPUs.")] = None
    hip: Annotated[
        DeviceTable | None,
        _doc("For AMD GPUs. Without `sources`, it takes each key that it lacks from `cuda`."),
    ] = None
    sycl: Annotated[DeviceTable | None, _doc("For Intel GPUs.")] = None
    metal: Annotated[DeviceTable | None, _doc("For Apple GPUs.")] = None
    cpu: Annotated[
        BackendTable | None, _doc("Offers a build with no GPU code, where no other section fits.")
    ] = None
    when: Annotated[tuple[WhenTable, ...], _doc("Settings that depend on a variable.")] = ()


class KernelTable(_with_settings("kernel")):  # type: ignore[misc]
    """A file of device code that the package loads by itself, with its manifest beside it."""

    output: Annotated[Word, _doc("Its path in the wheel, such as `mypkg/kernels.ptx`.")]
    sources: Annotated[Words, _doc("Files and globs.")]
    exclude: Exclude = ()
    emit: Annotated[
        Literal["ptx", "cubin", "fatbin"] | None, _doc("By default, the suffix of `output`.")
    ] = None
    entry_points: Annotated[Words, _doc("Kernels that it must hold, or the build fails.")] = ()
    optional: Annotated[
        bool, _doc("With no toolkit, write only a manifest that says why it is unavailable.")
    ] = False


class ExclusionTable(_Table, frozen=True, kw_only=True):
    """An item of the matrix's `exclude`. It leaves out each combination that has all its keys."""

    torch: Annotated[TorchRelease | None, _doc("An item of `torch`.")] = None
    cuda: Annotated[CudaRelease | None, _doc("An item of `cuda`.")] = None
    python: Annotated[PythonRelease | None, _doc("An item of `python`.")] = None


class MatrixTable(_Table, frozen=True, kw_only=True):
    """What [`gpubuild wheels`](wheels.md) builds for. A setup.py project may have this alone."""

    torch: Annotated[tuple[TorchRelease, ...], _doc("Releases of torch.")] = ()
    cuda: Annotated[
        tuple[CudaRelease, ...],
        _doc("Releases of CUDA, or `cpu`. By default, that of each torch's default wheel."),
    ] = ()
    python: Annotated[
        tuple[PythonRelease, ...], _doc("Releases of Python. By default, the one that runs.")
    ] = ()
    exclude: Annotated[tuple[ExclusionTable, ...], _doc("Combinations to leave out.")] = ()
    requires: Annotated[
        Words, _doc("Packages that the build needs, and `[build-system]` does not list.")
    ] = ()
    import_binaries_only: Annotated[
        bool, _doc("Try a wheel without importing its packages, for those that need a GPU.")
    ] = False
    external_libraries: Annotated[
        Words, _doc("Globs of more shared libraries that a wheel uses and must not hold.")
    ] = ()
    torch_index: Annotated[
        Word, _doc("Where torch comes from if `cuda` is given. It has folders such as `cu128`.")
    ] = "https://download.pytorch.org/whl"


class Table(_Table, frozen=True, kw_only=True):
    """How gpubuild builds this project. Paths start at the folder of pyproject.toml."""

    extensions: Annotated[tuple[ExtensionTable, ...], _doc("The modules to build.")] = ()
    kernels: Annotated[tuple[KernelTable, ...], _doc("PTX, cubin and fatbin files to build.")] = ()
    package_dir: Annotated[
        Word | None,
        _doc("The folder that holds the packages, where an in-place build does not find it."),
    ] = None
    sdist_include: Annotated[
        Words, _doc("Globs of more files for the sdist, beyond sources and their headers.")
    ] = ()
    rebuild_on_import: Annotated[
        bool, _doc("Importing a module that was built in place builds it again after an edit.")
    ] = False
    matrix: Annotated[MatrixTable | None, _doc("The wheels that `gpubuild wheels` builds.")] = None
