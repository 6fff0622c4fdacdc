"""Which back end a project is built for."""

from __future__ import annotations

import sys
from collections.abc import Iterable

from gpubuild.backends.registry import check_name, open_backend
from gpubuild.errors import UsageError
from gpubuild.machine.machine import Machine
from gpubuild.machine.torch import Torch
from gpubuild.model import Choice, Extension, Project
from gpubuild.model.project import GPU_BACKENDS


def torch_flavour(torch: Torch) -> tuple[str, str]:
    """The back end that this torch was built for, and torch's name for it."""
    if torch.hip:
        return "hip", "a ROCm"
    if torch.cuda:
        return "cuda", "a CUDA"
    if torch.xpu:
        return "sycl", "an XPU"
    return ("metal", "an MPS") if sys.platform == "darwin" else ("cpu", "a CPU")


def pick_backend(
    offered: Iterable[str],
    requested: str | None,
    machine: Machine,
    *,
    with_torch: bool,
    allow_cpu: bool = True,
) -> Choice:
    """Pick among the GPU back ends that a project has sources for. CUDA sources serve HIP too.

    A `requested` back end always wins. `allow_cpu` says that the device code may be left out.
    """
    if requested:
        return Choice(check_name(requested), "--backend")
    written = set(offered)
    names = [n for n in GPU_BACKENDS if n in written or (n == "hip" and "cuda" in written)]
    if not names:
        return Choice("cpu", "the project has no device code")
    if torch := machine.torch if with_torch else None:
        flavour, label = torch_flavour(torch)
        reason = f"torch {torch.version} is {label} build"
        if flavour in names:
            return Choice(flavour, reason)
        if allow_cpu:
            lacking = "" if flavour == "cpu" else f", and the project has no {flavour} sources"
            return Choice("cpu", reason + lacking)
    if len(names) == 1 and not allow_cpu:
        return Choice(names[0], f"the project has {names[0]} code")
    return _by_machine(names, machine, allow_cpu)


def _by_machine(names: list[str], machine: Machine, allow_cpu: bool) -> Choice:
    def has_device(name: str) -> bool:
        return open_backend(name).has_device(machine)

    equipped = [name for name in names if open_backend(name).has_toolkit(machine)]
    if len(equipped) > 1 and (both := next(filter(has_device, equipped), None)):
        return Choice(both, "its toolkit and a GPU for it are present")
    if equipped:
        return Choice(equipped[0], "its toolkit is installed")
    # The back end will say which toolkit to install, which beats a build without kernels.
    if present := next(filter(has_device, names), None):
        return Choice(present, "a GPU for it is present")
    if allow_cpu:
        return Choice("cpu", f"there is neither a toolkit nor a GPU for {' or '.join(names)}")
    return Choice(names[0], f"the project has {names[0]} code")


def _able_to_build(extensions: Iterable[Extension]) -> list[str]:
    """The back ends that can compile every source."""
    sources = [source for extension in extensions for source in extension.sources]
    examples = {source.backend: source.path for source in reversed(sources) if source.backend}
    if len(examples) > 1 and set(examples) != {"cuda", "hip"}:
        listed = " and ".join(f"{path} is for {name}" for name, path in sorted(examples.items()))
        raise UsageError(f"one build has one back end, but {listed}", "build them separately")
    return ["hip"] if "hip" in examples else list(examples)


def choose_backend(project: Project, requested: str | None, machine: Machine) -> Choice:
    """The back end for a project whose sources are already fixed."""
    if project.backend:
        return project.backend
    extensions = [extension for extension in project.extensions if extension.uses_gpu]
    if requested and not extensions:
        check_name(requested)
        requested = None  # or the build would seem to have kernels
    able = _able_to_build(extensions)
    choice = pick_backend(
        able or (GPU_BACKENDS if extensions else ()),
        requested,
        machine,
        with_torch=any(extension.binding == "torch" for extension in extensions),
        allow_cpu=False,
    )
    if not able and choice.value != "cpu":
        return Choice(choice.value, f"{choice.reason}; only its runtime, as no source has kernels")
    return choice
