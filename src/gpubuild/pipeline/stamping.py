"""The object that carries an artifact's stamp into the link."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from gpubuild import __version__
from gpubuild.backends.base import Compiled, Context, Plan
from gpubuild.backends.choice import uses_gpu
from gpubuild.backends.host.units import OBJECT, compile_step
from gpubuild.binaries.stamp import stamp_source
from gpubuild.engine import Engine
from gpubuild.machine.compiler import HostCompiler

_NAMES_A_FILE = ("-I", "-L", "-c", "-isystem", "-iquote", "-idirafter", "-include", "-ccbin", "-o")
_MAX_FLAGS = 500


def _without_paths(words: Sequence[str]) -> list[str]:
    """Paths would make the builds of two machines differ, and would ship in the wheel."""
    kept: list[str] = []
    for before, word in itertools.pairwise(["", *words]):
        if "/" in word or (before in _NAMES_A_FILE and not word.startswith("-")):
            if kept[-1:] == [before] and before.startswith("-X"):
                kept.pop()
        elif word not in _NAMES_A_FILE and not word.startswith(("-I", "-L")):
            kept.append(word)
    return kept[:_MAX_FLAGS]


def _first_flags(plan: Plan, device: bool) -> list[str]:
    commands = (u.command for u in plan.units if u.source.is_device_code == device)
    return _without_paths(next(commands, ())[1:])


def _toolkit(plan: Plan, context: Context) -> str | None:
    """Its name and release. Extensions with and without torch may have had different ones."""
    program = next((u.command[0] for u in plan.units if u.source.is_device_code), "")
    chosen = [each.value.partition(" at ") for each in context.decisions if each.topic == "toolkit"]
    chosen.sort(key=lambda parts: not program.startswith(f"{parts[2]}/"))
    return chosen[0][0] if chosen and "/" not in chosen[0][0] else None


def _facts(plan: Plan, context: Context, compiler: HostCompiler) -> dict[str, Any]:
    extension, settings = plan.extension, plan.extension.settings
    torch = context.machine.torch if extension.binding == "torch" else None
    backend = next((each.value for each in context.decisions if each.topic == "back end"), None)
    on_gpu, for_python = uses_gpu(extension), extension.binding != "none"
    return {
        "gpubuild": __version__,
        "name": extension.name,
        "binding": extension.binding,
        "backend": backend if on_gpu else "cpu",
        "python": ".".join(map(str, context.machine.python.version)) if for_python else None,
        "abi3": settings.abi3,
        "torch": torch and torch.version,
        "torch_cuda": torch and torch.cuda,
        "torch_hip": torch and torch.hip,
        "torch_stable_abi": settings.torch_stable_abi,
        "cxx11_abi": torch and torch.cxx11_abi,
        "toolkit": _toolkit(plan, context) if on_gpu else None,
        "compiler": f"{compiler.family} {'.'.join(map(str, compiler.version))}",
        "targets": list(plan.targets),
        "flags": {
            "host": _first_flags(plan, device=False),
            "device": _first_flags(plan, device=True),
            "link": _without_paths(settings.link_flags),
        },
        "debug": context.options.debug,
    }


async def stamp_units(plan: Plan, context: Context, engine: Engine) -> list[Compiled]:
    extension, script = plan.extension, plan.extension.script
    if extension.emit != "shared":
        return []
    compiler = context.machine.host(script.cxx if script else ())
    # The object has to be for the same processors as the rest.
    raw = [*(script.compile_flags if script else ()), *extension.settings.host_flags]
    flags = [word for pair in itertools.pairwise(raw) if pair[0] == "-arch" for word in pair]
    flags += [flag for flag in raw if flag.startswith(("--target=", "-mmacosx-", "-m32"))]
    step = compile_step(
        compiler,
        [*compiler.flags, *flags, "-fPIC", "-g0", "-fno-lto", "-w"],
        engine.store.put(stamp_source(_facts(plan, context, compiler))),
        owner=extension.name,
        source=extension.name,
    )
    result = await engine.run(replace(step, tool="stamp", local_only=True))
    return [Compiled((result[OBJECT],))]
