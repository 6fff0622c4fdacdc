"""What a setup.py does that the printed table does not."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Container, Iterator
from pathlib import Path

from gpubuild.environment import Environment
from gpubuild.pyproject.migrate.recording import RecordedExtension, Recording

_MACHINE_TESTS = re.compile(
    r"""
      torch\.(?:xpu|backends)\.[\w.]+           # if torch.xpu.is_available():
    | torch\.version\.\w+ | torch\.__version__  # if torch.version.hip:
    | sys\.platform | os\.name | platform\.(?:machine|system)
    | \bROCM_HOME\b                             # if ROCM_HOME is not None:
    | sys\.argv                                 # if "--cuda_ext" in sys.argv:
    """,
    re.VERBOSE,
)
_LOADS_BY_PATH = re.compile(rb"\bload_library\(|\bCDLL\(|\bLoadLibrary\(")
_KNOWN_TOOLS = {"cxx", "nvcc", "nvcc_dlink", "sycl"}


def _extension_gaps(extension: RecordedExtension) -> Iterator[str]:
    if isinstance(extension.extra_compile_args, dict):
        for tool in sorted(extension.extra_compile_args.keys() - _KNOWN_TOOLS):
            flags = " ".join(extension.flags_for(tool))
            yield f"{extension.name}: the flags for {tool!r} are left out: {flags}"
    if extension.optional:
        yield f"{extension.name}: optional now forgives a missing toolchain, not a compile error"
    if extension.export_symbols:
        yield f"{extension.name}: export_symbols is left out"


def variables_read(recording: Recording, environment: Environment) -> Iterator[str]:
    for name, reader in sorted(recording.reads.items()):
        # A copy of the whole environment reads every name.
        if environment.lookup(name) is None or os.fsencode(name) in Path(reader).read_bytes():
            yield name


def _files_that_load_by_path(recording: Recording) -> Iterator[str]:
    root = Path(recording.root)
    packages = {each.name.partition(".")[0] for each in recording.extensions}
    for folder in sorted(parent / name for parent in (root, root / "src") for name in packages):
        for path in sorted(folder.rglob("*.py")):
            if path.is_file() and _LOADS_BY_PATH.search(path.read_bytes()):
                yield str(path.relative_to(root))


def script_gaps(
    recording: Recording, environment: Environment, switches: Container[str]
) -> Iterator[str]:
    """`switches` are the variables that the table expresses."""
    source = Path(recording.root, "setup.py").read_bytes()
    for extension in recording.extensions:
        yield from _extension_gaps(extension)
    for command, kind in recording.commands.items():
        yield f"the {command} command is customised by {kind.removeprefix('__main__.')}"
    if recording.plain_names:
        yield "no_python_abi_suffix: guard = false keeps the module's name, with Python's suffix"
    else:
        for path in _files_that_load_by_path(recording):
            yield f"{path} loads a library by path; if that is an extension, set guard = false"
    dropped = [flag for flag in recording.nvcc_removed if not flag.startswith("-D")]
    tests = _MACHINE_TESTS.findall(source.decode(errors="replace"))
    variables = [
        name if environment.lookup(name) is None else f"{name} (set)"
        for name in variables_read(recording, environment)
        if name not in switches
    ]
    lists = {
        "replaces in torch's builder": recording.replaced,
        "removes from torch's nvcc flags": dropped,
        "reads these variables, which the table does not": variables,
        "consults these; the table is for this machine's answers": sorted(set(tests)),
        "sets": [name for name in recording.sets if name != "TORCH_CUDA_ARCH_LIST"],
        "runs": recording.runs,
        "writes": recording.writes,
    }
    for what, items in lists.items():
        if named := ", ".join(items):
            yield f"setup.py {what}: {named}"
    if any(statement.lineno > recording.line for statement in ast.parse(source).body):
        yield f"the code after the setup() of line {recording.line} was not run"
    if others := recording.package.other_arguments:
        yield f"these arguments of setup() are left out: {', '.join(others)}"
