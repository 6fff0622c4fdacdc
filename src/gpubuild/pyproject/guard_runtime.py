"""Loads a compiled module, after checking that it fits this torch and these GPUs."""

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

_FACTS: dict[str, Any] = {}
_FOLDER = os.path.dirname(os.path.realpath(__file__))


def _recorded(file: str) -> str:
    """What the installer wrote in that file of the project's metadata."""
    from importlib import metadata

    try:
        return metadata.distribution(_FACTS["project"]).read_text(file) or ""
    except metadata.PackageNotFoundError:
        return ""


def _source() -> list[str]:
    """The arguments that make an installer build the project from where it came from."""
    import json
    from urllib.parse import unquote, urlparse

    origin = json.loads(_recorded("direct_url.json") or "{}")
    inside = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
    if vcs := origin.get("vcs_info"):
        return [f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}{inside}"]
    if "dir_info" in origin:
        return [unquote(urlparse(origin["url"]).path)]
    if "url" in origin and not origin["url"].endswith(".whl"):
        return [origin["url"] + inside]
    if origin or not _recorded("INSTALLER"):
        # It came from no index, and a project of the same name there may be a stranger's.
        return ["PATH/TO/ITS/SOURCE"]
    return ["--no-binary", _FACTS["project"], _FACTS["project"]]


def _rebuild_command() -> str:
    import shlex

    python, root = shlex.quote(sys.executable), _FACTS["root"]
    root = root and os.path.normpath(os.path.join(_FOLDER, root))
    enable = f"GPUBUILD_ENABLE={','.join(_FACTS['opted_in'])} " if _FACTS["opted_in"] else ""
    if root and importlib.util.find_spec("gpubuild"):
        return f"{enable}{python} -m gpubuild build --inplace {shlex.quote(root)}"
    installer = f"{python} -m pip install"
    if _recorded("INSTALLER").strip() == "uv":
        installer = f"GPUBUILD_PYTHON={python} uv pip install --python {python}"
    source = shlex.join(["-e", root] if root else _source())
    return f"{enable}{installer} --force-reinstall --no-deps --no-cache-dir {source}"


def _refusal(cause: str, advice: str = "") -> ImportError:
    fix = f"{advice}build it again: {_rebuild_command()}"
    error = ImportError(f"{__name__} {cause}\nfix: {fix}", name=__name__)
    vars(error)["skipped"] = "skipped" in _FACTS
    return error


def _release(version: str | None) -> list[int]:
    return [int(number) for number in re.findall(r"[0-9]+", version or "")[:2]]


def _torch_mismatch(torch: Any) -> str | None:
    built, found, floor = _FACTS["torch"], str(torch.__version__), _FACTS["torch_stable_abi"]
    if floor and _release(found) < _release(floor):
        return f"needs torch {floor} or later, but this is torch {found}"
    if not floor and _release(found) != _release(built):
        return f"was built for torch {built}, but this is torch {found}"
    other_abi = sys.platform == "linux" and _FACTS["cxx11_abi"] != torch.compiled_with_cxx11_abi()
    if other_abi and not floor:
        return f"was built for torch {built}, but this torch {found} has the other C++ ABI"
    if (gpu := _FACTS["backend"]) in ("cuda", "hip"):
        wanted, present = _FACTS[f"torch_{gpu}"], getattr(torch.version, gpu, None)
        if wanted and _release(wanted)[:1] != _release(present)[:1]:
            name = gpu.upper()
            has = f"{name} {present}" if present else f"no {name}"
            return f"was built for torch {built} with {name} {wanted}, but torch {found} has {has}"
    return None


def _capabilities() -> list[int]:
    """Of every NVIDIA GPU. NVML leaves CUDA uninitialised, so the process may still fork."""
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
        if nvml.nvmlInit_v2():
            return []
    except (OSError, AttributeError):
        return []
    count, major, minor, gpu = ctypes.c_uint(), ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    found = [
        major.value * 10 + minor.value
        for index in range(count.value)
        if not nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(gpu))
        and not nvml.nvmlDeviceGetCudaComputeCapability(gpu, *map(ctypes.byref, (major, minor)))
    ]
    nvml.nvmlShutdown()
    return found


def _runs_on(target: str, gpu: int, cuda: tuple[int, ...] = ()) -> bool:
    kind, _, arch = target.partition("_")
    # CUDA 13 renamed 101 to 110.
    number, gpu = (110 if each == 101 else each for each in (int(arch.rstrip("af")), gpu))
    # Jetson boards have machine code of their own. CUDA 13.2 lets two of them run others' too.
    if arch.endswith("a") or (kind == "sm" and number in (53, 62, 72, 87)):
        return gpu == number
    if kind == "sm" and (gpu in (53, 62) or (gpu in (72, 87) and cuda < (13, 2))):
        return False
    any_later = kind == "compute" and not arch.endswith("f")
    return gpu >= number and (any_later or gpu // 10 == number // 10)


def _warn_of_uncovered_gpus() -> None:
    targets = [each for each in _FACTS["targets"] if each.startswith(("sm_", "compute_"))]
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if not targets or (visible is not None and visible.strip() in ("", "-1")):
        return
    gpus, cuda = set(_capabilities()), tuple(_release(_FACTS["toolkit"]))
    uncovered = {gpu for gpu in gpus if not any(_runs_on(each, gpu, cuda) for each in targets)}
    # NVML numbers GPUs in its own way, so a selection may well be of the covered ones.
    if uncovered and (visible is None or uncovered == gpus):
        names = " ".join(f"sm_{gpu}" for gpu in sorted(uncovered))
        archs = ",".join(str(gpu / 10) for gpu in sorted(gpus))
        warnings.warn(
            f"{__name__} was built for {' '.join(targets)}, so its kernels cannot run on this"
            f" machine's {names}\nfix: GPUBUILD_ARCH={archs} {_rebuild_command()}",
            RuntimeWarning,
            stacklevel=2,
        )


def _open(path: str) -> ModuleType | ctypes.CDLL:
    if not _FACTS["is_module"]:
        return ctypes.CDLL(path)
    loader = importlib.machinery.ExtensionFileLoader(__name__, path)
    spec = importlib.machinery.ModuleSpec(__name__, loader, origin=path)
    spec.has_location = True
    module = sys.modules[__name__] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _preload(library: str) -> bool:
    """No rpath reaches NVIDIA's wheels when they are in another folder of sys.path."""
    for entry in filter(None, sys.path):
        for path in glob.glob(f"{glob.escape(entry)}/nvidia/*/lib/{glob.escape(library)}"):
            ctypes.CDLL(path)
            return True
    return False


def _open_or_explain(path: str, torch: Any) -> ModuleType | ctypes.CDLL:
    tried = set()
    while True:
        try:
            return _open(path)
        except (ImportError, OSError) as error:
            absent = re.match(r"(lib[\w.+-]+): cannot open shared object", str(error))
            if absent and absent[1] not in tried and _preload(absent[1]):
                tried.add(absent[1])
                continue
            cause, advice = f"does not load: {error}", ""
            if torch and str(torch.__version__) != _FACTS["torch"]:
                cause += f"; it was built for torch {_FACTS['torch']}, not {torch.__version__}"
            elif runtime := re.match(r"libcudart\.so\.([0-9]+):", str(error)):
                advice = f"pip install 'cuda-toolkit[cudart]=={runtime[1]}.*'; or "
            elif absent:
                advice = f"install {absent[1]}, or "
            raise _refusal(cause, advice) from error


def _load() -> None:
    if "skipped" in _FACTS:
        raise _refusal(f"was not built: {_FACTS['skipped']}", f"{_FACTS['fix']}; then ")
    binary, torch = _FACTS["binary"], None
    suffix = binary.partition(".bin")[2]
    # A free-threaded Python lists the suffix of abi3, and crashes on such a module.
    crashes = suffix == ".abi3.so" and _FACTS["is_module"] and "t" in getattr(sys, "abiflags", "")
    if crashes or suffix not in importlib.machinery.EXTENSION_SUFFIXES:
        raise _refusal(f"was built for another Python ({binary})")
    if _FACTS["torch"]:
        try:
            torch = importlib.import_module("torch")  # this loads the libraries that it needs
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            cause = f"was built for torch {_FACTS['torch']}, and torch is not installed"
            raise _refusal(cause, "install that torch; or install another, and ") from None
        if mismatch := _torch_mismatch(torch):
            raise _refusal(mismatch)
    _warn_of_uncovered_gpus()
    loaded = _open_or_explain(os.path.join(_FOLDER, binary), torch)
    if isinstance(loaded, ctypes.CDLL):
        globals()["library"] = loaded
