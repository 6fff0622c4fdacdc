"""Host compilers of the gcc and clang families."""

from __future__ import annotations

import glob
import itertools
import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpubuild.engine import Program
from gpubuild.engine.cache.store import Store
from gpubuild.engine.step import fingerprint
from gpubuild.environment import Environment
from gpubuild.errors import ToolchainError
from gpubuild.machine.command import ask
from gpubuild.machine.fetched import fetched
from gpubuild.machine.identity import identify

LAUNCHERS = ("ccache", "sccache", "distcc", "icecc", "buildcache")
INCLUDE_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")
_COMPILER_NAME = re.compile(r"([\w.-]+-)?(g|clang)\+\+(-[0-9]+)?")  # x86_64-linux-gnu-g++-12
_PROCESSOR = re.compile(r"-m(arch|tune|cpu)=")
_CLANG_PROCESSOR_FLAGS = ("-target-cpu", "-tune-cpu", "-target-feature")
_COMPILER_PROPER = re.compile(
    r"""
    ^\ "?(/[^"\n]*?)"?\ (?:     # a command that the driver lists under -v:
        -E                      #  /usr/lib/gcc/x86_64-linux-gnu/12/cc1plus -E -quiet ...
      | -cc1                    #  "/usr/lib/llvm-16/bin/clang" -cc1 -triple ...
    )\x20
    """,
    re.VERBOSE | re.MULTILINE,
)


@dataclass(frozen=True)
class HostCompiler:
    """A gcc or clang, as it described itself."""

    program: Program
    flags: tuple[str, ...]  # the words after the program in CXX
    family: str  # gcc or clang
    version: tuple[int, ...]
    target: str
    include_dirs: tuple[str, ...]
    library_dirs: tuple[str, ...]
    environment: Environment = field(compare=False, repr=False)  # where it was found, and runs
    _spelled_out: dict[tuple[str, ...], list[str]] = field(
        default_factory=dict, compare=False, repr=False
    )

    def __str__(self) -> str:
        return f"{self.family} {'.'.join(map(str, self.version))} at {self.program.path}"

    @property
    def processor(self) -> str:
        return self.target.partition("-")[0]

    @property
    def is_x86(self) -> bool:
        return bool(re.match(r"x86_64|amd64|i[3-6]86", self.target))

    def resolve_native(self, flags: Sequence[str]) -> tuple[str, ...]:
        """Spell out `-march=native` and its kin, which mean something else on another machine."""
        last = {flag.partition("=")[0]: flag for flag in flags if _PROCESSOR.match(flag)}
        native = tuple(flag for flag in last.values() if flag.endswith("=native"))
        if not native:
            return tuple(flags)
        # An explicit -mno-X beats native wherever it stands, so the rest comes after.
        replaced = tuple(flag.removesuffix("native") for flag in native)
        rest = (flag for flag in flags if not flag.startswith(replaced))
        chosen = tuple(last.values())
        if chosen not in self._spelled_out:
            self._spelled_out[chosen] = self._ask_meaning(chosen)
        return (*self._spelled_out[chosen], *rest)

    def _ask_meaning(self, processor_flags: tuple[str, ...]) -> list[str]:
        """The flags that the driver hands to the compiler proper in place of these."""
        argv = [self.program.path, *processor_flags, "-###", "-E", "-x", "c++", os.devnull]
        listing = ask(argv, self.environment).stderr
        commands = [line for line in listing.splitlines() if line.startswith(" ")]
        words = shlex.split(commands[-1]) if commands else []
        pairs = list(itertools.pairwise(words))
        if self.family == "gcc":
            parameters = [f"--param={value}" for word, value in pairs if word == "--param"]
            return [word for word in words if word.startswith("-m")] + parameters
        wanted = [pair for pair in pairs if pair[0] in _CLANG_PROCESSOR_FLAGS]
        return [spelled for pair in wanted for word in pair for spelled in ("-Xclang", word)]

    @property
    def standard_library_dirs(self) -> list[str]:
        """The folders of the C++ library, among those that the compiler searches unasked."""
        return [
            folder
            for folder in self.include_dirs
            if any(os.path.isfile(f"{folder}/{name}") for name in ("cstddef", "bits/c++config.h"))
        ]


def without_launcher(command: Sequence[str]) -> tuple[str, ...]:
    """`g++ -m64` for `ccache g++ -m64`. A second cache behind ours would only cost time."""
    words = tuple(command)
    while len(words) > 1 and os.path.basename(words[0]) in LAUNCHERS:
        words = words[1:]
    return words


def default_cxx(environment: Environment) -> tuple[str, ...]:
    installed = (name for name in ("c++", "g++", "clang++") if environment.which(name))
    return environment.command("CXX") or (
        next(installed, None) or next(iter(_fetched_compilers(environment)), "c++"),
    )


def _fetched_compilers(environment: Environment) -> list[str]:
    return [str(each.program) for each in fetched(environment, "gcc") if each.program.exists()]


def installed_compilers(environment: Environment, *more_folders: str) -> list[str]:
    """Every g++ and clang++ on PATH, in `more_folders`, in Red Hat's toolsets, or fetched."""
    found: dict[str, str] = {}
    toolsets = sorted(glob.glob("/opt/rh/*toolset-*/root/usr/bin"))
    for folder in filter(None, [*environment.exec_path, *more_folders, *toolsets]):
        for path in sorted(glob.glob(f"{glob.escape(folder)}/*g++*"), key=len):
            if _COMPILER_NAME.fullmatch(os.path.basename(path)) and environment.which(path):
                real = os.path.realpath(path)
                if os.path.basename(real) not in LAUNCHERS:
                    found.setdefault(real, path)
    return list(dict.fromkeys([*found.values(), *_fetched_compilers(environment)]))


def locate_compiler(command: Sequence[str], environment: Environment) -> tuple[str, list[str]]:
    """The program's path, and the flags that follow it."""
    name, *flags = without_launcher(command)
    path = environment.which(name)
    if path is None:
        raise ToolchainError(
            f"the C++ compiler {name!r} was not found",
            "install one (apt install g++, or conda install -c conda-forge gxx_linux-64), or set"
            " CXX to its path"
            + ("" if environment.get("CXX") else "; for one with CUDA: gpubuild toolkit install"),
        )
    return environment.absolute(path), flags


def probe_host(command: Sequence[str], environment: Environment, store: Store) -> HostCompiler:
    """Ask a compiler what it is and where it searches, by preprocessing an empty file."""
    path, flags = locate_compiler(command, environment)
    unaided = environment.with_variables(dict.fromkeys(INCLUDE_VARIABLES))
    answer = ask([path, *flags, "-E", "-dM", "-v", "-x", "c++", os.devnull], unaided)
    macros = dict(re.findall(r"(?m)^#define (\w+) (.*)$", answer.stdout))
    if answer.returncode or "__GNUC__" not in macros:
        raise ToolchainError(
            f"{path} does not work as a C++ compiler: {answer.stderr.strip()[-300:]}",
            "set CXX to g++ or clang++",
        )
    family = "clang" if "__clang__" in macros else "gcc"
    parts = {
        "clang": ("__clang_major__", "__clang_minor__"),
        "gcc": ("__GNUC__", "__GNUC_MINOR__"),
    }[family]
    searched = answer.stderr.partition("<...> search starts here:")[2].partition("End of search")[0]
    target = re.search(r"(?m)^Target: (.*)", answer.stderr)
    libraries = re.search(r"(?m)^LIBRARY_PATH=(.*)", answer.stderr)
    # The driver may be a wrapper, so the compiler proper that it starts counts too.
    proper = _COMPILER_PROPER.findall(answer.stderr)
    assembler = ask([path, *flags, "-print-prog-name=as"], environment).stdout.strip()
    files = identify(store, path, *proper, environment.which(assembler) or "")
    return HostCompiler(
        Program(path, fingerprint(files, macros, os.path.basename(path))),
        tuple(flags),
        family,
        tuple(int(macros[part]) for part in parts),
        target[1] if target else "",
        tuple(os.path.normpath(line.strip()) for line in searched.strip().splitlines()),
        tuple(map(os.path.normpath, libraries[1].split(":"))) if libraries else (),
        environment,
    )
