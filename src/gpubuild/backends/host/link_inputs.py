"""Makes a link cacheable, by asking the linker to say which files it reads."""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace

from gpubuild.backends.context import Context
from gpubuild.engine import DEPFILE, SCRATCH, Step
from gpubuild.engine.cache.files import signature
from gpubuild.engine.cache.libraries import script_search_dirs
from gpubuild.engine.step import LibrarySearch, LinkListing
from gpubuild.flags import linker as linker_flags
from gpubuild.flags.host import named_linkers
from gpubuild.machine.command import ask
from gpubuild.machine.compiler import HostCompiler

_REQUESTS: dict[LinkListing, tuple[str, ...]] = {
    "depfile": ("-Xlinker", f"--dependency-file={SCRATCH}/{DEPFILE}"),
    "verbose": ("-Xlinker", "--verbose"),
    "apple": ("-Xlinker", "-dependency_info", "-Xlinker", f"{SCRATCH}/{DEPFILE}"),
}
# -L/usr/lib or "-L/opt/my libs", in a command that the driver prints
_PRINTED_FOLDER = re.compile(r' (?:"-L([^"]+)"|-L(\S+))')


class LinkInputs:
    """The files behind one link's flags, and the way to learn the rest from its linker."""

    def __init__(
        self, context: Context, compiler: HostCompiler, flags: Sequence[str], for_apple: bool
    ) -> None:
        self._context = context
        self._compiler = compiler
        self._flags = flags
        self._for_apple = for_apple
        self._words, self._response_files = linker_flags.linker_words(flags, context.root)

    def named_files(self) -> set[str]:
        """The files that a flag names. A linker leaves some out, such as its response files."""
        words = {*self._flags, *self._words}
        words |= {part for word in words for part in re.split("[,=@]", word)}
        paths = (self._context.root / word for word in words if word and word[0] not in "-\0")
        return {*self._response_files, *(str(path) for path in paths if os.path.isfile(path))}

    def linker_states(self) -> dict[str, str]:
        """The signature of each program that the driver may start as its linker."""
        names = ["ld", f"{self._compiler.target}-ld"]
        for choice in linker_flags.chosen_linkers(self._flags):
            names += [choice, f"ld.{choice}", f"ld64.{choice}"]
        driver = self._compiler.program.path
        beside = map(os.path.dirname, (driver, os.path.realpath(driver)))
        folders = [*beside, *self._context.environment.exec_path]
        paths = [*itertools.starmap(os.path.join, itertools.product(folders, names))]
        paths += named_linkers(self._flags)
        return {path: str(signature(path)) for path in paths if os.path.isfile(path)}

    def tracked(self, step: Step) -> Step:
        """The link `step` with a request for the files that it reads, or else uncached."""
        if flag := linker_flags.untracked_link_flag(self._flags, self._words):
            return replace(step, cacheable=False, untracked=f"the flag {flag}")
        linkers = self.linker_states()
        toolchain = linker_flags.toolchain_flags(self._flags)
        listing, own_folders = self._context.machine.store.memo(
            "linker",
            (self._compiler.program.identity, self._compiler.program.path, toolchain, linkers),
            lambda: self._ask_linker(toolchain),
        )
        if listing is None:
            return replace(step, cacheable=False, untracked="a linker that cannot list its inputs")
        folders = (
            *linker_flags.library_dirs(self._words),
            *self._context.environment.folders("LIBRARY_PATH"),
            *self._compiler.library_dirs,
            *own_folders,
        )
        (command,) = step.commands
        return replace(
            step,
            commands=((*command, *_REQUESTS[listing]),),
            facts={**step.facts, **linkers},
            libraries=LibrarySearch(listing, tuple(dict.fromkeys(folders))),
        )

    def _ask_linker(self, toolchain: Sequence[str]) -> tuple[LinkListing | None, list[str]]:
        """How the linker can list its inputs, and where it and the driver search unasked."""
        if self._for_apple:
            return "apple", ["/usr/local/lib"]
        environment = self._compiler.environment.with_variables({"LIBRARY_PATH": None})
        driver = [*self._compiler.program.argv, *toolchain, "-shared", "-nostdlib"]
        root = self._context.root
        usage = ask([*driver, "-v", "-Wl,--help"], environment, root)
        folders = ["".join(spellings) for spellings in _PRINTED_FOLDER.findall(usage.stderr)]
        is_gnu = "supported targets" in usage.stdout and "--verbose" in usage.stdout
        if is_gnu:
            # With no input it prints its built-in script, and links nothing.
            script = ask([*driver, "-Wl,--verbose", "-o", os.devnull], environment, root).stdout
            folders += script_search_dirs(script)
        folders = list(dict.fromkeys(map(os.path.realpath, folders)))
        if "--dependency-file" in usage.stdout:
            return "depfile", folders
        return "verbose" if is_gnu else None, folders  # binutils before 2.35
