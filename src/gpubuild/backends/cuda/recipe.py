"""nvcc's dry run, turned into commands with fixed file names that can be cached one by one."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field

from gpubuild.backends.cuda.dryrun import SOURCE, Listing
from gpubuild.engine import Program
from gpubuild.engine.cache.store import Store
from gpubuild.flags.nvcc import TEXT_OPTIONS, Option, is_plain, spell
from gpubuild.flags.shell import split_words
from gpubuild.machine.identity import identify

_TEMPORARY = re.compile(r"(?:\./)?(tmpxft_[^,=\s]*)")  # ./tmpxft_00001a2b_00000000-6_unit.ptx
_SUFFIX = re.compile(r"(\.stub|\.fatbin)?\.\w+$")  # .ptx, .stub.c or .fatbin.c
PLACEHOLDER_PREFIX = "gpubuild_placeholder_"
_PLACEHOLDER = re.compile(rf"{PLACEHOLDER_PREFIX}([0-9]+)")
_TOOL_VARIABLES = ("CICC_PATH", "NVVMIR_LIBRARY_DIR", "LD_LIBRARY_PATH")
_DEVICE_TOOLS = ("cudafe++", "cicc", "ptxas", "fatbinary")


class UnknownLayout(Exception):
    """The dry run holds something that we do not know how to run."""


@dataclass(frozen=True)
class ToolCommand:
    """A toolkit program. The temporary files in `words` still have nvcc's names."""

    program: Program
    words: tuple[str, ...]

    def value(self, option: str) -> str:
        for index, word in enumerate(self.words):
            if word == option and index + 1 < len(self.words):
                return self.words[index + 1]
            if word.startswith(f"{option}="):
                return word[len(option) + 1 :]
        raise UnknownLayout(f"{self.program.path} has no {option}")

    @property
    def files(self) -> list[str]:
        return [name for word in self.words for name in _TEMPORARY.findall(word)]

    def renamed(self, names: dict[str, str] | None = None) -> tuple[str, ...]:
        """The words with each temporary file named by its kind alone, or as `names` says."""
        return tuple(
            _TEMPORARY.sub(lambda m: (names or {}).get(m[1]) or fixed_name(m[1]), word)
            for word in self.words
            # We write the module id, so that cicc need not wait for cudafe++.
            if word != "--gen_module_id_file"
        )


@dataclass
class DevicePass:
    """The commands that make the device code of one virtual architecture."""

    preprocess: tuple[str, ...]
    cicc: ToolCommand
    ptxas: list[ToolCommand] = field(default_factory=list)

    @property
    def arch(self) -> str:
        return self.cicc.value("-arch")


@dataclass(frozen=True)
class Recipe:
    """The steps of one nvcc command. The host compiler's flags lack action, input and output."""

    host_preprocess: tuple[str, ...]
    cudafe: ToolCommand
    devices: list[DevicePass]
    fatbinary: ToolCommand
    host_compile: tuple[str, ...]

    @property
    def stub_maker(self) -> DevicePass:
        """The pass whose launch stubs the host code includes."""
        stub = temporary_name(self.cudafe.value("--stub_file_name"))
        for device in self.devices:
            if temporary_name(device.cicc.value("--stub_file_name")) == stub:
                return device
        raise UnknownLayout("no cicc writes the stub that cudafe++ names")


def temporary_name(word: str) -> str:
    return os.path.basename(word)


def fixed_name(temporary: str) -> str:
    """`unit.stub.c` for `tmpxft_00001a2b_00000000-6_unit.cudafe1.stub.c`."""
    suffix = _SUFFIX.search(temporary)
    return "unit" + (suffix[0] if suffix else "")


def with_placeholders(options: Sequence[Option]) -> tuple[list[str], list[str]]:
    """nvcc's words with a placeholder for each text of the user's, and those texts."""
    texts: list[str] = []
    masked = []
    for name, value in options:
        if name in TEXT_OPTIONS or (name == "-Xcompiler" and not is_plain(value or "")):
            placeholder = f"{PLACEHOLDER_PREFIX}{len(texts)}"
            texts.append(value or "")
            masked.append(
                Option(name, f"-D{placeholder}_whole" if name == "-Xcompiler" else placeholder)
            )
        else:
            masked.append(Option(name, value))
    return spell(masked), texts


def fill_placeholders(words: Sequence[str], texts: Sequence[str]) -> tuple[str, ...]:
    """Put the texts that `with_placeholders` took out back into the words of a step."""

    def filled(word: str) -> str:
        placeholder = _PLACEHOLDER.search(word)
        if placeholder is None:
            return word
        text = texts[int(placeholder[1])]
        return text if word.endswith("_whole") else word.replace(placeholder[0], text)

    return tuple(map(filled, words))


def _program(name: str, listing: Listing, store: Store) -> Program:
    variables = listing.variables
    spelled = re.sub(r"^\$(\w+)", lambda match: variables.get(match[1], match[0]), name)
    found = shutil.which(spelled, path=variables.get("PATH", ""))  # noqa: TID251
    if found is None:
        raise UnknownLayout(f"{spelled} was not found")
    parts = [os.path.normpath(found)]
    if name.endswith("cicc"):
        parts.append(os.path.join(variables.get("NVVMIR_LIBRARY_DIR", ""), "libdevice.10.bc"))
    env = tuple((each, variables[each]) for each in _TOOL_VARIABLES if each in variables)
    return Program(parts[0], identify(store, *parts), env)


def _host_flags(words: list[str]) -> tuple[str, ...]:
    output = words.index("-o")
    flags = words[:output] + words[output + 2 :]
    flags = [w for w in flags if w not in ("-E", "-c", SOURCE) and not _TEMPORARY.fullmatch(w)]
    return tuple(word.replace("/bin/../", "/") for word in flags)


def read_recipe(listing: Listing, store: Store) -> Recipe:
    """Sort a dry run's commands by program and option, as their order differs between releases."""
    preprocessed: dict[str, tuple[str, ...]] = {}
    compiles = []
    tools: dict[str, list[ToolCommand]] = {name: [] for name in _DEVICE_TOOLS}
    for line in listing.commands:
        try:
            program, *words = split_words(line)
        except ValueError as error:
            raise UnknownLayout(str(error)) from None
        name = os.path.basename(program)
        if name in tools:
            tools[name].append(ToolCommand(_program(program, listing, store), tuple(words)))
        elif "-E" in words and SOURCE in words and "-o" in words[:-1]:
            preprocessed[temporary_name(words[words.index("-o") + 1])] = _host_flags(words)
        elif "-c" in words and "-o" in words[:-1] and any(".cudafe1." in word for word in words):
            compiles.append(_host_flags(words))
        elif name != "rm":
            raise UnknownLayout(f"nvcc runs a step that gpubuild does not know: {name}")
    if not len(tools["cudafe++"]) == len(tools["fatbinary"]) == len(compiles) == 1:
        raise UnknownLayout("nvcc's steps are not the usual ones")

    def flags_for(command: ToolCommand) -> tuple[str, ...]:
        texts = [name for name in command.files if name in preprocessed]
        if len(texts) != 1:
            raise UnknownLayout(f"{command.program.path} reads no preprocessed source")
        return preprocessed[texts[0]]

    devices = [DevicePass(flags_for(cicc), cicc) for cicc in tools["cicc"]]
    for ptxas in tools["ptxas"]:
        makers = [device for device in devices if set(ptxas.files) & set(device.cicc.files)]
        if len(makers) != 1:
            raise UnknownLayout("ptxas reads a file that no cicc writes")
        makers[0].ptxas.append(ptxas)
    (cudafe,), (fatbinary,) = tools["cudafe++"], tools["fatbinary"]
    recipe = Recipe(flags_for(cudafe), cudafe, devices, fatbinary, compiles[0])
    if len({device.arch for device in (*devices, recipe.stub_maker)}) != len(devices):
        raise UnknownLayout("two device passes share an architecture")
    return recipe
