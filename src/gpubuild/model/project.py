"""What to build. Relative paths start at `Project.root`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath

_LANGUAGES = {
    ".c": "c",
    ".C": "c++",
    ".c++": "c++",
    ".cc": "c++",
    ".cpp": "c++",
    ".cxx": "c++",
    ".cu": "cuda",
    ".hip": "hip",
    ".m": "objective-c",
    ".metal": "metal",
    ".mm": "objective-c++",
    ".sycl": "sycl",
    ".S": "assembler-with-cpp",
}
SOURCE_SUFFIXES = tuple(_LANGUAGES)
GPU_BACKENDS = ("cuda", "hip", "sycl", "metal")  # each is also the name of its language


@dataclass(frozen=True)
class Choice:
    value: str
    reason: str


@dataclass(frozen=True)
class Source:
    path: str
    flags: tuple[str, ...] = ()  # raw, for whichever compiler takes this file
    archs: str | None = None
    min_arch: str | None = None
    compile_as: str | None = None

    @property
    def language(self) -> str | None:
        return self.compile_as or _LANGUAGES.get(PurePath(self.path).suffix)

    @property
    def is_device_code(self) -> bool:
        return self.language in GPU_BACKENDS

    @property
    def backend(self) -> str | None:
        """The GPU back end that it is written for."""
        if self.language in ("objective-c", "objective-c++"):
            return "metal"
        return self.language if self.is_device_code else None


def for_backend(sources: Sequence[Source], backend: str | None) -> tuple[Source, ...]:
    """SYCL is often kept in `.cpp` files, so with no other device code they are taken for it."""
    if backend != "sycl" or any(source.backend for source in sources):
        return tuple(sources)
    return tuple(replace(s, compile_as="sycl") if s.language == "c++" else s for s in sources)


@dataclass(frozen=True)
class Settings:
    """What is meant. Each back end spells it for its own tools."""

    include_dirs: tuple[str, ...] = ()
    system_include_dirs: tuple[str, ...] = ()
    macros: tuple[str, ...] = ()  # NAME or NAME=VALUE, taken literally
    undefine: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()  # names as for -l, or paths of library files
    library_dirs: tuple[str, ...] = ()
    runtime_dirs: tuple[str, ...] = ()
    objects: tuple[str, ...] = ()
    host_flags: tuple[str, ...] = ()
    device_flags: tuple[str, ...] = ()
    device_link_flags: tuple[str, ...] = ()
    link_flags: tuple[str, ...] = ()
    archs: str | None = None
    min_arch: str | None = None
    std: int | None = None  # a minimum; C++17 where nothing asks for another
    host_fast_math: bool = False
    device_fast_math: bool = False
    max_registers: int | None = None
    openmp: bool = False
    simd: str = "portable"  # portable, avx2 or native
    lto: bool = False
    rdc: bool = False
    cudart: str = "shared"  # shared, static or none
    strip: bool = False
    abi3: str | None = None  # the oldest Python, such as "3.10"
    torch_stable_abi: str | None = None  # the oldest torch, such as "2.10"


@dataclass(frozen=True)
class Script:
    """The commands that a build script set up. They replace gpubuild's own defaults."""

    cxx: tuple[str, ...]
    compile_flags: tuple[str, ...]
    link_flags: tuple[str, ...]


@dataclass(frozen=True)
class TorchLoad:
    """What torch's `load` reads from its module and the environment when it is called.

    Under it the headers of torch, Python and the toolkit are system headers, so that a project's
    warning flags do not reach them.
    """

    include_dirs: tuple[str, ...]  # in place of the binding's
    device_flags: tuple[str, ...]  # in place of the binding's
    cuda_include_dirs: tuple[str, ...]  # after the toolkit's
    cuda_library_dirs: tuple[str, ...]


@dataclass(frozen=True)
class Extension:
    name: str
    output: Path
    sources: tuple[Source, ...]
    binding: str = "none"
    emit: str = "shared"
    settings: Settings = field(default_factory=Settings)
    needs_gpu_runtime: bool = False  # even with no device source
    script: Script | None = None
    # Its folder below site-packages once installed, which makes rpaths relative.
    install_dir: str | None = None
    torch_load: TorchLoad | None = None

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[2]


@dataclass(frozen=True)
class Project:
    root: Path
    extensions: tuple[Extension, ...]
    backend: Choice | None = None  # when the front door had to choose already
    python: str | None = None  # the interpreter to build for; by default this one
    for_shipping: bool = False  # ignore the GPUs of this machine
