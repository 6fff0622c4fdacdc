"""Builds programs as written, with the plain compiler and nothing of gpubuild's.

Torch's headers take far longer to compile than a program does, so programs with the same opening
share a source. `Draft` says why that cannot change their meaning.
"""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections import defaultdict
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from generated import loader

# The program that a diagnostic blames, as in "/tmp/run/p17/p17.cpp:9:3:   required from here".
_BLAMED = re.compile(r"\bp(\d+)/[^:\n]*:\d+:\d+: .*(?:error|required from|requested here)")


@dataclass(frozen=True)
class Compiler:
    torch_version: str
    command: list[str]
    libraries: list[str]


def _describe_compiler():
    import torch

    root = Path(torch.__file__).parent
    folders = [root / "include", root / "include/torch/csrc/api/include"]
    folders.append(sysconfig.get_path("include"))
    if not (root / "include/pybind11").exists() and (pybind11 := find_spec("pybind11")):
        folders.append(Path(pybind11.origin).with_name("include"))
    command = [
        *shlex.split(os.environ.get("CXX", "c++")),
        "-std=c++20" if torch.__version__ >= "2.12.0.dev0" else "-std=c++17",
        *("-O0", "-fPIC", "-w", "-DNDEBUG", "-DTORCH_API_INCLUDE_EXTENSION_H"),
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *(f"-I{folder}" for folder in folders),
        f"-idirafter{sys.prefix}/include",  # where conda keeps the libraries that torch includes
    ]
    libraries = [f"-L{root / 'lib'}", "-lc10", "-ltorch_cpu", "-ltorch_python"]
    return Compiler(str(torch.__version__), command, libraries)


def find_compiler():
    return loader.with_torch(_describe_compiler)


def batches(programs, size):
    """Groups that can share a source."""
    groups = defaultdict(list)
    for program in programs:
        groups[program.opening].append(program)
    for group in groups.values():
        count = -(-len(group) // size)
        yield from (group[start::count] for start in range(count))


def _shared_source(programs, root):
    def part(program, text, first_line):
        return f'#line {first_line} "{root / program.name / program.source}"\n{text}'

    before = [part(each, each.before, 1) for each in programs]
    after = [
        part(each, each.after, (each.before + each.opening_text).count("\n") + 1)
        for each in programs
    ]
    return "".join([*before, programs[0].opening.text, *after])


def _compile(compiler, programs, root, library):
    source = root / programs[0].name / programs[0].source
    if len(programs) > 1:
        source = library.with_suffix(".cpp")
        source.write_text(_shared_source(programs, root))
    command = [*compiler.command, source, "-shared", "-o", library, *compiler.libraries]
    for program in programs:
        command += ["-iquote", root / program.name, *program.flags(root / program.name)]
    return subprocess.run(command, capture_output=True, text=True, errors="replace")


def build_as_written(compiler, programs, root):
    """The library of the valid programs, and the compiler's errors for each other seed.

    The programs' files must be in their folders below `root`.
    """
    library, errors = root / f"written_{programs[0].name}.so", {}
    while programs and (done := _compile(compiler, programs, root, library)).returncode:
        lines = defaultdict(list)
        for line in done.stderr.splitlines():
            if blamed := _BLAMED.search(line):
                lines[int(blamed[1])].append(line)
        blamed = {each.seed: "\n".join(lines[each.seed]) for each in programs if lines[each.seed]}
        errors |= blamed or {each.seed: done.stderr[:4000] for each in programs}
        programs = [each for each in programs if each.seed not in errors]
    return library, errors
