"""One set of tables from what a script builds on machines with various GPUs, and with none."""

from __future__ import annotations

import contextlib
import re
from dataclasses import dataclass

from gpubuild.pyproject.migrate.difference import describe, split
from gpubuild.pyproject.migrate.extension import extension_table
from gpubuild.pyproject.migrate.flags import Keys
from gpubuild.pyproject.migrate.recording import Recording
from gpubuild.pyproject.migrate.script import Capability, Script, ScriptError, Variables

Tables = dict[str, Keys]  # by the extension's name

# The first that the script accepts is recorded. The others show what depends on it.
_CAPABILITIES = ((9, 0), (8, 6), (12, 0))
# The keys of an extension that a section has too, with their names there.
_SECTION_KEYS = {
    **{key: key for key in ("sources", "include-dirs", "include-packages", "macros")},
    **{key: key for key in ("libraries", "library-dirs", "link-flags", "name")},
    "flags": "host-flags",
}
# WITH_CUDA, -DMMCV_USE_CUDNN=1 or HAVE_GPU, but not WITH_CUDA=0 or NO_CUDA.
_CUDA_MACRO = re.compile(
    r"""
    (?: -D )? (?: \w+_ )?
    (?: WITH | USE | HAVE | HAS | ENABLE ) _ (?: CUDA | CUDNN | CUBLAS | NCCL | GPU )
    (?: =1 )?
    """,
    re.VERBOSE,
)


@dataclass
class Outcome:
    """What a script builds under one setting of its variables."""

    recording: Recording  # of the run with a GPU
    capability: Capability
    tables: Tables
    gaps: list[str]


def _tables(script: Script, recording: Recording, gaps: list[str]) -> Tables:
    tables = (
        extension_table(each, recording, script.python, gaps.append)
        for each in recording.extensions
    )
    return {table["name"]: table for table in tables}


def with_gpu(script: Script, variables: Variables) -> Outcome:
    """What the script builds with the first GPU that it accepts."""
    failures = []
    for capability in _CAPABILITIES:
        try:
            recording = script.record(variables, capability)
        except ScriptError as error:
            failures.append(error)
            if not error.asked_capability:
                break
        else:
            gaps: list[str] = []
            return Outcome(recording, capability, _tables(script, recording, gaps), gaps)
    raise failures[0]


def _has_sources(keys: Keys) -> bool:
    return "sources" in keys or "sources" in keys.get("cuda", ())


def _for_every_gpu(table: Keys, others: list[Keys], pretended: str, gaps: list[str]) -> Keys:
    """`table` without what differs from its forms for other GPUs, as that is not the project's."""
    name = table["name"]
    for other in others:
        if "cuda" in other and other["cuda"].get("archs") != table.get("cuda", {}).get("archs"):
            table.get("cuda", {}).pop("archs", None)  # a build finds the visible GPUs by itself
    for other in others:
        varying = split(table, other).only_first
        if _has_sources(varying):
            # These are kernels and what they need, which must not be lost.
            gaps.append(f"{name}: these are for some GPUs only, so set archs: {describe(varying)}")
        elif varying:
            sections: Keys = {"cuda": {}} if "cuda" in table else {}
            table = sections | split(table, varying).only_first
            gaps.append(
                f"{name}: these follow from the GPU and are left out; for {pretended} they are:"
                f" {describe(varying)}"
            )
    return table


def _remove_what_follows_the_gpu(outcome: Outcome, others: list[Tables]) -> None:
    pretended = ".".join(map(str, outcome.capability))
    if not others:
        outcome.gaps.append(f"the table is for a GPU of {pretended}; setup.py failed with others")
    for name, table in outcome.tables.items():
        forms = [other[name] for other in others if name in other]
        outcome.tables[name] = _for_every_gpu(table, forms, pretended, outcome.gaps)
        if len(forms) < len(others):
            outcome.gaps.append(
                f"{name}: setup.py builds it for some GPUs only, such as {pretended}"
            )
    for name in sorted({name for other in others for name in other} - outcome.tables.keys()):
        outcome.gaps.append(f"{name} is left out: setup.py builds it for some GPUs only")


def _move_to_section(keys: Keys, section: Keys) -> Keys:
    """Add to `section` those of an extension's `keys` that it can hold, and return the rest."""
    for key, value in keys.items():
        if name := _SECTION_KEYS.get(key):
            section[name] = value + section.get(name, []) if isinstance(value, list) else value
    return {key: value for key, value in keys.items() if key not in _SECTION_KEYS}


def _with_fallback(table: Keys, fallback: Keys, gaps: list[str]) -> Keys:
    """One table for an extension's forms with CUDA and without."""
    common, with_cuda, without = split(table, fallback)
    cuda: Keys = dict(with_cuda.pop("cuda"))
    cpu: Keys = {}
    common = {"name": without.pop("name", table["name"])} | common
    kept, lost = _move_to_section(with_cuda, cuda), _move_to_section(without, cpu)
    if kept or lost:
        gaps.append(
            f"{common['name']}: the build without CUDA has the settings of the one with it, though"
            f" setup.py differs in {', '.join(kept | lost)}"
        )
    return common | kept | {"cpu": cpu, "cuda": cuda}


def _with_cuda_macros_in_section(table: Keys) -> Keys:
    macros = {
        key: found
        for key in ("macros", "flags")
        if (found := list(filter(_CUDA_MACRO.fullmatch, table.get(key, ()))))
    }
    _, table, _ = split(table, macros)
    _move_to_section(macros, table["cuda"])
    return table


def _add_fallbacks(outcome: Outcome, without_gpu: Tables) -> None:
    tables = outcome.tables
    needs_gpu = [name for name in tables if name not in without_gpu and "cuda" in tables[name]]
    stand_ins = [name for name in without_gpu if name not in tables]
    if len(needs_gpu) == len(stand_ins) == 1 and "cuda" not in without_gpu[stand_ins[0]]:
        # One module has another name without CUDA.
        without_gpu = without_gpu | {needs_gpu.pop(): without_gpu[stand_ins.pop()]}
    for name, table in tables.items():
        if name in needs_gpu:
            table["mode"] = "optional"
        elif "cuda" in table and "cuda" not in without_gpu[name]:
            tables[name] = _with_fallback(table, without_gpu[name], outcome.gaps)
    for name in stand_ins:
        tables[name] = without_gpu[name]
        outcome.gaps.append(f"{name} is always built, though setup.py builds it only with no GPU")


def on_any_machine(script: Script, variables: Variables) -> Outcome:
    outcome = with_gpu(script, variables)
    if outcome.recording.asked_capability:
        others = []
        for capability in (each for each in _CAPABILITIES if each != outcome.capability):
            with contextlib.suppress(ScriptError):
                others.append(_tables(script, script.record(variables, capability), []))
        _remove_what_follows_the_gpu(outcome, others)
    # A script that fails without a GPU has no fallback.
    if script.pretends and any("cuda" in table for table in outcome.tables.values()):
        with contextlib.suppress(ScriptError):
            without_gpu = script.record(variables, None)
            _add_fallbacks(outcome, _tables(script, without_gpu, outcome.gaps))
            # As in `is_available() or os.getenv("FORCE_CUDA")`, some are read only then.
            outcome.recording.reads |= without_gpu.reads
    for name, table in outcome.tables.items():
        if "cuda" in table and "cpu" not in table:
            outcome.tables[name] = _with_cuda_macros_in_section(table)
    return outcome
