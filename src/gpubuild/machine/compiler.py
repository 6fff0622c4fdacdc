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
from gpubuild.flags.host import arguments
from gpubuild.machine.command import ask
from gpubuild.machine.fetched import fetched
from gpubuild.machine.identity import identify

LAUNCHERS = ("ccache", "sccache", "distcc", "icecc", "buildcache", "gpubuild-launcher")
INCLUDE_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")
_COMPILER_NAME = re.compile(r"([\w.-]+-)?(g|clang)\+\+(-[0-9]+)?")  # x86_64-linux-gnu-g++-12
_ASSIGNMENT = re.compile(r"\w+=")  # LANG=C
_IGNORED_FOLDER = re.compile(r'(?m)^ignoring \w+ directory "(.*)"$')  # nonexistent or duplicate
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
    store: Store = field(compare=False, repr=False)  # keeps its answers between builds
    quote_dirs: tuple[str, ...] = ()  # searched unasked too, but only for #include "name"
    files: tuple[str, ...] = field(default=(), compare=False)  # those behind its identity
    _search_paths: dict[tuple[str, ...], list[str]] = field(
        default_factory=dict, compare=False, repr=False
    )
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
        argv = [*self.program.argv, *processor_flags, "-###", "-E", "-x", "c++", os.devnull]
        listing = ask(argv, self.environment).stderr
        commands = [line for line in listing.splitlines() if line.startswith(" ")]
        words = shlex.split(commands[-1]) if commands else []
        pairs = list(itertools.pairwise(words))
        if self.family == "gcc":
            parameters = [f"--param={value}" for word, value in pairs if word == "--param"]
            return [word for word in words if word.startswith("-m")] + parameters
        wanted = [pair for pair in pairs if pair[0] in _CLANG_PROCESSOR_FLAGS]
        return [spelled for pair in wanted for word in pair for spelled in ("-Xclang", word)]

    def added_include_dirs(self, flags: tuple[str, ...]) -> list[str]:
        """The folders that these flags add to the search path, by the preprocessor's account."""

        def ask_preprocessor() -> list[str]:
            unaided = self.environment.with_variables(dict.fromkeys(INCLUDE_VARIABLES))
            argv = [*self.program.argv, "-x", "c++", *flags, "-E", "-v", os.devnull]
            said = ask(argv, unaided).stderr
            # A folder that is missing today may hold a header tomorrow.
            folders = [*_listed_folders(said, '"..."'), *_IGNORED_FOLDER.findall(said)]
            return [each for each in folders if os.path.normpath(each) not in self.include_dirs]

        if flags not in self._search_paths:
            key = (self.program.identity, self.program.path, self.include_dirs, flags)
            self._search_paths[flags] = self.store.memo("search path", key, ask_preprocessor)
        return self._search_paths[flags]

    @property
    def standard_library_dirs(self) -> list[str]:
        """The folders of the C++ library, among those that the compiler searches unasked."""
        return [
            folder
            for folder in self.include_dirs
            if any(os.path.isfile(f"{folder}/{name}") for name in ("cstddef", "bits/c++config.h"))
        ]


def _listed_folders(said: str, form: str) -> list[str]:
    """The folders that -v lists for an #include of this `form`, which is "..." or <...>."""
    lists = re.findall(rf"(?s){re.escape(form)} search starts here:(.*?)End of search", said)
    lines = [line for each in lists for line in each.splitlines() if line.startswith(" ")]
    return list(dict.fromkeys(line[1:].removesuffix(" (framework directory)") for line in lines))


def without_launcher(command: Sequence[str]) -> tuple[str, ...]:
    """`g++ -m64` for `ccache g++ -m64` or for `env LANG=C g++ -m64`."""
    return _split_launchers(command)[1]


def _split_launchers(command: Sequence[str]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The variables that a command sets with `env`, and its words from the compiler on.

    A second cache behind ours would only cost time, and nvcc takes no more than a program's path.
    """
    words = tuple(command)
    variables: dict[str, str] = {}
    while len(words) > 1:
        name, rest = os.path.basename(words[0]), words[1:]
        assignments = list(itertools.takewhile(_ASSIGNMENT.match, rest)) if name == "env" else []
        rest = rest[len(assignments) :]
        if name not in LAUNCHERS and (name != "env" or not rest or rest[0].startswith("-")):
            break
        variables |= dict(each.split("=", 1) for each in assignments)
        words = rest
    return variables, words


def _wrapper_arguments(words: Sequence[str], environment: Environment) -> tuple[str, ...]:
    """Those of the words after a program that say which compiler it is to start.

    They are `c++` in `zig c++ -m64`, and `-n 5 g++` in `nice -n 5 g++ -m64`.
    """
    count = 0
    for argument in arguments(words):
        word = argument.words[0]
        if not word.startswith(("-", "@")) and not word.endswith((".o", ".a", ".so")):
            count = words.index(word, count) + 1
    for index, word in enumerate(words):
        # The table may have taken it for the value of one of the wrapper's own flags.
        if _COMPILER_NAME.fullmatch(word) and environment.which(word):
            count = max(count, index + 1)
    return tuple(words[:count])


def _anchored(words: Sequence[str], environment: Environment) -> tuple[str, ...]:
    """The words with each file's path made absolute, since steps run in other folders."""
    return tuple(environment.absolute(w) if (environment.cwd / w).is_file() else w for w in words)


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
    variables, _ = _split_launchers(command)
    environment = environment.with_variables(variables)
    path, words = locate_compiler(command, environment)
    leading = _wrapper_arguments(words, environment)
    flags = words[len(leading) :]
    unaided = environment.with_variables(dict.fromkeys(INCLUDE_VARIABLES))
    answer = ask([path, *words, "-E", "-dM", "-v", "-x", "c++", os.devnull], unaided)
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
    searched = _listed_folders(answer.stderr, "<...>")
    target = re.search(r"(?m)^Target: (.*)", answer.stderr)
    libraries = re.search(r"(?m)^LIBRARY_PATH=(.*)", answer.stderr)
    # The driver may be a wrapper, so the compiler proper that it starts counts too.
    proper = _COMPILER_PROPER.findall(answer.stderr)
    assembler = ask([path, *words, "-print-prog-name=as"], environment).stdout.strip()
    files = (path, *proper, environment.which(assembler) or "")
    identity = fingerprint(identify(store, *files), macros, os.path.basename(path))
    if variables or leading:
        # The words may name a script, as in `python wrapper.py`, or a program on PATH.
        named = [environment.which(word) or environment.absolute(word) for word in leading]
        identity = fingerprint(identity, variables, leading, identify(store, *named))
    return HostCompiler(
        Program(path, identity, tuple(variables.items()), _anchored(leading, environment)),
        tuple(flags),
        family,
        tuple(int(macros[part]) for part in parts),
        target[1] if target else "",
        tuple(map(os.path.normpath, searched)),
        tuple(map(os.path.normpath, libraries[1].split(":"))) if libraries else (),
        environment,
        store,
        tuple(each for each in _listed_folders(answer.stderr, '"..."') if each not in searched),
        files,
    )
