"""The GPU toolkits of this machine, and how the chosen one fits torch, the driver and the GPUs."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.version import Version

from gpubuild.backends.base import Context
from gpubuild.backends.cuda import toolkit as cuda
from gpubuild.backends.cuda.host_compiler import ALLOW_UNSUPPORTED, choose_host
from gpubuild.backends.cuda.targets import choose_targets, users_list
from gpubuild.backends.hip import toolkit as rocm
from gpubuild.backends.host import xcode as apple
from gpubuild.backends.presence import has_toolkit
from gpubuild.backends.sycl import toolkit as oneapi
from gpubuild.binaries.devicecode import read_embedded
from gpubuild.binaries.elf import Damaged, Elf, mapped
from gpubuild.doctor.findings import Findings, Problem, release
from gpubuild.doctor.run_problems import driver_problems
from gpubuild.errors import GpubuildError
from gpubuild.flags.nvcc import Option, parse_options
from gpubuild.machine.compiler import command_from
from gpubuild.machine.nvidia_gpus import find_driver, visible_devices
from gpubuild.machine.torch import Torch
from gpubuild.model.archs import dotted, parse_archs, runs_on
from gpubuild.report.missing_packages import header_fix

# torch's CUDA headers include these.
_TORCH_NEEDS = ("cusparse.h", "cublas_v2.h", "cusolverDn.h")


def _entry(backend: str, name: str, path: str, chosen: bool, reason: str) -> dict[str, Any]:
    return {"backend": backend, "name": name, "path": path, "chosen": chosen, "reason": reason}


def _list_cuda(context: Context, chosen: cuda.Toolkit | None) -> Iterator[dict[str, Any]]:
    machine = context.machine
    wanted = machine.torch.cuda if machine.torch else None
    roots = set()
    if chosen:
        roots.add(chosen.root)
        yield _entry("cuda", str(chosen), chosen.nvcc, True, chosen.reason.partition(";")[0])
    for candidate in cuda.candidates(machine.python):
        name = candidate.nvcc
        reason = candidate.reason + (", but another comes first" if chosen else "")
        try:
            compiler = machine.host().program.path
            if os.path.isfile(candidate.nvcc):
                toolkit = cuda.probe_toolkit(candidate, compiler)
                if toolkit.root in roots:
                    continue
                roots.add(toolkit.root)
                name = str(toolkit)
            cuda.fitting_toolkit(candidate, wanted, compiler)
        except GpubuildError as error:
            fault = error.cause.removeprefix(f"{name} ({candidate.reason}) ")
            exists = os.path.isfile(candidate.nvcc)
            reason = f"{candidate.reason}, but {fault if exists else 'is missing'}"
        yield _entry("cuda", name, candidate.nvcc, False, reason)


def _check_driver(context: Context, toolkit: cuda.Toolkit, found: Findings) -> None:
    driver, torch = find_driver(), context.machine.torch
    if driver is None:
        found.notes.append("there is no NVIDIA driver: CUDA code builds here, but cannot run")
        return
    what = f"torch {torch.version}" if torch and torch.cuda else "the toolkit"
    found.problems += driver_problems(driver, toolkit.version[0], what)
    if driver.cuda[0] == toolkit.version[0] and driver.cuda < toolkit.version:
        found.notes.append(
            f"the driver supports CUDA {release(driver.cuda)} and cannot compile the PTX of"
            f" {toolkit.release}, so only machine code will run"
        )
    for device in {each.capability: each for each in visible_devices() if found.targets}.values():
        gpu, rebuild = device.capability, f"build with --arch {dotted(device.capability)}"
        fitting = [code for code in found.targets if runs_on(code, gpu, toolkit.version)]
        if not fitting and gpu >= toolkit.capabilities[0]:
            cause = f"the targets ({' '.join(found.targets)}) do not run on the {device.name}"
            found.problems.append(Problem(cause, rebuild))
        elif fitting and driver.cuda < toolkit.version and "sm_" not in " ".join(fitting):
            cause = f"the {device.name} would get only PTX, which is too new for the driver"
            found.problems.append(Problem(cause, f"{rebuild}, or upgrade the driver"))


def _check_torch_headers(context: Context, toolkit: cuda.Toolkit, found: Findings) -> None:
    folders = list(map(glob.escape, context.machine.python.search_path))
    for header in _TORCH_NEEDS:
        in_wheels = any(glob.glob(f"{folder}/nvidia/*/include/{header}") for folder in folders)
        if not in_wheels and not toolkit.find_header(header):
            cause = f"torch's CUDA headers include {header}, which is not installed"
            found.problems.append(Problem(cause, header_fix(header, toolkit.release)))


def _check_torch_kernels(torch: Torch, found: Findings) -> None:
    """An extension is of little use on a GPU where torch's own kernels do not run."""
    library, devices = Path(torch.library_dir, "libtorch_cuda.so"), visible_devices()
    codes: set[str] = set()
    if devices:
        with contextlib.suppress(OSError, Damaged), mapped(library) as data:
            codes = {image.code for bundle in read_embedded(data, Elf(data)) for image in bundle}
    built_by = Version(torch.cuda or "0").release
    for name, gpu in dict.fromkeys((each.name, each.capability) for each in devices):
        if not torch.cuda or (codes and not any(runs_on(code, gpu, built_by) for code in codes)):
            found.problems.append(
                Problem(
                    f"torch {torch.version} has no kernels for the {name} (sm_{gpu})",
                    "install a CUDA build of torch that supports it: see pytorch.org/get-started",
                )
            )


def _survey_cuda(context: Context, found: Findings) -> None:
    machine, toolkit = context.machine, None
    with found.gathered():
        toolkit = cuda.choose_toolkit(machine.python, machine.torch, machine.host().program.path)
    found.toolkits += _list_cuda(context, toolkit)
    if toolkit is None:
        if named := users_list(context.options.arch):
            parse_archs(*named)
        return
    with found.gathered():
        options = parse_options(command_from("NVCC_PREPEND_FLAGS"))
        options += [Option(ALLOW_UNSUPPORTED[0])] * context.options.allow_unsupported_compiler
        host = choose_host(context, toolkit, options, machine.host())
        if host is not machine.host():
            found.notes.append(f"CUDA sources are compiled with {host}")
    with found.gathered():
        targets = choose_targets(toolkit, context.note, command_line=context.options.arch)
        found.targets = [f"{k}_{a}" for k in ("sm", "compute") for a in targets.of_kind(k)]
        found.notes.append(f"the targets come from {targets.source}")
    _check_driver(context, toolkit, found)
    if machine.torch and machine.torch.cuda:
        _check_torch_headers(context, toolkit, found)
        if machine.torch.cuda != toolkit.release:
            found.notes.append(
                f"torch has CUDA {machine.torch.cuda}, and {toolkit.release} fits it"
            )


def _other(backend: str, context: Context, chosen: bool) -> dict[str, Any]:
    machine, torch = context.machine, context.machine.torch
    if backend == "metal":
        xcrun, version = apple.find_metal()
        return _entry(backend, version, xcrun.path, chosen, "through xcrun")
    toolkit: rocm.Rocm | oneapi.OneApi
    if backend == "hip":
        toolkit = rocm.find_rocm(machine.python, machine.store, torch.hip if torch else None)
    else:
        toolkit = oneapi.find_oneapi(machine.store, torch)
    return _entry(backend, str(toolkit), str(toolkit.root), chosen, toolkit.reason)


def survey(context: Context, backend: str, found: Findings) -> None:
    """List every toolkit. Only a fault of the one for `backend` is a problem."""
    if (torch := context.machine.torch) and not (torch.hip or torch.xpu):
        _check_torch_kernels(torch, found)
    if backend == "cuda":
        _survey_cuda(context, found)
    else:
        found.toolkits += _list_cuda(context, None)
    for name in ("hip", "sycl", "metal"):
        if name == backend:
            with found.gathered():
                found.toolkits.append(_other(name, context, chosen=True))
        elif has_toolkit(name, context.machine.python):
            with contextlib.suppress(GpubuildError):
                found.toolkits.append(_other(name, context, chosen=False))
    if backend == "cpu" and not found.toolkits:
        found.notes.append(f"no GPU toolkit is installed; for CUDA: {cuda.install_hint(None)}")


@contextlib.contextmanager
def pinned(found: Findings) -> Iterator[None]:
    """The trial has no torch to guide its choice of nvcc, so name the one that torch led to."""
    chosen = [t["path"] for t in found.toolkits if t["chosen"] and t["backend"] == "cuda"]
    before = os.environ.get("CUDACXX")
    os.environ.update(("CUDACXX", path) for path in chosen)
    try:
        yield
    finally:
        os.environ.pop("CUDACXX", None)
        os.environ.update({} if before is None else {"CUDACXX": before})
