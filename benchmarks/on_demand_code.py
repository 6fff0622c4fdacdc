"""Compiles kernels as a first use would, to time that and to compare their code. Needs no GPU."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from elftools.elf.elffile import ELFFile

from gpubuild.backends.cuda.on_demand.archive import Archive
from gpubuild.backends.cuda.on_demand.description import Description
from gpubuild.backends.cuda.on_demand.ready import WHOLE, Slot
from gpubuild.engine.resources import usable_cores
from gpubuild.pipeline.deferred_sources import read_descriptions

_TARGET = "sm_90"
_SAMPLED_OF_EACH_SOURCE = 4  # besides those that have been launched
# As a library's run-time part asks for a kernel.
_FIRST_USE = 'exec "$@" 3<"$0" 4>/dev/null 2>/dev/null'


def _machine_code(binary: bytes) -> dict[str, bytes]:
    """Each kernel of a library or a fatbin."""
    code = {}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in").write_bytes(binary)
        subprocess.run(["cuobjdump", "-xelf", "all", "in"], cwd=folder, capture_output=True)
        for path in Path(folder).glob(f"*.{_TARGET}.cubin"):
            with path.open("rb") as file:
                for section in ELFFile(file).iter_sections():
                    if section.name.startswith(".text."):
                        code[section.name.removeprefix(".text.")] = section.data()
    return code


def _archive_of(library: Path) -> tuple[Path, dict[str, Description]]:
    data, archive = library.read_bytes(), library.with_name("archive")
    archive.write_bytes(data[data.index(b"\0@(#)gpubuild kernels") :])
    return archive, read_descriptions(Archive.inside(data))


def _first_use(archive: Path, slot: Slot, env: Mapping[str, str]) -> bytes:
    """The fatbin that has the slot's kernel."""
    words = ["-m", "gpubuild", "finish", "--first-use", "1", slot.key, _TARGET, slot.kernel]
    subprocess.run(["sh", "-c", _FIRST_USE, archive, sys.executable, *words], env=env)
    cache = Path(env["GPUBUILD_CACHE_DIR"])
    record = slot.read(cache) or Slot(slot.key, _TARGET, WHOLE).read(cache)
    return record[record.index(b"\x50\xed\x55\xba", 24) :]


def _wait_for_ir(key: str) -> None:
    """A source's first use leaves a process behind, which prepares for the next."""
    while any(key in (each.info["cmdline"] or ()) for each in psutil.process_iter(["cmdline"])):
        time.sleep(0.2)


def time_first_uses(library: Path, file: str, family: str, env: Mapping[str, str]) -> list[float]:
    """The seconds for three kernels of one source, whose names all contain `family`.

    The second is asked for at once, and the third when the source's IR has been made or given up.
    """
    archive, sources = _archive_of(library)
    ((key, source),) = ((key, each) for key, each in sources.items() if each.path.endswith(file))
    names, seconds = [name for name in source.kernels if family in name], []
    for name in names[:: -(-len(names) // 3)]:
        if len(seconds) == 2:
            _wait_for_ir(key)
        start = time.perf_counter()
        _first_use(archive, Slot(key, _TARGET, name), env)
        seconds.append(time.perf_counter() - start)
    return seconds


def count_same_code(library: Path, ordinary: Path, env: Mapping[str, str]) -> tuple[int, int]:
    """How many of a sample of kernels are the same, and the size of that sample."""
    expected, cache = _machine_code(ordinary.read_bytes()), Path(env["GPUBUILD_CACHE_DIR"])
    archive, sources = _archive_of(library)
    slots, firsts = [], []
    for key, source in sources.items():
        known = [Slot(key, _TARGET, name) for name in source.kernels if name in expected]
        # Nearly every source has a few kernels of CUB's, so a source counts if most are known.
        if len(known) > len(source.kernels) / 2:
            spread = known[:: -(-len(known) // _SAMPLED_OF_EACH_SOURCE)]
            slots += [slot for slot in known if slot in spread or slot.read(cache)]
            firsts.append(known[0])

    def is_same(slot: Slot) -> bool:
        return _machine_code(_first_use(archive, slot, env))[slot.kernel] == expected[slot.kernel]

    def prepare(slot: Slot) -> None:
        """Or all the kernels would be compiled alone, which always gives the ordinary code."""
        _first_use(archive, slot, env)
        _wait_for_ir(slot.key)

    with ThreadPoolExecutor(max(usable_cores() // 4, 1)) as pool:
        list(pool.map(prepare, firsts))
    with ThreadPoolExecutor(usable_cores()) as pool:
        return sum(pool.map(is_same, slots)), len(slots)
