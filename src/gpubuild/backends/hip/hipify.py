"""Compiles CUDA text as HIP, from a converted copy of the project's files in the step's folder."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace

from gpubuild.backends.context import Context
from gpubuild.backends.hip.toolkit import Rocm
from gpubuild.backends.host.includes import Includes
from gpubuild.engine import SCRATCH, Blob, Engine, Program, Step, gather
from gpubuild.engine.pytool import python_tool
from gpubuild.errors import ToolchainError
from gpubuild.flags.host import (
    grouped,
    search_option,
)
from gpubuild.machine.identity import identify
from gpubuild.model import Extension

_TREE = "hipified"


def _converter(context: Context, extension: Extension, rocm: Rocm) -> tuple[str, Program]:
    """Which hipify to use and where it is. Only torch's own knows torch's names."""
    store = context.machine.store
    if extension.binding == "torch":
        package = context.machine.require_torch().root / "utils/hipify"
        files = sorted(map(str, package.glob("*.py")))
        return "torch", Program(str(package), identify(store, *files))
    script = rocm.find_program("hipify-perl")
    if script is None:
        raise ToolchainError(
            f"hipify-perl, which converts CUDA sources, is neither in {rocm.root} nor on PATH",
            "install hipify-clang (AMD's packages) or hipify-perl (Debian's)",
        )
    return "perl", Program(script, identify(store, script))


class Hipifier:
    """Converts the files of one extension: each source alone, and all of their headers at once."""

    def __init__(self, context: Context, extension: Extension, rocm: Rocm) -> None:
        self._context = context
        self._owner = extension.name
        self._converter = _converter(context, extension, rocm)
        self._sources: list[tuple[str, Includes]] = []
        self._headers: tuple[Engine, asyncio.Future[dict[str, Blob]]] | None = None

    def add(self, path: str, includes: Includes) -> None:
        self._sources.append((path, includes))

    async def _convert(self, engine: Engine, paths: Sequence[str], label: str) -> dict[str, Blob]:
        if not paths:
            return {}
        step = Step(
            "hipify",
            (
                (
                    *python_tool("gpubuild.backends.hip.hipify_tool"),
                    *self._converter,
                    SCRATCH,
                    *paths,
                ),
            ),
            tuple(f"{index}.hip" for index in range(len(paths))),
            cwd=self._context.root,
            reads=tuple(paths),
            priority=1000,
            owner=self._owner,
            source=label,
        )
        result = await engine.run(step)
        return {path: result[name] for path, name in zip(paths, step.outputs, strict=True)}

    async def _converted(
        self, engine: Engine, source: str, headers: Sequence[str]
    ) -> dict[str, Blob]:
        """The HIP form of a source and of its headers. The first call converts every header."""
        if self._headers is None or self._headers[0] is not engine:
            every = {p for path, includes in self._sources for p in includes.reached_from(path)}
            work = self._convert(engine, sorted(every), "headers")
            self._headers = engine, asyncio.ensure_future(work)
        own, shared = await gather([self._convert(engine, [source], source), self._headers[1]])
        late = await self._convert(engine, [p for p in headers if p not in shared], "headers")
        return own | late | {path: shared[path] for path in headers if path in shared}

    async def restage(self, engine: Engine, step: Step, includes: Includes) -> Step:
        """Point the step at converted copies. An include that has none is found as before."""
        source, *headers = step.reads
        converted = await self._converted(engine, source, headers)
        root, folders = self._context.root, includes.folders
        full = {path: os.path.normpath(root / path) for path in [*converted, *folders]}
        top = os.path.commonpath([root, *full.values()])
        copies = {path: f"{_TREE}/{os.path.relpath(each, top)}" for path, each in full.items()}
        inputs = {copies[path]: blob for path, blob in converted.items()}
        # `..` in an include has to be able to pass through a folder that holds no copy.
        empty = engine.store.put(b"")
        inputs |= {os.path.normpath(f"{copies[folder]}/.folder"): empty for folder in folders}
        program, *words = step.commands[0]
        command = (
            program,
            *_redirected(list(map(str, words)), source, copies),
            *("-idirafter", os.path.dirname(source) or "."),
            f"-ffile-prefix-map={SCRATCH}/{_TREE}={os.path.relpath(top, root)}",
        )
        return replace(step, commands=(command,), inputs=inputs)


def _redirected(words: Sequence[str], source: str, copies: dict[str, str]) -> Iterator[str]:
    """A command's words, with each copy searched before or read in place of its original."""
    for group in grouped(words):
        searched = search_option(group)
        if searched and searched[1] in copies:
            yield from (searched[0], f"{SCRATCH}/{copies[searched[1]]}", *group)
        elif group[0] in ("-include", "-imacros") and os.path.normpath(group[1]) in copies:
            yield from (group[0], f"{SCRATCH}/{copies[os.path.normpath(group[1])]}")
        elif group == (source,):
            yield f"{SCRATCH}/{copies[source]}"
        else:
            yield from group
