"""A stand-in for libcuda.so, so that `-lcuda` links on a machine with no driver.

NVIDIA's wheels have no stub. The linker needs only the library's name and its symbols, and cuda.h
lists those. The real driver is loaded at run time.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

from gpubuild.backends.host import flags as hostflags
from gpubuild.engine import Blob, Engine, Step
from gpubuild.machine.compiler import HostCompiler
from gpubuild.model import Extension

DRIVER = "cuda"
STUB = "libcuda.so"
_FUNCTION = re.compile(rb"\bcu[A-Z]\w+")  # cuInit, or cuMemAlloc_v2 in a #define
# The macros of cuda.h paste these onto a name when each thread has its own default stream.
_SUFFIXES = (b"", b"_ptds", b"_ptsz")
# Thousands of aliases compile much faster than thousands of functions.
_ALIAS = b'void %s(void) __attribute__((alias("stub")));\n'


def find_driver_header(extension: Extension, compiler: HostCompiler, root: Path) -> Path | None:
    settings = extension.settings
    flags = [*extension.defaults.host_flags, *settings.host_flags]
    folders: Sequence[str] = [
        *settings.include_dirs,
        *settings.system_include_dirs,
        *hostflags.search_dirs(flags, compiler),
    ]
    return next((path for each in folders if (path := root / each / "cuda.h").is_file()), None)


async def driver_stub(engine: Engine, compiler: HostCompiler, header: Path, owner: str) -> Blob:
    # The functions for OpenGL, EGL and the profiler are declared beside it, as in cudaGL.h.
    headers = [header, *header.parent.glob("cuda[A-Z]*.h")]
    names = {name for each in headers for name in _FUNCTION.findall(each.read_bytes())}
    symbols = sorted({name + suffix for name in names for suffix in _SUFFIXES})
    source = b"static void stub(void) {}\n" + b"".join(_ALIAS % symbol for symbol in symbols)
    flags = ("-shared", "-fPIC", "-nostdlib", "-w", f"-Wl,-soname,{STUB}.1")
    step = Step(
        "driver stub",
        ((compiler.program, *flags, "-x", "c", "stub.c", "-o", STUB),),
        (STUB,),
        {"stub.c": engine.store.put(source)},
        env=hostflags.keyed_variables(compiler.environment),
        local_only=True,
        owner=owner,
        source=STUB,
    )
    return (await engine.run(step))[STUB]
