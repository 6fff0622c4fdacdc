"""The PTX or the machine code of the kernels in a built file, for `gpubuild inspect`.

A fatbin's images are compressed and machine code is undocumented, so NVIDIA's cuobjdump reads both.
"""

from __future__ import annotations

import glob
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpubuild.backends.cuda.toolkit import candidates
from gpubuild.binaries import ptx
from gpubuild.binaries.contents import Binary, read_binary, read_wheel
from gpubuild.binaries.elf import Damaged
from gpubuild.errors import ToolchainError, UsageError
from gpubuild.machine.command import ask
from gpubuild.machine.kernel_names import readable_names
from gpubuild.machine.machine import Machine

_NAMES_SHOWN = 20
_NAMES_AT_ONCE = 50  # they go into one argument, which may have 128 KB
_LISTED_FUNCTION = re.compile(r"(?m)^ Function (\S+):$")  # under --dump-resource-usage
_MACHINE_CODE = re.compile(
    r"""
      ^ \s* code\ for\ (?P<target> sm_\w+ )     # code for sm_80
    | ^ \s* Function\ :\ (?P<name> \S+ ) \n     #     Function : _Z5scalePf
      (?P<code> .*? ) \n \s* \.{5,} $           # the instructions, and then a line of dots
    """,
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Listing:
    """The code of one kernel for one target."""

    kernel: str  # its readable name
    symbol: str
    target: str
    code: str


def list_kernels(path: Path, machine_code: bool, wanted: str, machine: Machine) -> list[Listing]:
    """The code of the kernels that `wanted` names, or of all of them if it is empty."""
    if not path.is_file():
        raise UsageError(f"{path} is not a file", "name a module, wheel, cubin, fatbin or PTX file")
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as folder:
        try:
            holders = _holders(path, Path(folder), "sm_" if machine_code else "compute_")
        except (Damaged, OSError) as error:
            raise UsageError(f"{path} cannot be read: {error}") from None
        if holders:
            return (_machine_code if machine_code else _ptx)(holders, wanted, machine)
    if machine_code:
        raise UsageError(f"{path} holds no machine code for NVIDIA's GPUs")
    fix = "build it with +PTX after an arch, such as --arch 9.0+PTX"
    raise UsageError(f"{path} holds no PTX", fix)


def _holders(path: Path, folder: Path, prefix: str) -> list[Binary]:
    """The binaries that `path` stands for, if they have code for a target with this prefix."""
    if path.suffix == ".py":  # an import guard stands for the binary beside it
        path = min(path.parent.glob(f"{glob.escape(path.stem)}.bin.*so"), default=path)
    is_wheel = path.suffix in (".whl", ".zip")
    return [
        binary
        for binary in (read_wheel(path, folder) if is_wheel else [read_binary(path, str(path))])
        if any(image.code.startswith(prefix) for images in binary.image_sets for image in images)
    ]


def _chosen(symbols: Sequence[str], wanted: str, machine: Machine) -> dict[str, str]:
    """The symbols that `wanted` names, with their readable names. A whole name beats a part."""
    names = readable_names(list(dict.fromkeys(symbols)), machine.environment)
    # `scale` is the whole name of `ns::scale<float>(float*)`, but not of `scale_rows(float*)`.
    whole = re.compile(rf"(?:\w+::|\(anonymous namespace\)::)*{re.escape(wanted)}(?:[<(]|$)")
    chosen = {s: name for s, name in names.items() if wanted == s or whole.match(name)}
    if not (wanted and chosen):
        chosen = {symbol: name for symbol, name in names.items() if wanted in name}
    if not chosen:
        known = sorted(set(names.values()))
        more = [f"and {len(known) - _NAMES_SHOWN} more"] if len(known) > _NAMES_SHOWN else []
        listed = "".join(f"\n  {name[:200]}" for name in [*known[:_NAMES_SHOWN], *more])
        cause = f"no kernel's name holds {wanted!r}; there are:{listed}"
        raise UsageError(cause if known else "its device code has no kernel")
    return chosen


def _ptx(binaries: Sequence[Binary], wanted: str, machine: Machine) -> list[Listing]:
    found: list[tuple[str, str, str]] = []
    for binary in binaries:
        if binary.kind == "PTX":
            found += ptx.definitions(binary.path.read_text(errors="replace"))
        else:
            found += ptx.definitions(_cuobjdump(binary, ["--dump-ptx"], machine))
    names = _chosen([symbol for symbol, _, _ in found], wanted, machine)
    return [Listing(names[each[0]], *each) for each in found if each[0] in names]


def _machine_code(binaries: Sequence[Binary], wanted: str, machine: Machine) -> list[Listing]:
    """Disassembling is slow, so the names are read first."""
    usages = [_cuobjdump(binary, ["--dump-resource-usage"], machine) for binary in binaries]
    symbols = [_LISTED_FUNCTION.findall(usage) for usage in usages]
    names = _chosen([symbol for each in symbols for symbol in each], wanted, machine)
    listings: list[Listing] = []
    for binary, own in zip(binaries, symbols, strict=True):
        needed = sorted(names.keys() & own)
        for start in range(0, len(needed), _NAMES_AT_ONCE):
            arguments = ["--dump-sass", "--function", ",".join(needed[start:][:_NAMES_AT_ONCE])]
            listings += _functions_in(_cuobjdump(binary, arguments, machine), names)
    return listings


def _functions_in(dump: str, names: dict[str, str]) -> Iterator[Listing]:
    target = ""
    for match in _MACHINE_CODE.finditer(dump):
        target = match["target"] or target
        if match["name"] in names:
            yield Listing(names[match["name"]], match["name"], target, match["code"])


def _cuobjdump(binary: Binary, arguments: Sequence[str], machine: Machine) -> str:
    needed = ["cuobjdump", *(["nvdisasm"] if "--dump-sass" in arguments else [])]
    programs = [_find(name, machine) for name in needed]
    # cuobjdump looks for nvdisasm on PATH.
    folders = [*map(os.path.dirname, programs[1:]), *machine.environment.exec_path]
    environment = machine.environment.with_variables({"PATH": os.pathsep.join(folders)})
    done = ask([programs[0], *arguments, environment.absolute(binary.path)], environment)
    if done.returncode:
        raise ToolchainError(f"{programs[0]} cannot read {binary.name}: {done.stderr.strip()}")
    return done.stdout


def _find(name: str, machine: Machine) -> str:
    """NVIDIA's wheels come first, since installing those is the remedy for an unfit copy."""
    sites = map(glob.escape, machine.python.search_path)
    wheels = [folder for site in sites for folder in glob.glob(f"{site}/nvidia/cu[0-9]*/bin")]
    toolkits = [os.path.dirname(os.path.realpath(each.nvcc)) for each in candidates(machine)]
    if found := machine.environment.which(name, *wheels, *toolkits, *machine.environment.exec_path):
        return found
    raise ToolchainError(
        f"showing this code needs NVIDIA's {name}, which is not installed",
        "pip install nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm",
    )
