"""Links deferred sources with their archive and the run-time part, which is in `runtime/`."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import gpubuild
from gpubuild.backends.context import Context
from gpubuild.backends.cuda.on_demand.description import target_for
from gpubuild.backends.cuda.on_demand.runtime_calls import unknown_calls
from gpubuild.backends.cuda.on_demand.steps import ARCHIVE_FILE, archive_step
from gpubuild.backends.cuda.toolkit import CudaToolkit
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.link import Linker
from gpubuild.backends.host.preprocess import DEPFILE_FLAGS
from gpubuild.backends.host.units import OBJECT
from gpubuild.backends.plan import CannotDefer, Deferred
from gpubuild.binaries.elf import MAGIC, Elf
from gpubuild.engine import Blob, Engine, Step, StepFailed, gather
from gpubuild.engine.pytool import code_identity
from gpubuild.machine.compiler import HostCompiler
from gpubuild.machine.python import OWN_PYTHON_VARIABLE
from gpubuild.model import Extension
from gpubuild.report.explain import first_error

_RUNTIME = Path(__file__).with_name("runtime")
_MAIN = "main.cpp"
_FLAGS = ("-std=c++17", "-O1", "-g0", "-w", "-fPIC", "-fvisibility=hidden", "-fno-lto")
_CAPABILITIES = range(50, 200)  # PTX also serves GPUs that do not exist yet
_WRAPPER = "__wrap_"

_ARCHIVE_DEFINITION = f"""\
asm(R"(
  .pushsection .gpubuild_kernels, "a"
  .globl gpubuild_archive_start, gpubuild_archive_end
  .hidden gpubuild_archive_start, gpubuild_archive_end
gpubuild_archive_start:
  .incbin "{ARCHIVE_FILE}"
gpubuild_archive_end:
  .popsection
)");
"""


def _literal(text: str) -> str:
    """A C string in which every byte is escaped, so that a user's path stays text."""
    return '"' + "".join(f"\\{byte:03o}" for byte in os.fsencode(text)) + '"'


def _symbols(engine: Engine, binary: Blob, *, defined: bool) -> list[str]:
    """The symbols of an object or a library that concern CUDA's runtime."""

    def read() -> list[str]:
        data = engine.store.read(binary)
        if not data.startswith(MAGIC):
            return []  # clang's LTO objects; the linked library is checked too
        symbols = Elf(data).symbols()
        names = symbols.defined if defined else symbols.needed
        return sorted(os.fsdecode(name) for name in names if b"cuda" in name[:20])

    return engine.store.memo("runtime symbols", (binary.digest, defined), read)


@dataclass(frozen=True)
class RuntimePart:
    """What deferred sources add to a link."""

    objects: tuple[Blob, ...]
    wrapped: Sequence[str]  # the functions of CUDA's runtime whose calls it takes

    @property
    def link_flags(self) -> list[str]:
        return ["-pthread", "-ldl", *(f"-Wl,--wrap={name}" for name in self.wrapped)]


@dataclass(frozen=True)
class DeferredLinker:
    """The link of one extension that has deferred sources."""

    context: Context
    extension: Extension
    compiler: HostCompiler
    toolkit: CudaToolkit

    async def link(
        self,
        engine: Engine,
        objects: Sequence[Blob],
        sources: Sequence[Deferred],
        flags: Sequence[str],
    ) -> Blob:
        """`flags` are the back end's own."""
        part = await self.runtime_part(engine, sources)
        linker = Linker(self.context, self.extension, self.compiler, [*flags, *part.link_flags])
        output = await linker.link(engine, [*objects, *part.objects])
        # Objects show the calls of a static runtime, and the output those of prebuilt archives.
        needed = {n for each in (*objects, output) for n in _symbols(engine, each, defined=False)}
        self.require_known_calls(sorted(needed), part)
        return output

    async def runtime_part(self, engine: Engine, sources: Sequence[Deferred]) -> RuntimePart:
        runtime, table = await gather([self._runtime(engine), self._table(engine, sources)])
        defined = _symbols(engine, runtime, defined=True)
        wrapped = [name.removeprefix(_WRAPPER) for name in defined if name.startswith(_WRAPPER)]
        return RuntimePart((runtime, table), wrapped)

    def require_known_calls(self, needed: Sequence[str], part: RuntimePart) -> None:
        """Raise `CannotDefer` if one of the `needed` symbols would get past the run-time part."""
        header = self.toolkit.find_header("cuda_runtime_api.h")
        assert header  # the run-time part includes it
        text = header.read_text("latin-1")
        unknown = self.context.machine.store.memo(
            "unknown runtime calls",
            (code_identity(), gpubuild.__version__, needed, part.wrapped, text),
            lambda: unknown_calls(needed, part.wrapped, text),
        )
        if unknown:
            raise CannotDefer(f"it calls {unknown[0]}, which may take a kernel")

    def _compile_step(
        self, engine: Engine, text: str, files: Mapping[str, Blob], flags: Sequence[str] = ()
    ) -> Step:
        compiler = self.compiler
        # The C++ library has to be the one that the project chose.
        library = [f for f in self.extension.settings.host_flags if f.startswith("-stdlib=")]
        words = (*compiler.flags, *library, *_FLAGS, *flags, "-c", _MAIN, "-o", OBJECT)
        return Step(
            "runtime",
            ((compiler.program, *words),),
            (OBJECT,),
            {_MAIN: engine.store.put(text.encode()), **files},
            env=hostflags.keyed_variables(compiler.environment),
            local_only=True,
            memory_mb=300,
            owner=self.extension.name,
            source=self.extension.name,
        )

    async def _runtime(self, engine: Engine) -> Blob:
        paths = sorted([*_RUNTIME.glob("*.cpp"), *_RUNTIME.glob("*.h")])
        files = {path.name: engine.store.put(path.read_bytes()) for path in paths}
        text = "".join(f'#include "{name}"\n' for name in files if name.endswith(".cpp"))
        folders = [folder for folder in self.toolkit.include_dirs if folder != "/usr/include"]
        includes = [f"-I{folder}" for folder in folders]
        listing = [*DEPFILE_FLAGS, *hostflags.paths_as_spelled(self.compiler)]
        step = self._compile_step(engine, text, files, [*includes, *listing])
        searched = filter(os.path.isabs, hostflags.search_dirs(includes, self.compiler))
        try:
            return (await engine.run(replace(step, search_dirs=tuple(searched))))[OBJECT]
        except StepFailed as failure:
            if failure.outcome.starved:
                raise
            error = first_error(failure.outcome.log).partition("\n")[0]
            raise CannotDefer(f"gpubuild's run-time part does not compile here: {error}") from None

    async def _table(self, engine: Engine, sources: Sequence[Deferred]) -> Blob:
        """The object with the archive, and with all else that deferred.h declares."""
        parts = {f"{index}.archive": source.archive for index, source in enumerate(sources)}
        name = self.extension.name
        merged = await engine.run(archive_step("merge", parts, name, name))
        header = engine.store.put((_RUNTIME / "deferred.h").read_bytes())
        files = {"deferred.h": header, **merged.outputs}
        step = self._compile_step(engine, "\n".join(self._table_lines(sources)), files)
        return (await engine.run(replace(step, tool="embed")))[OBJECT]

    def _table_lines(self, sources: Sequence[Deferred]) -> Iterator[str]:
        python = self.context.environment.get(OWN_PYTHON_VARIABLE) or sys.executable
        package_folder = str(Path(gpubuild.__file__).resolve().parent.parent)
        yield '#include "deferred.h"\nusing namespace gpubuild;'
        yield _ARCHIVE_DEFINITION
        yield f"const char gpubuild_python[] = {_literal(python)};"
        yield f"const char gpubuild_package_folder[] = {_literal(package_folder)};"
        lists = list(dict.fromkeys(source.targets for source in sources))
        for index, codes in enumerate(lists):
            served = {gpu: target_for(gpu, codes, self.toolkit.version) for gpu in _CAPABILITIES}
            rows = "".join(f"{{{gpu}, {_literal(code)}}}, " for gpu, code in served.items() if code)
            yield f"static const Target targets_{index}[] = {{{rows}{{0, nullptr}}}};"
        for source in sources:
            targets = f"targets_{lists.index(source.targets)}"
            fields = f"kDeferredMagic, {_literal(source.key)}, {_literal(source.path)}, {targets}"
            yield f'extern "C" const DeferredSource {source.symbol} = {{{fields}}};'
