"""`--verify`: the same source built as written must give the same code."""

from __future__ import annotations

import asyncio
import tempfile
from collections.abc import Mapping
from pathlib import Path

from gpubuild.backends.plan import Compiled, Text, TextUnit
from gpubuild.engine import Blob, Engine, gather
from gpubuild.environment import Environment
from gpubuild.errors import BuildError
from gpubuild.machine.demangle import demangled
from gpubuild.narrowing.verify.assembly import read_assembly
from gpubuild.narrowing.verify.equivalence import Comparison, Difference, compare

_SHOWN_DIFFERENCES = 3
_SHOWN_CHARACTERS = 200


async def verify(engine: Engine, unit: TextUnit, narrow: Text, compiled: Compiled) -> str:
    """Compare `compiled` with the source as written. Give a summary, or raise if they differ."""
    written = await unit.preprocess(engine, None)
    device_code = asyncio.ensure_future(unit.device_code(engine, written))
    host_code = [asyncio.ensure_future(unit.host_assembly(engine, t)) for t in (narrow, written)]
    await gather([device_code, *host_code])
    reference, assemblies = device_code.result(), [each.result() for each in host_code]
    host = await asyncio.to_thread(compare_host_code, *map(engine.store.read, assemblies))
    differing_targets = [
        target
        for target in {**reference, **compiled.device_code}
        if reference.get(target) != compiled.device_code.get(target)
    ]
    if not host.differences and not differing_targets:
        device = f" and {' '.join(reference)}" if reference else ""
        return f"verified {unit.source.path}: {host.functions} host functions{device} match"

    lines = [f"the device code for {target} differs" for target in differing_targets]
    lines += describe(host.differences, engine.environment)
    evidence = {"narrow.s": assemblies[0], "written.s": assemblies[1]}
    for build, code in (("narrow", compiled.device_code), ("written", reference)):
        evidence |= {f"{build}.{each}": code[each] for each in differing_targets if each in code}
    raise BuildError(
        "\n  ".join([f"{unit.source.path} compiles differently with narrow headers:", *lines]),
        "build with --no-narrow, or GPUBUILD_NO_NARROW=1,"
        f" and report this as a bug in gpubuild{_saved(engine, evidence)}",
    )


def compare_host_code(narrow: bytes, written: bytes) -> Comparison:
    return compare(*(read_assembly(each.decode("latin-1")) for each in (narrow, written)))


def describe(differences: list[Difference], environment: Environment) -> list[str]:
    """The lines that show the first few differences."""
    lines = []
    for difference in differences[:_SHOWN_DIFFERENCES]:
        lines += [
            f"in {_readable(difference.symbol, environment)}",
            f"  narrow:     {_readable(difference.narrow, environment)}",
            f"  as written: {_readable(difference.written, environment)}",
        ]
    if len(differences) > _SHOWN_DIFFERENCES:
        lines.append(f"and {len(differences) - _SHOWN_DIFFERENCES} more")
    return lines


def _readable(assembly: str, environment: Environment) -> str:
    """A symbol or a line of assembly, with a symbol that stands alone demangled."""
    words = assembly.encode("latin-1").decode(errors="backslashreplace").split()
    symbols = [word.removesuffix("@PLT").strip('"') for word in words]
    names = zip(words, symbols, demangled(symbols, environment), strict=True)
    text = " ".join(word if name == symbol else name for word, symbol, name in names)
    return text[:_SHOWN_CHARACTERS]


def _saved(engine: Engine, files: Mapping[str, Blob]) -> str:
    """Keep the code of both builds for a bug report, and give the words that say where."""
    try:
        folder = Path(tempfile.mkdtemp(prefix="gpubuild-verify-"))
        for name, blob in files.items():
            (folder / name).write_bytes(engine.store.read(blob))
    except OSError:
        return ""
    return f"; the code of both builds is in {folder}"
