"""Linking objects into a shared library, or into one object."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from gpubuild.backends.context import Context
from gpubuild.backends.host import flags as hostflags
from gpubuild.backends.host.driver_stub import DRIVER, STUB, driver_stub, find_driver_header
from gpubuild.backends.host.libraries import (
    LIBRARY_ENDINGS,
    find_for_linker,
    find_outside_search_path,
    folders_in_flags,
)
from gpubuild.backends.host.link_inputs import LinkInputs
from gpubuild.backends.host.xcode import targets_apple
from gpubuild.backends.plan import Compiled
from gpubuild.engine import SCRATCH, Blob, Engine, Step, StepFailed
from gpubuild.engine.cache.files import signature
from gpubuild.machine.compiler import HostCompiler
from gpubuild.machine.python import is_temporary
from gpubuild.model import Extension

_OUTPUT = "linked"
# At link time these add start-up code that flushes denormals in the whole process.
_FAST_MATH = ("-ffast-math", "-funsafe-math-optimizations", "-Ofast")


class Linker:
    """The link of one extension. Making one settles its flags and finds its libraries."""

    def __init__(
        self,
        context: Context,
        extension: Extension,
        compiler: HostCompiler,
        flags: Sequence[str] = (),
        host: HostCompiler | None = None,
    ) -> None:
        """`flags` are the back end's own. `host` made the C++ objects, if `compiler` did not."""
        self._openmp = "-lgomp" if host and host.family == "gcc" else "-fopenmp"
        self._context = context
        self._extension = extension
        self._compiler = compiler
        self._libraries: list[Path] = []
        self._driver_header: Path | None = None  # set if a stub has to be made from it
        self._apple = targets_apple(compiler)
        if extension.emit == "obj":
            self.flags = ["-r", "-nostdlib", *flags]
        else:
            self.flags = [*self._kind_flags(), *self._shared_flags(), *flags]

    def _kind_flags(self) -> list[str]:
        extension = self._extension
        if extension.emit == "executable":
            return []
        if not self._apple:
            return ["-shared"]
        # Python's symbols come from the interpreter, and Apple's linker must be told to allow that.
        lookup = ["-undefined", "dynamic_lookup"]
        if extension.binding != "none" or not extension.defaults.adds_binding:
            return ["-bundle", *lookup]
        return ["-dynamiclib", "-install_name", f"@rpath/{extension.output.name}", *lookup]

    def _shared_flags(self) -> Iterator[str]:
        settings, defaults = self._extension.settings, self._extension.defaults
        raw = [*self._compiler.flags, *defaults.link_flags, *settings.link_flags]
        given = [self._context.relative(folder) for folder in settings.library_dirs]
        folders = [*given, *folders_in_flags(raw)]
        yield from map(self._context.relative, settings.objects)
        yield from (f"-L{folder}" for folder in given)
        for name in settings.libraries:
            is_path = name[0] != ":" and ("/" in name or name.endswith(LIBRARY_ENDINGS))
            yield self._context.relative(name) if is_path else self._library_flag(name, folders)
        named = list(self._libraries) if defaults.adds_rpaths else []
        raw = list(self._with_libraries_found(raw, folders))
        runtime_dirs = [*settings.runtime_dirs, *self._private_folders(named, folders)]
        for folder in dict.fromkeys(filter(None, map(self._runtime_dir, runtime_dirs))):
            spelled = folder.replace("$ORIGIN", "@loader_path") if self._apple else folder
            yield from ("-Xlinker", "-rpath", "-Xlinker", spelled)
        yield from [self._openmp] if settings.openmp else []
        yield from ["-flto", "-O3"] if settings.lto else []
        if settings.strip and not self._context.options.debug:
            yield "-Wl,-x" if self._apple else "-s"
        yield from (flag for flag in raw if flag not in (*_FAST_MATH, "-shared"))

    def _private_folders(self, libraries: Sequence[Path], folders: Sequence[str]) -> Iterator[str]:
        """The folders of these libraries that the loader does not search by itself."""
        given = {str(self._context.root / folder) for folder in folders}
        private = given - set(self._compiler.library_dirs)
        for path in libraries:
            # Stubs must never load.
            if path.suffix != ".a" and str(path.parent) in private and path.parent.name != "stubs":
                yield str(path.parent)

    def _library_flag(self, name: str, folders: Sequence[str]) -> str:
        """What to give the linker for `-lNAME`. The file that it names joins the link's inputs."""
        context = self._context
        if path := find_for_linker(name, folders, context, self._compiler):
            # Flags such as -Bstatic choose the archive beside it.
            self._libraries += [path, path.parent / f"lib{name}.a"]
            return f"-l:{path.name}" if ".so." in path.name and name[0] != ":" else f"-l{name}"
        if path := find_outside_search_path(name, context):
            self._libraries.append(path)
            return str(path)
        if name == DRIVER:
            self._driver_header = find_driver_header(self._extension, self._compiler, context.root)
            if self._driver_header:
                return f"{SCRATCH}/{STUB}"
        return f"-l{name}"

    def _with_libraries_found(self, flags: Sequence[str], folders: Sequence[str]) -> Iterator[str]:
        """Raw link flags, with `_library_flag` applied to -lNAME, -l NAME and -Wl,-lNAME."""

        def found(word: str) -> str:
            is_library = word.startswith("-l") and word != "-l"
            return self._library_flag(word[2:], folders) if is_library else word

        words = iter(flags)
        for word in words:
            if word.startswith("-Wl,"):
                yield ",".join(map(found, word.split(",")))
            else:
                yield found(word + next(words, "") if word == "-l" else word)

    def _runtime_dir(self, folder: str) -> str | None:
        """The rpath for a folder. In a wheel it has to hold wherever that is installed."""
        install_dir = self._extension.install_dir
        if folder.startswith(("$", "@")):
            return folder
        if install_dir is None:
            return None if is_temporary(folder) else folder
        path = Path(folder)
        for site in sorted(self._context.machine.python.search_path, key=len, reverse=True):
            if path.is_relative_to(site) and Path(site) != self._context.root:
                return f"$ORIGIN/{os.path.relpath(path.relative_to(site), install_dir or '.')}"
        return None if self._context.for_shipping else folder

    def inputs(self) -> tuple[str, ...]:
        """The files that are known before the link runs, such as a library or a version script."""
        libraries = (str(path) for path in self._libraries if path.is_file())
        # A flag such as -soname may name the output, which the link does not read.
        paths = {*libraries, *self._link_inputs().named_files()} - {str(self._extension.output)}
        return tuple(sorted(paths))

    def _link_inputs(self) -> LinkInputs:
        return LinkInputs(self._context, self._compiler, self.flags, self._apple)

    async def link(
        self, engine: Engine, objects: Sequence[Blob], files: Mapping[str, Blob] | None = None
    ) -> Blob:
        """`files` are more inputs, which the flags name below SCRATCH."""
        if self._extension.emit == "obj" and len(objects) == 1:
            return objects[0]
        inputs = {f"{index}.o": blob for index, blob in enumerate(objects)}
        staged = [f"{SCRATCH}/{name}" for name in inputs]
        if header := self._driver_header:
            inputs[STUB] = await driver_stub(engine, self._compiler, header, self._extension.name)
        step = Step(
            "link",
            ((self._compiler.program, *staged, *self.flags, "-o", f"{SCRATCH}/{_OUTPUT}"),),
            (_OUTPUT,),
            {**inputs, **(files or {})},
            env=hostflags.keyed_variables(self._context.environment, "LIBRARY_PATH", "LD_RUN_PATH"),
            cwd=self._context.root,
            facts={path: str(signature(path)) for path in self.inputs()},
            memory_mb=600,
            owner=self._extension.name,
            source=self._extension.output.name,
        )
        tracked = self._link_inputs().tracked(step)
        try:
            return (await engine.run(tracked))[_OUTPUT]
        except StepFailed:
            if not (tracked.libraries and tracked.libraries.listing == "verbose"):
                raise
        # The errors are lost among all that --verbose prints, so get them once more without it.
        return (await engine.run(replace(step, cacheable=False)))[_OUTPUT]

    async def combine(self, engine: Engine, units: Sequence[Compiled]) -> Blob:
        return await self.link(engine, [blob for unit in units for blob in unit.objects])
