"""`doctor`: what this machine has, and whether the parts fit together."""

from __future__ import annotations

import contextlib
import os
import platform
import shutil
import sys

from gpubuild import __version__
from gpubuild.backends.bindings.python import with_python
from gpubuild.backends.choice import pick_backend
from gpubuild.backends.context import Context
from gpubuild.backends.hip import toolkit as rocm
from gpubuild.backends.registry import open_backend
from gpubuild.doctor import toolkits
from gpubuild.doctor.findings import Findings, Problem, Trial, release
from gpubuild.doctor.trial import run_trial
from gpubuild.doctor.variables import build_variables
from gpubuild.engine.cache import upkeep
from gpubuild.engine.cache.store import cache_dir, size_limit
from gpubuild.engine.resources import available_memory_mb, usable_cores
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.events import Event, Note
from gpubuild.machine.compiler import installed_compilers
from gpubuild.machine.machine import Machine
from gpubuild.machine.nvidia_gpus import find_driver, visible_devices
from gpubuild.model import Options, Settings
from gpubuild.model.project import GPU_BACKENDS
from gpubuild.model.read_options import read_options
from gpubuild.narrowing.policy import check_headers, why_not_narrowed

_LOW_DISK_BYTES = 2**30
_LOW_MEMORY_MB = 2000


def _torch(context: Context, found: Findings) -> None:
    if torch := context.machine.torch:
        flavours = {"cuda": torch.cuda, "hip": torch.hip, "xpu": torch.xpu}
        found.torch = {"version": torch.version, "path": str(torch.root), **flavours}
        found.torch["narrowing"] = _narrowing(context.machine)
    else:
        found.notes.append("torch is not installed, so only extensions without it can be built")


def _narrowing(machine: Machine) -> str:
    if reason := why_not_narrowed(machine):
        return f"off: {reason}"
    problem = check_headers(machine).operators_problem
    return f"on, but slower, as {problem}" if problem else "on"


def _compilers(context: Context, found: Findings) -> None:
    machine, default = context.machine, None
    with found.gathered():
        default = machine.host()
    seen = {os.path.realpath(default.program.path): default} if default else {}
    for path in installed_compilers(machine.environment):
        if os.path.realpath(path) not in seen:
            with contextlib.suppress(GpubuildError):
                seen[os.path.realpath(path)] = machine.host([path])
    found.compilers = [
        {
            "path": each.program.path,
            "family": each.family,
            "version": release(each.version),
            "chosen": each is default,
        }
        for each in seen.values()
    ]


def _devices(environment: Environment, found: Findings) -> None:
    nvidia = visible_devices(environment)
    if driver := find_driver():
        found.driver = {"version": driver.version, "cuda": release(driver.cuda)}
    found.devices = [{"name": d.name, "arch": f"sm_{d.capability}"} for d in nvidia]
    found.devices += [{"name": "AMD GPU", "arch": arch} for arch in rocm.visible_gpus(environment)]
    if driver and driver.devices and not nvidia:
        found.notes.append("CUDA_VISIBLE_DEVICES hides every GPU")


def _cache(environment: Environment, found: Findings) -> None:
    folder = cache_dir(environment)
    nearest = next(each for each in (folder, *folder.parents) if os.path.exists(each))
    writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    free, used = shutil.disk_usage(nearest).free, upkeep.usage(folder).bytes
    found.cache = {"path": str(folder), "bytes": used, "free": free, "writable": writable}
    found.cache["limit"] = size_limit(environment)
    move = "set GPUBUILD_CACHE_DIR to another folder"
    if not writable:
        found.problems.append(Problem(f"the cache {folder} cannot be written", move))
    elif free < _LOW_DISK_BYTES:
        cause = f"only {free >> 20} MB is free for the cache {folder}"
        found.problems.append(Problem(cause, f"gpubuild cache clear, or {move}"))


def _toolchain(context: Context, found: Findings) -> None:
    machine, options = context.machine, context.options
    choice = pick_backend(GPU_BACKENDS, options.backend, machine, with_torch=True)
    found.backend = {"name": choice.value, "reason": choice.reason}
    before, environment = len(found.problems), context.environment
    with found.gathered():
        environment = toolkits.survey(context, choice.value, found)
    if len(found.problems) > before or not any(each["chosen"] for each in found.compilers):
        return  # a trial would only say the same again
    found.trial = Trial(choice.value)
    on_gpu = open_backend(choice.value).has_device(machine)
    trial_options = Options(
        # With no GPU to run on, one target proves as much as all.
        arch=options.arch if on_gpu or not found.targets else found.targets[0],
        no_cache=True,
        allow_unsupported_compiler=options.allow_unsupported_compiler,
    )
    run_trial(found.trial, environment, machine.python.executable, trial_options, on_gpu)


def _check_all(environment: Environment, found: Findings) -> None:
    def listen(event: Event) -> None:
        if isinstance(event, Note) and event.text not in found.notes:
            found.notes.append(event.text)

    options = Options()
    with found.gathered():
        options = read_options(environment)
    if found.system["memory_mb"] < _LOW_MEMORY_MB:
        found.notes.append("less than 2 GB of memory is free, and one torch source can need more")
    if sys.platform == "win32":
        found.problems.append(Problem("gpubuild does not build on Windows", "use WSL"))
        return
    _devices(environment, found)
    with found.gathered():
        _cache(environment, found)
    with Machine.temporary(environment) as machine, found.gathered():
        context = Context(environment.cwd, options, machine, listen)
        _compilers(context, found)
        python = machine.python
        found.python = {"version": release(python.version), "executable": python.executable}
        with found.gathered():
            with_python(Settings(), context)
        _torch(context, found)
        _toolchain(context, found)


def examine(environment: Environment) -> Findings:
    """Check the machine as a build would see it. A failed check stops only those that need it."""
    system = {"platform": platform.platform(), "cores": usable_cores()}
    found = Findings(__version__, system | {"memory_mb": available_memory_mb()}, {})
    _check_all(environment, found)
    found.environment = build_variables(environment)
    return found
