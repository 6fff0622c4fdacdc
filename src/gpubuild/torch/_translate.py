"""A setuptools Extension and compiler, read into the model with torch's flags in torch's order."""

from __future__ import annotations

import importlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gpubuild.backends.bindings.torch import hipified_flags, torch_macros
from gpubuild.backends.sycl.toolkit import is_sycl_compiler
from gpubuild.environment import Environment
from gpubuild.flags.host import (
    has_debug_info,
)
from gpubuild.machine.torch import Torch
from gpubuild.model import Extension, Settings, Source
from gpubuild.model.project import Script
from gpubuild.torch._extensions import RUNTIMES
from gpubuild.torch._original import set_by_script
from gpubuild.torch._paths import host_compiler_flags


def _strings(*groups: Iterable[Any] | None) -> tuple[str, ...]:
    return tuple(str(item) for group in groups for item in group or ())


def _split(compiler: Any, attribute: str) -> tuple[tuple[str, ...], list[str]]:
    """One of a distutils compiler's commands, as its program and its flags."""
    words = list(getattr(compiler, attribute, None) or ())
    program = tuple(itertools.takewhile(lambda word: not word.startswith("-"), words))
    return program, words[len(program) :]


def _untouched_compiler() -> Any:
    # setuptools provides distutils, so it can only be imported by name once that is loaded.
    compiler = importlib.import_module("distutils.ccompiler").new_compiler()
    importlib.import_module("distutils.sysconfig").customize_compiler(compiler)
    return compiler


def _inherited_debug_flags(untouched: Any, environment: Environment) -> Counter[str]:
    """The -g flags that are left over from Python's own build. They double the time."""
    commands = map(environment.command, ("CC", "CFLAGS", "CPPFLAGS"))
    asked = Counter(flag for command in commands for flag in command)
    flags = _split(untouched, "compiler_so")[1]
    return Counter(flag for flag in flags if has_debug_info([flag])) - asked


def read_script(compiler: Any, environment: Environment) -> Script:
    """The commands of `self.compiler`, with whatever a subclass has done to them."""
    untouched = _untouched_compiler()
    cxx: tuple[str, ...] = ()
    for attribute in ("compiler_so", "compiler_so_cxx", "compiler_cxx"):
        program = _split(compiler, attribute)[0]
        is_replaced = program != _split(untouched, attribute)[0]
        if is_replaced and not program[-1].endswith(("cc", "clang")):  # those are C compilers
            cxx = program
    compile_flags = _split(compiler, "compiler_so")[1]
    for flag in _inherited_debug_flags(untouched, environment).elements():
        if flag in compile_flags:
            compile_flags.remove(flag)
    changed = getattr(compiler, "linker_so", None) != untouched.linker_so
    linker = "linker_so" if changed or not hasattr(compiler, "linker_so_cxx") else "linker_so_cxx"
    return Script(cxx, tuple(compile_flags), tuple(_split(compiler, linker)[1]))


def _torch_macros(ext: Any, torch: Torch) -> list[str]:
    # Up to 2.6 there is no such name, and `py_limited_api` defines nothing.
    oldest = re.search(r'min_supported_cpython = "(\w+)"', torch.builder_source)
    limited_api = oldest[1] if oldest and getattr(ext, "py_limited_api", False) else None
    module = ext.name.rpartition(".")[2]
    return [f"-D{macro}" for macro in torch_macros(torch, module, limited_api)]


def _own_flags(ext: Any, tool: str, torch: Torch, debug: bool) -> tuple[str, ...]:
    given = ext.extra_compile_args
    flags = _strings(given.get(tool) if isinstance(given, dict) else given)
    std = [] if any(f.startswith("-std=") for f in flags) else [f"-std=c++{torch.default_std}"]
    return (*(["-g"] if debug else []), *flags, *_torch_macros(ext, torch), *std)


def _common(name: str) -> tuple[str, ...]:
    flags: Any = set_by_script(name)
    return _strings(flags)


def _gpu_flags(flags: tuple[str, ...], torch: Torch) -> tuple[str, ...]:
    """The script's `nvcc` flags, with what torch adds for nvcc or for hipcc."""
    if torch.hip:
        return (
            *_common("COMMON_HIP_FLAGS"),
            *_common("COMMON_HIPCC_FLAGS"),
            *hipified_flags(flags),
        )
    common = _common("COMMON_NVCC_FLAGS")
    return (*common, "--compiler-options", "-fPIC", *flags, *host_compiler_flags(flags))


def translate(
    command: Any,
    ext: Any,
    script: Script,
    torch: Torch,
    environment: Environment,
    archs: str | None = None,
) -> Extension:
    """`ext` is a `setuptools.Extension`, and `command` the `build_ext` that is building it.

    `archs` is the list of targets that the script wrote into a variable.
    """
    compiler, debug = command.compiler, bool(command.debug)
    macros: list[Any] = [
        *ext.define_macros,
        *((name,) for name in ext.undef_macros),
        *compiler.macros,
    ]
    defined = [macro for macro in macros if len(macro) == 2]
    given = ext.extra_compile_args
    device_link = _strings(given.get("nvcc_dlink")) if isinstance(given, dict) else ()
    host_flags = _own_flags(ext, "cxx", torch, debug)
    with_icpx = is_sycl_compiler(script.cxx or environment.command("CXX"))
    all_sycl = with_icpx and "-fsycl" in (*script.compile_flags, *host_flags)
    with_sycl = all_sycl or any(path.endswith(".sycl") for path in _strings(ext.sources))
    if with_sycl:
        device_flags = host_flags if all_sycl else _own_flags(ext, "sycl", torch, debug)
    else:
        device_flags = _gpu_flags(_own_flags(ext, "nvcc", torch, debug), torch)
    settings = Settings(
        include_dirs=_strings(ext.include_dirs, compiler.include_dirs),
        macros=tuple(name if value is None else f"{name}={value}" for name, value in defined),
        undefine=tuple(macro[0] for macro in macros if len(macro) == 1),
        libraries=_strings(command.get_libraries(ext), compiler.libraries),
        library_dirs=_strings(ext.library_dirs, compiler.library_dirs),
        runtime_dirs=_strings(ext.runtime_library_dirs, compiler.runtime_library_dirs),
        objects=_strings(ext.extra_objects, compiler.objects),
        host_flags=(*(_common("COMMON_HIP_FLAGS") if torch.hip else ()), *host_flags),
        device_flags=device_flags,
        device_link_flags=_gpu_flags(device_link, torch) if device_link else (),
        link_flags=_strings(ext.extra_link_args),
        archs=archs,
    )
    mentioned = " ".join([*settings.include_dirs, *settings.host_flags])
    # conda's PREFIX/include is no sign of torch: Python's own headers are below it.
    uses_torch = str(torch.root / "include") in mentioned or torch.include_dirs[-1] in mentioned
    sources = []
    for path in sorted(set(_strings(ext.sources))):
        # With ninja, torch hands C files to the C++ compiler.
        as_cxx = "c++" if path.endswith(".c") and command.use_ninja else None
        source = Source(path, compile_as="cuda" if path.endswith(".cuh") else as_cxx)
        as_sycl = all_sycl and source.language == "c++"
        sources.append(Source(path, compile_as="sycl") if as_sycl else source)
    return Extension(
        ext.name,
        Path(environment.absolute(command.get_ext_fullpath(ext.name))),
        tuple(sources),
        binding="torch" if uses_torch else "none",
        settings=settings,
        needs_gpu_runtime=any(name in settings.libraries for name in RUNTIMES.values()),
        script=script,
    )
