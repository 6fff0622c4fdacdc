"""The object that carries an artifact's stamp into the link."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpubuild import __version__
from gpubuild.backends.host.units import OBJECT, compile_step
from gpubuild.backends.plan import Compiled, Plan
from gpubuild.binaries.stamp import stamp_source
from gpubuild.engine import Engine

# In a command of either compiler, the word after one of these is a path even if it has no slash.
_NAMES_A_FILE = ("-I", "-L", "-c", "-isystem", "-iquote", "-idirafter", "-include", "-ccbin", "-o")
_MAX_FLAGS = 500


def _without_paths(words: Sequence[str]) -> list[str]:
    """Drop each flag with a path. It would ship in the wheel, and differ between machines."""
    kept: list[str] = []
    for before, word in itertools.pairwise(["", *words]):
        if "/" in word or (before in _NAMES_A_FILE and not word.startswith("-")):
            if kept[-1:] == [before] and before.startswith("-X"):
                kept.pop()
        elif word not in _NAMES_A_FILE and not word.startswith(("-I", "-L")):
            kept.append(word)
    return kept[:_MAX_FLAGS]


def _first_flags(plan: Plan, device: bool) -> list[str]:
    """The flags of the first device source, or of the first host source."""
    commands = (u.command for u in plan.units if u.source.is_device_code == device)
    return _without_paths(next(commands, ())[1:])


def _facts(plan: Plan) -> dict[str, Any]:
    context, compiler = plan.context, plan.compiler
    extension, settings = plan.extension, plan.extension.settings
    torch = context.machine.torch_for(extension.binding)
    for_python = extension.binding != "none"
    return {
        "gpubuild": __version__,
        "name": extension.name,
        "binding": extension.binding,
        "backend": plan.backend,
        "python": ".".join(map(str, context.machine.python.version)) if for_python else None,
        "abi3": settings.abi3,
        "torch": torch and torch.version,
        "torch_cuda": torch and torch.cuda,
        "torch_hip": torch and torch.hip,
        "torch_stable_abi": settings.torch_stable_abi,
        "cxx11_abi": torch and torch.cxx11_abi,
        "toolkit": plan.toolkit and plan.toolkit.title,
        "compiler": f"{compiler.family} {'.'.join(map(str, compiler.version))}",
        "targets": list(plan.targets.codes),
        "flags": {
            "host": _first_flags(plan, device=False),
            "device": _first_flags(plan, device=True),
            "link": _without_paths(settings.link_flags),
        },
        "debug": context.options.debug,
    }


def _on_demand(plan: Plan, compiled: Sequence[Compiled]) -> dict[str, Any]:
    """Such a library is never shipped, so its stamp may name the nvcc that it relies on."""
    counts = [unit.deferred.kernel_count for unit in compiled if unit.deferred]
    if not (counts and plan.toolkit):
        return {}
    return {"on_demand": {"kernels": sum(counts), "nvcc": plan.toolkit.path}}


async def stamp_units(
    plan: Plan, engine: Engine, compiled: Sequence[Compiled], mends: list[dict[str, str]]
) -> list[Compiled]:
    """The stamp's object for a shared library, and nothing for any other output."""
    extension, compiler = plan.extension, plan.compiler
    if extension.emit != "shared":
        return []
    # The object has to be for the same processors as the rest.
    raw = [*extension.defaults.host_flags, *extension.settings.host_flags]
    flags = [word for pair in itertools.pairwise(raw) if pair[0] == "-arch" for word in pair]
    flags += [flag for flag in raw if flag.startswith(("--target=", "-mmacosx-", "-m32"))]
    facts = _facts(plan) | _on_demand(plan, compiled) | ({"mends": mends} if mends else {})
    step = compile_step(
        compiler,
        [*compiler.flags, *flags, "-fPIC", "-g0", "-fno-lto", "-w"],
        engine.store.put(stamp_source(facts)),
        owner=extension.name,
        source=extension.name,
    )
    result = await engine.run(replace(step, tool="stamp", local_only=True))
    return [Compiled((result[OBJECT],))]
