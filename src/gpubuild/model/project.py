"""What to build. Relative paths start at `Project.root`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePath

from gpubuild.model.settings import Settings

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
CUDA_FILE_KINDS = ("ptx", "cubin", "fatbin")
KERNEL_FILE_KINDS = (*CUDA_FILE_KINDS, "metallib")


@dataclass(frozen=True)
class Choice:
    """Something that was chosen for the user, and the reason to show."""

    value: str
    reason: str


@dataclass(frozen=True)
class Source:
    """One file to compile, with the settings that it does not share with its extension."""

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
    """Take `.cpp` files for SYCL if that is the back end and no source is device code."""
    if backend != "sycl" or any(source.backend for source in sources):
        return tuple(sources)
    return tuple(replace(s, compile_as="sycl") if s.language == "c++" else s for s in sources)


@dataclass(frozen=True)
class Script:
    """The commands that a build script set up. They replace gpubuild's own defaults."""

    cxx: tuple[str, ...]
    compile_flags: tuple[str, ...]
    link_flags: tuple[str, ...]


@dataclass(frozen=True)
class Defaults:
    """What a build starts from, before an extension's own settings. These values are gpubuild's.

    Back ends go by this alone, and never ask whether there is a build script.
    """

    cxx: tuple[str, ...] = ()  # the host compiler's command; if empty, CXX names it
    host_flags: tuple[str, ...] = ("-fPIC",)
    nvcc_flags: tuple[str, ...] = ("-Xcompiler", "-fPIC")
    release_flags: tuple[str, ...] = ("-O3", "-DNDEBUG")  # for every compiler, unless --debug
    link_flags: tuple[str, ...] = ()
    adds_binding: bool = True
    adds_cudart: bool = True
    adds_rpaths: bool = True  # for libraries in folders that the loader does not search
    macros_are_literal: bool = True

    @classmethod
    def of(cls, script: Script) -> Defaults:
        """A script's settings hold torch's headers, macros and libraries already."""
        return cls(
            cxx=script.cxx,
            host_flags=script.compile_flags,
            nvcc_flags=(),
            release_flags=(),
            link_flags=script.link_flags,
            adds_binding=False,
            adds_cudart=False,
            adds_rpaths=False,
            # torch hands a script's macros to nvcc as flags, so nvcc's escapes hold in them.
            macros_are_literal=False,
        )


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
    """One file to build: a module or library, or whatever else `emit` names."""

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
    entry_points: tuple[str, ...] = ()  # the kernels that a kernel file must hold
    front_door: str = "table"  # or "compile" or "load", in whose terms advice is then worded

    @cached_property
    def defaults(self) -> Defaults:
        return Defaults.of(self.script) if self.script else Defaults()

    @property
    def module(self) -> str:
        return self.name.rpartition(".")[2]

    @property
    def is_kernel_file(self) -> bool:
        """Whether it holds device code alone, which a program loads by itself."""
        return self.emit in KERNEL_FILE_KINDS

    @property
    def uses_gpu(self) -> bool:
        return self.needs_gpu_runtime or any(source.backend for source in self.sources)


@dataclass(frozen=True)
class Project:
    """The extensions that are planned together. Every front door makes one."""

    root: Path
    extensions: tuple[Extension, ...]
    backend: Choice | None = None  # when the front door had to choose already
    python: str | None = None  # the interpreter to build for; by default this one
    for_shipping: bool = False  # ignore the GPUs of this machine
