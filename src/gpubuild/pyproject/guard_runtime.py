"""Loads a compiled module, after checking that it fits this Python, this torch and these GPUs.

gpubuild copies this code beside each extension that it builds, under the extension's public name.
It has to work where gpubuild is not installed, so it uses only the standard library.
"""

from __future__ import annotations

import ctypes
import glob
import importlib.machinery
import importlib.util
import os
import re
import sys
import warnings
from types import ModuleType
from typing import Any

# gpubuild fills this in. The keys are:
#   project, root, opted_in: for the rebuild command, the distribution's name, the path from here to
#       its source if it was built in place, and the optional extensions that were asked for
#   binary, is_module: the file to load, and whether it is a Python module or a plain library
#   backend, toolkit, targets, cxx11_abi, torch, torch_*: what the binary was built with and for
#   on_demand: if its kernels are compiled at their first use, the `nvcc` whose toolkit does that
#   skipped, fix: only if the extension was not built, the reason and the remedy
_FACTS: dict[str, Any] = {}
_FOLDER = os.path.dirname(os.path.realpath(__file__))
# The compute capabilities of Jetson boards, which have machine code of their own.
_OLDER_JETSONS = (53, 62)
_NEWER_JETSONS = (72, 87)  # these also run other GPUs' machine code, if CUDA 13.2 or later made it


def _installed_metadata(file: str) -> str:
    """Return the text of a file in the project's .dist-info folder, or "" if there is none."""
    from importlib import metadata

    try:
        return metadata.distribution(_FACTS["project"]).read_text(file) or ""
    except metadata.PackageNotFoundError:
        return ""


def _source_arguments() -> list[str]:
    """Return the installer's arguments for building the project from where it first came from."""
    import json
    from urllib.parse import unquote, urlparse

    origin = json.loads(_installed_metadata("direct_url.json") or "{}")
    subdirectory = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if vcs := origin.get("vcs_info"):
        return [f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}{subdirectory}"]
    if "dir_info" in origin:
        return [unquote(urlparse(origin["url"]).path)]
    if "url" in origin and not origin["url"].endswith(".whl"):
        return [origin["url"] + subdirectory]
    if origin or not _installed_metadata("INSTALLER"):
        # It did not come from an index, where a project of the same name may be someone else's.
        return ["PATH/TO/ITS/SOURCE"]
    return ["--no-binary", _FACTS["project"], _FACTS["project"]]


def _install_command() -> str:
    """Return the shell command that installs packages for this Python. uv's venvs have no pip."""
    import shlex

    python = shlex.quote(sys.executable)
    if _installed_metadata("INSTALLER").strip() == "uv":
        return f"uv pip install --python {python}"
    return f"{python} -m pip install"


def _rebuild_command() -> str:
    """Return a shell command that builds the extension again for this environment."""
    import shlex

    python = shlex.quote(sys.executable)
    root = os.path.normpath(os.path.join(_FOLDER, _FACTS["root"])) if _FACTS["root"] else None
    enable = f"GPUBUILD_ENABLE={','.join(_FACTS['opted_in'])} " if _FACTS["opted_in"] else ""
    if root and importlib.util.find_spec("gpubuild"):
        return f"{enable}{python} -m gpubuild build --inplace {shlex.quote(root)}"
    installer = _install_command()
    if installer.startswith("uv "):
        installer = f"GPUBUILD_PYTHON={python} {installer}"
    source = shlex.join(["-e", root] if root else _source_arguments())
    return f"{enable}{installer} --force-reinstall --no-deps --no-cache-dir {source}"


def _variables_with(changes: dict[str, str]) -> dict[str, str]:
    """Return the environment for a child process."""
    return {**os.environ, **changes}


def _import_error(cause: str, advice: str = "") -> ImportError:
    fix = f"{advice}build it again: {_rebuild_command()}"
    error = ImportError(f"{__name__} {cause}\nfix: {fix}", name=__name__)
    # Callers read `error.skipped` to tell an extension that was left out from a broken one.
    vars(error)["skipped"] = "skipped" in _FACTS
    return error


def _major_minor(version: str | None) -> list[int]:
    """Turn "2.9.1+cu128" into [2, 9], and None into []."""
    return [int(number) for number in re.findall(r"[0-9]+", version or "")[:2]]


def _torch_mismatch(torch: Any) -> str | None:
    """Say why the binary cannot be used with this torch, or return None if it can."""
    built, found = _FACTS["torch"], str(torch.__version__)
    stable_abi = _FACTS["torch_stable_abi"]  # if it uses the stable ABI, the oldest torch for it
    if stable_abi and _major_minor(found) < _major_minor(stable_abi):
        return f"needs torch {stable_abi} or later, but this is torch {found}"
    if not stable_abi and _major_minor(found) != _major_minor(built):
        return f"was built for torch {built}, but this is torch {found}"
    other_abi = sys.platform == "linux" and _FACTS["cxx11_abi"] != torch.compiled_with_cxx11_abi()
    if other_abi and not stable_abi:
        return f"was built for torch {built}, but this torch {found} has the other C++ ABI"
    if (gpu := _FACTS["backend"]) in ("cuda", "hip"):
        wanted, present = _FACTS[f"torch_{gpu}"], getattr(torch.version, gpu, None)
        if wanted and _major_minor(wanted)[:1] != _major_minor(present)[:1]:
            name = gpu.upper()
            has = f"{name} {present}" if present else f"no {name}"
            return f"was built for torch {built} with {name} {wanted}, but torch {found} has {has}"
    return None


def _gpu_capabilities() -> list[int]:
    """Return the compute capability of every NVIDIA GPU, such as 90 for 9.0.

    This asks NVML, since a process that has initialised CUDA can no longer fork safely.
    """
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2() != 0:
            return []
    except (OSError, AttributeError):
        return []
    count = ctypes.c_uint()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    capabilities = []
    for index in range(count.value):
        gpu, major, minor = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_int()
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(gpu)) != 0:
            continue
        status = nvml.nvmlDeviceGetCudaComputeCapability(
            gpu, ctypes.byref(major), ctypes.byref(minor)
        )
        if status == 0:
            capabilities.append(major.value * 10 + minor.value)
    nvml.nvmlShutdown()
    return capabilities


def _current_number(capability: int) -> int:
    return 110 if capability == 101 else capability  # CUDA 13 renamed 101 to 110


def _runs_on(target: str, gpu: int, cuda: tuple[int, ...] = ()) -> bool:
    """Whether code for `target`, such as "sm_90a", runs on a GPU of that compute capability.

    `cuda` is the release that compiled it. This repeats the rules of gpubuild's model/archs.py.
    """
    kind, _, arch = target.partition("_")
    number = _current_number(int(arch.rstrip("af")))
    gpu = _current_number(gpu)
    is_machine_code = kind == "sm"
    if arch.endswith("a") or (is_machine_code and number in _OLDER_JETSONS + _NEWER_JETSONS):
        return gpu == number
    needs_own_machine_code = gpu in _OLDER_JETSONS or (gpu in _NEWER_JETSONS and cuda < (13, 2))
    if is_machine_code and needs_own_machine_code:
        return False
    # Plain PTX runs on any later GPU. Other code runs only within its major version.
    is_plain_ptx = kind == "compute" and not arch.endswith("f")
    return gpu >= number and (is_plain_ptx or gpu // 10 == number // 10)


def _warn_of_uncovered_gpus() -> None:
    """Warn if this machine has an NVIDIA GPU that none of the binary's device code runs on."""
    targets = [each for each in _FACTS["targets"] if each.startswith(("sm_", "compute_"))]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not targets or (visible is not None and visible.strip() in ("", "-1")):
        return
    gpus = set(_gpu_capabilities())
    cuda = tuple(_major_minor(_FACTS["toolkit"]))
    uncovered = {gpu for gpu in gpus if not any(_runs_on(each, gpu, cuda) for each in targets)}
    # NVML does not number GPUs as CUDA_VISIBLE_DEVICES does, so which ones that selects is unknown.
    # If it is set, warn only when no choice could work.
    if uncovered and (visible is None or uncovered == gpus):
        names = " ".join(f"sm_{gpu}" for gpu in sorted(uncovered))
        archs = ",".join(str(gpu / 10) for gpu in sorted(gpus))
        warnings.warn(
            f"{__name__} was built for {' '.join(targets)}, so its kernels cannot run on this"
            f" machine's {names}\nfix: GPUBUILD_ARCH={archs} {_rebuild_command()}",
            RuntimeWarning,
            stacklevel=2,
        )


def _warn_of_missing_toolkit() -> None:
    """Warn now, since a kernel's first use may come hours into a run."""
    nvcc = (_FACTS.get("on_demand") or {}).get("nvcc")
    may_compile = os.environ.get("GPUBUILD_NO_JIT", "").lower() in ("", "0", "false", "no", "off")
    if nvcc and may_compile and not os.path.exists(nvcc):
        warnings.warn(
            f"{__name__} compiles its kernels on demand with {_FACTS['toolkit']}, but {nvcc} is"
            " gone, so one that is not in the cache needs another copy of that release\nfix: put"
            " the toolkit back; or, if `gpubuild finish` has compiled them all, set"
            f" GPUBUILD_NO_JIT=1; or rebuild it: {_rebuild_command()}",
            RuntimeWarning,
            stacklevel=2,
        )


def _open(path: str) -> ModuleType | ctypes.CDLL:
    """Load the binary. A Python module takes this module's place in `sys.modules`."""
    if not _FACTS["is_module"]:
        return ctypes.CDLL(path)
    loader = importlib.machinery.ExtensionFileLoader(__name__, path)
    spec = importlib.machinery.ModuleSpec(__name__, loader, origin=path)
    spec.has_location = True
    module = sys.modules[__name__] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _preload(library: str) -> bool:
    """Load a library from one of NVIDIA's wheels, and return whether one has it.

    The binary's rpath does not reach those wheels if they are in another folder of `sys.path`.
    """
    for entry in filter(None, sys.path):
        for path in glob.glob(f"{glob.escape(entry)}/nvidia/*/lib/{glob.escape(library)}"):
            ctypes.CDLL(path)
            return True
    return False


def _open_or_explain(path: str, torch: Any) -> ModuleType | ctypes.CDLL:
    """Load the binary, after any NVIDIA libraries that it lacks, or raise an error with a fix."""
    preloaded = set()
    while True:
        try:
            return _open(path)
        except (ImportError, OSError) as error:
            missing = re.match(r"(?P<name>lib[\w.+-]+): cannot open shared object", str(error))
            if missing and missing["name"] not in preloaded and _preload(missing["name"]):
                preloaded.add(missing["name"])
                continue
            cause, advice = f"does not load: {error}", ""
            if torch and str(torch.__version__) != _FACTS["torch"]:
                cause += f"; it was built for torch {_FACTS['torch']}, not {torch.__version__}"
            elif runtime := re.match(r"libcudart\.so\.([0-9]+):", str(error)):
                advice = f"{_install_command()} 'cuda-toolkit[cudart]=={runtime[1]}.*'; or "
            elif missing:
                advice = f"install {missing['name']}, or "
            raise _import_error(cause, advice) from error


def _load() -> None:
    """Check and load the binary. The generated module ends with a call of this."""
    if "skipped" in _FACTS:
        raise _import_error(f"was not built: {_FACTS['skipped']}", f"{_FACTS['fix']}; then ")
    binary = _FACTS["binary"]
    _, _, suffix = binary.partition(".bin")
    # A free-threaded Python lists .abi3.so among its suffixes, but crashes on such a module.
    is_free_threaded = "t" in getattr(sys, "abiflags", "")
    crashes = suffix == ".abi3.so" and _FACTS["is_module"] and is_free_threaded
    if crashes or suffix not in importlib.machinery.EXTENSION_SUFFIXES:
        raise _import_error(f"was built for another Python ({binary})")
    torch = None
    if _FACTS["torch"]:
        try:
            torch = importlib.import_module("torch")  # loads libraries that the binary needs
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            cause = f"was built for torch {_FACTS['torch']}, and torch is not installed"
            raise _import_error(cause, "install that torch; or install another, and ") from None
        if mismatch := _torch_mismatch(torch):
            raise _import_error(mismatch)
    _warn_of_uncovered_gpus()
    _warn_of_missing_toolkit()
    loaded = _open_or_explain(os.path.join(_FOLDER, binary), torch)
    if isinstance(loaded, ctypes.CDLL):
        globals()["library"] = loaded
