"""Whether device code will run on the GPUs of this machine."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from gpubuild.backends.hip import toolkit as rocm
from gpubuild.binaries.devicecode import Image, ImageSet, cuda_for_ptx
from gpubuild.doctor.findings import Problem, release
from gpubuild.environment import Environment
from gpubuild.machine.machine import Machine
from gpubuild.machine.nvidia_gpus import Device, Driver, find_driver
from gpubuild.model.archs import dotted, runs_on

_NVIDIA = ("sm_", "compute_", "lto_")
# The first Linux driver of each major release. It runs that release's later runtimes too.
_FIRST_DRIVERS = {11: 450, 12: 525, 13: 580}


@dataclass
class Prospect:
    """Whether a file's kernels would run here, with the reasons."""

    runs: bool | None = None  # None where there is no GPU to compare with
    problems: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def driver_problems(driver: Driver, cuda_major: int, what: str) -> Iterator[Problem]:
    if driver.cuda[0] < cuda_major:
        first = _FIRST_DRIVERS.get(cuda_major)
        yield Problem(
            f"{what} uses CUDA {cuda_major}, and driver {driver.version} supports up to"
            f" {release(driver.cuda)}",
            f"upgrade the driver{f' to {first} or later' if first else ''}, or use"
            f" CUDA {driver.cuda[0]} and a torch built for it",
        )


def _is_too_new(image: Image, driver: Driver) -> bool:
    return image.ptx_version is not None and cuda_for_ptx(image.ptx_version) > driver.cuda


def _on_device(
    image_sets: Sequence[ImageSet],
    cuda: tuple[int, ...],
    device: Device,
    driver: Driver,
    out: Prospect,
) -> None:
    gpu, arch = device.capability, dotted(device.capability)
    label, rebuild = f"the {device.name} (sm_{gpu})", f"rebuild with --arch {arch}"
    fitting = [
        [image for image in image_set if runs_on(image.code, gpu, cuda)] for image_set in image_sets
    ]
    served = [images for images in fitting if images]
    if not served:
        codes = " ".join(sorted({image.code for image_set in image_sets for image in image_set}))
        cause = f'it has no code for {label}, only {codes}: "no kernel image is available"'
        out.problems.append(Problem(cause, rebuild))
        return
    if len(served) < len(image_sets):
        lacking = f"{len(image_sets) - len(served)} of its {len(image_sets)} device sources"
        out.notes.append(f"{lacking} have no code for {label}, and those kernels will not launch")
    stuck = [images for images in served if all(_is_too_new(each, driver) for each in images)]
    if stuck:
        version = min(image.ptx_version for image in stuck[0] if image.ptx_version)
        out.problems.append(
            Problem(
                f"for {label} it has only PTX {release(version)}, which needs a driver for CUDA"
                f" {release(cuda_for_ptx(version))}, and driver {driver.version} supports"
                f' {release(driver.cuda)}: "compiled with an unsupported toolchain"',
                f"{rebuild} to get machine code, or upgrade the driver",
            )
        )
    elif any(all(image.ptx_version for image in images) for images in served):
        out.notes.append(f"on {label} the driver first compiles its PTX, which delays the start")


def _on_amd(codes: Iterable[str], environment: Environment, out: Prospect) -> None:
    built = {code.partition(":")[0] for code in codes}
    gpus = sorted({gpu.partition(":")[0] for gpu in rocm.visible_gpus(environment)})
    if not gpus:
        out.notes.append("no AMD GPU is visible, so its device code was not compared with one")
    elif not any(code.endswith("generic") for code in built):
        for gpu in (gpu for gpu in gpus if gpu not in built):
            cause = f"it has no code for {gpu}, only {' '.join(sorted(built))}"
            out.problems.append(Problem(cause, f"rebuild with --arch {gpu}"))
        out.runs = not out.problems


def prospect(image_sets: Sequence[ImageSet], cuda: tuple[int, ...], machine: Machine) -> Prospect:
    """Compare device code with the visible GPUs. `cuda` is what is known of its CUDA release."""
    out = Prospect()
    codes = {image.code for image_set in image_sets for image in image_set}
    if amd := [code for code in codes if code.startswith("gfx")]:
        _on_amd(amd, machine.environment, out)
    nvidia = [each for each in image_sets if all(image.code.startswith(_NVIDIA) for image in each)]
    driver, devices = (find_driver(), machine.nvidia_gpus) if nvidia else (None, [])
    if driver and devices:
        out.problems += driver_problems(driver, cuda[0] if cuda else 0, "it")
        for device in {(each.name, each.capability): each for each in devices}.values():
            _on_device(nvidia, cuda, device, driver, out)
        out.runs = not out.problems
    elif nvidia:
        out.notes.append("no NVIDIA GPU is visible, so its device code was not compared with one")
    return out
