"""The `[tool.gpubuild]` table. The reference page and the JSON schema are made from this file."""

from __future__ import annotations

from typing import Annotated, Literal

from msgspec import Meta, Struct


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

Exclude = Annotated[Words, _doc("Globs of files to leave out of `sources`.")]
IncludeDirs = Annotated[Words, _doc("Folders to search for headers.")]
Macros = Annotated[Words, _doc("`NAME` or `NAME=VALUE`, taken literally.")]
Libraries = Annotated[Words, _doc("Names as for `-l`, or paths of `.a` and `.so` files.")]
LibraryDirs = Annotated[Words, _doc("Folders to search for libraries.")]
LinkFlags = Annotated[Words, _doc("Raw flags for the link.")]
Archs = Annotated[
    ArchList | None, _doc("Targets, unless `--arch` or a variable names others: `8.0;9.0+PTX`.")
]
MinArch = Annotated[Arch | None, _doc("Leave out targets older than this.")]
DeviceFastMath = Annotated[bool, _doc("Fast math in device code.")]
MaxRegisters = Annotated[
    Annotated[int, Meta(ge=1, le=1024)] | None, _doc("The most registers for each GPU thread.")
]
Standard = Annotated[
    Literal[11, 14, 17, 20, 23, 26] | None,
    _doc("The oldest C++ standard that will do. It is raised if torch needs a newer one."),
]


class _Table(Struct, frozen=True, kw_only=True, rename="kebab", forbid_unknown_fields=True):
    pass


class SourceTable(_Table, frozen=True, kw_only=True):
    """An item of `sources` with settings of its own. It adds to earlier items for the same file."""

    path: Annotated[Word, _doc("A file or a glob.")]
    flags: Annotated[Words, _doc("Raw flags for whichever compiler takes these files.")] = ()
    archs: Annotated[ArchList | None, _doc("Exactly these targets, whatever else is asked.")] = None
    min_arch: MinArch = None
    compile_as: Annotated[
        Literal["c", "c++", "cuda", "hip", "sycl"] | None,
        _doc("The language, where the file's suffix does not say it."),
    ] = None


Sources = Annotated[
    tuple[Word | SourceTable, ...], _doc("Files and globs (`**` for any depth), or source tables.")
]


class BackendTable(_Table, frozen=True, kw_only=True):
    """What is added when the extension is built for one back end."""

    name: Annotated[ModuleName | None, _doc("The module's name on this back end.")] = None
    sources: Sources = ()
    exclude: Exclude = ()
    include_dirs: IncludeDirs = ()
    macros: Macros = ()
    libraries: Libraries = ()
    library_dirs: LibraryDirs = ()
    link_flags: LinkFlags = ()
    host_flags: Annotated[Words, _doc("Raw flags for the C and C++ sources.")] = ()


class DeviceTable(BackendTable, frozen=True, kw_only=True):
    """The section of a GPU back end."""

    flags: Annotated[Words, _doc("Raw flags for the device compiler.")] = ()
    archs: Archs = None
    min_arch: MinArch = None
    fast_math: DeviceFastMath = False
    max_registers: MaxRegisters = None
    rdc: Annotated[bool, _doc("Relocatable device code, with the device link.")] = False
    device_link_flags: Annotated[Words, _doc("Raw flags for the device link.")] = ()


class CudaTable(DeviceTable, frozen=True, kw_only=True):
    """The section of the CUDA back end."""

    cudart: Annotated[
        Literal["shared", "static", "none"], _doc("How the CUDA runtime is linked.")
    ] = "shared"


class ExtensionTable(_Table, frozen=True, kw_only=True):
    """One module."""

    name: Annotated[ModuleName, _doc("The name that it is imported by.")]
    binding: Annotated[
        Literal["torch", "pybind11", "nanobind", "none"],
        _doc("Whose headers, macros and libraries it gets."),
    ] = "none"
    sources: Sources = ()
    exclude: Exclude = ()
    include_dirs: IncludeDirs = ()
    system_include_dirs: Annotated[Words, _doc("The same, with their warnings silenced.")] = ()
    macros: Macros = ()
    undefine: Annotated[Words, _doc("Macros to undefine, such as `NDEBUG`.")] = ()
    libraries: Libraries = ()
    library_dirs: LibraryDirs = ()
    runtime_dirs: Annotated[Words, _doc("More rpaths, such as `$ORIGIN/lib`.")] = ()
    flags: Annotated[Words, _doc("Raw flags for the C and C++ sources.")] = ()
    link_flags: LinkFlags = ()
    std: Standard = None
    fast_math: Annotated[bool, _doc("Fast math in host code. It never reaches the link.")] = False
    openmp: Annotated[bool, _doc("Compile and link with OpenMP.")] = False
    simd: Annotated[
        Literal["portable", "avx2", "native"],
        _doc("`avx2` applies on x86 only. `native` runs only on CPUs like the builder's."),
    ] = "portable"
    lto: Annotated[bool, _doc("Optimise host code at link time.")] = False
    strip: Annotated[bool, _doc("Remove the symbol table, except with `--debug`.")] = False
    abi3: Annotated[Release | None, _doc("Use Python's stable ABI, from this release on.")] = None
    torch_stable_abi: Annotated[
        Release | None, _doc("Use torch's stable ABI, from this release on.")
    ] = None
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
        _doc("For AMD GPUs. Without it, or without `sources`, the `cuda` section is hipified."),
    ] = None
    sycl: Annotated[DeviceTable | None, _doc("For Intel GPUs.")] = None
    metal: Annotated[DeviceTable | None, _doc("For Apple GPUs.")] = None
    cpu: Annotated[
        BackendTable | None, _doc("Offers a build with no GPU code, where no other section fits.")
    ] = None


class KernelTable(_Table, frozen=True, kw_only=True):
    """A file of device code that the package loads by itself, with its manifest beside it."""

    output: Annotated[Word, _doc("Its path in the wheel, such as `mypkg/kernels.ptx`.")]
    sources: Annotated[Words, _doc("Files and globs.")]
    exclude: Exclude = ()
    emit: Annotated[
        Literal["ptx", "cubin", "fatbin"] | None, _doc("By default, the suffix of `output`.")
    ] = None
    entry_points: Annotated[Words, _doc("Kernels that it must hold, or the build fails.")] = ()
    include_dirs: IncludeDirs = ()
    macros: Macros = ()
    flags: Annotated[Words, _doc("Raw flags for nvcc.")] = ()
    archs: Archs = None
    min_arch: MinArch = None
    std: Standard = None
    fast_math: DeviceFastMath = False
    max_registers: MaxRegisters = None
    optional: Annotated[
        bool, _doc("With no toolkit, write only a manifest that says why it is unavailable.")
    ] = False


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
