"""This machine's CUDA toolkits, and how the chosen one fits torch, the driver and the GPUs."""

from __future__ import annotations

import contextlib
import glob
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.version import Version

from gpubuild.backends.context import Context
from gpubuild.backends.cuda import toolkit as cuda
from gpubuild.backends.cuda.host_compiler import ALLOW_UNSUPPORTED, choose_host
from gpubuild.backends.cuda.targets import VARIABLES, CudaTargetChooser
from gpubuild.backends.targets import users_list
from gpubuild.binaries.devicecode import read_embedded
from gpubuild.binaries.elf import Damaged, Elf, mapped
from gpubuild.doctor.findings import Findings, Problem, ToolkitEntry, release
from gpubuild.doctor.run_problems import driver_problems
from gpubuild.errors import GpubuildError
from gpubuild.flags.nvcc import parse_options
from gpubuild.machine.machine import Machine
from gpubuild.machine.nvidia_gpus import Device, find_driver
from gpubuild.machine.torch import Torch
from gpubuild.model.archs import dotted, runs_on
from gpubuild.report.missing_packages import header_fix

# torch's CUDA headers include these.
_TORCH_NEEDS = ("cusparse.h", "cublas_v2.h", "cusolverDn.h")


def list_toolkits(machine: Machine, chosen: cuda.CudaToolkit | None) -> Iterator[ToolkitEntry]:
    """Each toolkit once, with the reason why it is or is not the one that a build takes."""
    wanted = machine.torch.cuda if machine.torch else None
    roots = set()
    if chosen:
        roots.add(chosen.root)
        yield ToolkitEntry("cuda", str(chosen), chosen.nvcc, chosen=True, reason=chosen.found_by)
    for candidate in cuda.candidates(machine):
        name, fault = candidate.nvcc, None
        if not os.path.isfile(candidate.nvcc):
            fault = "is missing"
        else:
            try:
                compiler = machine.host().program.path
                toolkit = cuda.probe_toolkit(candidate, compiler, machine.environment)
            except GpubuildError as error:
                fault = error.cause
            else:
                if toolkit.root in roots:
                    continue
                roots.add(toolkit.root)
                name, fault = str(toolkit), toolkit.fault(wanted)
        if chosen and not fault:
            fault = "another comes first"
        reason = f"{candidate.reason}, but {fault}" if fault else candidate.reason
        yield ToolkitEntry("cuda", name, candidate.nvcc, chosen=False, reason=reason)


def _check_driver(context: Context, toolkit: cuda.CudaToolkit, found: Findings) -> None:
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
    for device in {
        each.capability: each for each in context.machine.nvidia_gpus if found.targets
    }.values():
        gpu, rebuild = device.capability, f"build with --arch {dotted(device.capability)}"
        fitting = [code for code in found.targets if runs_on(code, gpu, toolkit.version)]
        if not fitting and gpu >= toolkit.capabilities[0]:
            cause = f"the targets ({' '.join(found.targets)}) do not run on the {device.name}"
            found.problems.append(Problem(cause, rebuild))
        elif fitting and driver.cuda < toolkit.version and "sm_" not in " ".join(fitting):
            cause = f"the {device.name} would get only PTX, which is too new for the driver"
            found.problems.append(Problem(cause, f"{rebuild}, or upgrade the driver"))


def _check_torch_headers(context: Context, toolkit: cuda.CudaToolkit, found: Findings) -> None:
    folders = list(map(glob.escape, context.machine.python.search_path))
    for header in _TORCH_NEEDS:
        in_wheels = any(glob.glob(f"{folder}/nvidia/*/include/{header}") for folder in folders)
        if not in_wheels and not toolkit.find_header(header):
            cause = f"torch's CUDA headers include {header}, which is not installed"
            found.problems.append(Problem(cause, header_fix(header, toolkit.release)))


def check_torch_kernels(torch: Torch, devices: Sequence[Device], found: Findings) -> None:
    """An extension is of little use on a GPU where torch's own kernels do not run."""
    library = Path(torch.library_dir, "libtorch_cuda.so")
    codes: set[str] = set()
    if devices:
        with contextlib.suppress(OSError, Damaged), mapped(library) as data:
            codes = {
                image.code for image_set in read_embedded(data, Elf(data)) for image in image_set
            }
    built_by = Version(torch.cuda or "0").release
    for name, gpu in dict.fromkeys((each.name, each.capability) for each in devices):
        if not torch.cuda or (codes and not any(runs_on(code, gpu, built_by) for code in codes)):
            found.problems.append(
                Problem(
                    f"torch {torch.version} has no kernels for the {name} (sm_{gpu})",
                    "install a CUDA build of torch that supports it: see pytorch.org/get-started",
                )
            )


def survey(context: Context, found: Findings) -> cuda.CudaToolkit | None:
    """Check all that a CUDA build depends on, and give the toolkit that it would use."""
    machine, toolkit = context.machine, None
    with found.gathered():
        toolkit = cuda.choose_toolkit(machine, machine.torch, machine.host().program.path)
    found.toolkits += list_toolkits(machine, toolkit)
    if toolkit is None:
        if given := users_list(context, VARIABLES):
            given.parse()  # a typo there is a problem of its own
        return None
    with found.gathered():
        options = parse_options(context.environment.command("NVCC_PREPEND_FLAGS"))
        if context.options.allow_unsupported_compiler:
            options.append(ALLOW_UNSUPPORTED)
        host = choose_host(context, toolkit, options, machine.host())
        if host is not machine.host():
            found.notes.append(f"CUDA sources are compiled with {host}")
    with found.gathered():
        targets = CudaTargetChooser(context, toolkit).choose()
        found.targets = [f"{k}_{a}" for k in ("sm", "compute") for a in targets.of_kind(k)]
        found.notes.append(f"the targets come from {targets.reason}")
    _check_driver(context, toolkit, found)
    if machine.torch and machine.torch.cuda:
        _check_torch_headers(context, toolkit, found)
        if machine.torch.cuda != toolkit.release:
            found.notes.append(
                f"torch has CUDA {machine.torch.cuda}, and {toolkit.release} fits it"
            )
    return toolkit
