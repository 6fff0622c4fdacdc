"""Reads pyproject.toml as people save it, and refuses a table that cannot be right."""

from __future__ import annotations

import codecs
import re
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec

from gpubuild.errors import UsageError
from gpubuild.model.archs import parse_archs
from gpubuild.model.limits import MAX_BYTES, MAX_OUTPUTS
from gpubuild.model.project import CUDA_FILE_KINDS
from gpubuild.pyproject.table.schema import ArchList, DeviceTable, SourceTable, Table, WhenTable
from gpubuild.pyproject.table.validate import Checker, Mistake, closest

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SECTIONS = ("cuda", "hip", "sycl", "metal", "cpu")
_SHOWN = 20
_ROOT = "tool.gpubuild"


def read_text(root: Path) -> str:
    path = root / "pyproject.toml"
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        fix = "name the project's folder, or start one with `gpubuild new NAME`"
        raise UsageError(f"cannot read {path}: {error.strerror}", fix) from None
    if len(data) > MAX_BYTES:
        raise UsageError(
            f"{path} is over the limit of {MAX_BYTES >> 20} MiB", "list sources with globs"
        )
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8", "save the file as UTF-8") from None


def read_pyproject(root: Path) -> dict[str, Any]:
    text = read_text(root)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError, ValueError) as error:
        cause = f"{root / 'pyproject.toml'} is not valid TOML: {error}"
        if place := re.search(r"at line ([0-9]+)", str(error)):
            # Escapes show a no-break space or a curly quote for what it is.
            line = text.split("\n")[int(place[1]) - 1].removesuffix("\r")
            cause += f"\n    {line[:200].encode('unicode_escape').decode()}"
        raise UsageError(cause) from None


def lookup(document: Any, dotted: str) -> Any:
    """The value at a dotted key, or None."""
    for key in dotted.split("."):
        document = document.get(key) if isinstance(document, dict) else None
    return document


def arch_text(archs: ArchList | None) -> str | None:
    """Text for the arch parser. The model holds 90 as 90.0, and 9.0 has to stay 9.0."""
    if isinstance(archs, tuple):
        return ";".join(arch_text(each) or "" for each in archs)
    if isinstance(archs, float):
        return f"{archs:g}" if archs >= 30 else str(archs)
    return archs


def _arch_problems(place: str, table: Any) -> Iterator[Mistake]:
    for key in ("archs", "min_arch"):
        if (text := arch_text(getattr(table, key, None))) is not None:
            try:
                parse_archs(text, "")
            except UsageError as error:
                cause = f"{error.cause.removeprefix(': ')}; {error.fix}"
                yield Mistake(f"{place}.{key.replace('_', '-')}", cause)
    for index, source in enumerate(table.sources):
        if isinstance(source, SourceTable):
            listing = DeviceTable(archs=source.archs, min_arch=source.min_arch)
            yield from _arch_problems(f"{place}.sources[{index}]", listing)


def _when_problems(place: str, when: WhenTable) -> Iterator[Mistake]:
    if bool(when.switch) == bool(when.skip_switch):
        yield Mistake(place, "expected either switch or skip-switch")
    yield from _arch_problems(place, when)
    for name in ("cuda", "cpu"):
        if section := getattr(when, name):
            yield from _arch_problems(f"{place}.{name}", section)
            if section.name:
                yield Mistake(f"{place}.{name}.name", "a variable cannot rename a module")


def _contradictions(table: Table) -> Iterator[Mistake]:
    if len(table.extensions) + len(table.kernels) > MAX_OUTPUTS:
        yield Mistake(_ROOT, f"over the limit of {MAX_OUTPUTS} extensions and kernel files")
        return
    taken: set[str] = set()
    for index, extension in enumerate(table.extensions):
        place = f"{_ROOT}.extensions[{index}]"
        sections = {name: s for name in SECTIONS if (s := getattr(extension, name))}
        names = {extension.name, *(section.name for section in sections.values() if section.name)}
        for name in sorted(names & taken):
            yield Mistake(f"{place}.name", f"an earlier extension is also called {name}")
        taken |= names
        additions = [part for when in extension.when for part in (when, when.cuda, when.cpu)]
        if not any(part and part.sources for part in (extension, *sections.values(), *additions)):
            yield Mistake(place, "sources is missing")
        if extension.torch_stable_abi and extension.binding != "torch":
            yield Mistake(f"{place}.torch-stable-abi", 'it needs binding = "torch"')
        yield from _arch_problems(place, extension)
        for name, section in sections.items():
            yield from _arch_problems(f"{place}.{name}", section)
        for number, when in enumerate(extension.when):
            yield from _when_problems(f"{place}.when[{number}]", when)
    for index, kernel in enumerate(table.kernels):
        place, output = f"{_ROOT}.kernels[{index}]", PurePosixPath(kernel.output)
        if output.is_absolute() or ".." in output.parts or not output.name:
            yield Mistake(f"{place}.output", "expected a path in the wheel, like mypkg/kernels.ptx")
        if str(output) in taken:
            yield Mistake(f"{place}.output", f"an earlier kernel file is also {output}")
        taken.add(str(output))
        if not kernel.emit and output.suffix[1:] not in CUDA_FILE_KINDS:
            yield Mistake(place, f"emit is missing, and the name {output.name} does not say it")
        yield from _arch_problems(place, kernel)


def _lines(text: str) -> dict[str, int]:
    """The line of each header and key, as far as a look at single lines can tell."""
    lines: dict[str, int] = {}
    arrays: Counter[str] = Counter()
    place = ""
    for number, line in enumerate(text.split("\n"), 1):
        if header := re.match(r"\s*(\[\[?) *([\w.-]+) *\]", line):
            place = header[2]
            if header[1] == "[[":
                arrays[place] += 1
            # A header such as [tool.gpubuild.extensions.cuda] belongs to the latest extension.
            array = ".".join(place.split(".")[:3])
            if arrays[array]:
                place = f"{array}[{arrays[array] - 1}]{place.removeprefix(array)}"
            lines.setdefault(place, number)
        elif key := re.match(r"\s*([\w.-]+) *=", line):
            lines.setdefault(f"{place}.{key[1]}", number)
    return lines


def _refusal(problems: list[Mistake], text: str) -> UsageError:
    lines, shown = _lines(text), []
    for problem in problems[:_SHOWN]:
        ends = [match.start() for match in re.finditer(r"[.\[]|$", problem.place)]
        line = next((lines[p] for e in reversed(ends) if (p := problem.place[:e]) in lines), None)
        shown.append(f"pyproject.toml{f':{line}' if line else ''}: {problem.place}: {problem.text}")
    if len(problems) > _SHOWN:
        shown.append(f"and {len(problems) - _SHOWN} more")
    return UsageError("\n".join(shown))


def _complete_hip_section(extension: dict[str, Any]) -> None:
    """A `hip` section with no sources is the `cuda` section, with its own keys in place of those.

    This is done on the TOML values, as only they tell `fast-math = false` from no such key.
    """
    hip = extension.get("hip")
    if hip is not None and not hip.get("sources"):
        hip.pop("sources", None)
        inherited = extension.get("cuda", {}).items()
        keys = DeviceTable.__struct_encode_fields__
        extension["hip"] = {key: value for key, value in inherited if key in keys} | hip


def parse_table(values: Mapping[str, Any], text: str = "") -> Table:
    """`values` is what stands under `[tool.gpubuild]`. The file's `text` gives line numbers."""
    checker = Checker()
    checked = checker.check(values, msgspec.inspect.type_info(Table), _ROOT)
    if checker.problems:
        raise _refusal(checker.problems, text)
    table = msgspec.convert(checked, Table)
    if problems := list(_contradictions(table)):
        raise _refusal(problems, text)
    for extension in checked.get("extensions", ()):
        _complete_hip_section(extension)
    return msgspec.convert(checked, Table)


def read_table(root: Path) -> Table:
    document = read_pyproject(root)
    values = lookup(document, _ROOT)
    if values is None:
        fix = "add [[tool.gpubuild.extensions]], or see what `gpubuild migrate` makes of setup.py"
        for parent, tools in document.items():
            if isinstance(tools, dict) and (guess := closest("gpubuild", tools)):
                fix = f"rename [{parent}.{guess}] to [{_ROOT}]"
        raise UsageError(f"{root / 'pyproject.toml'} has no [{_ROOT}] table", fix)
    return parse_table(values, read_text(root))
