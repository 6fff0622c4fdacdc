"""Times gpubuild-launcher under CMake, beside no launcher, ccache and sccache.

    python benchmarks/launcher.py example                  examples/cmake_saxpy: cold, edit and hit
    python benchmarks/launcher.py example --generator "Unix Makefiles" --launchers none gpubuild
    python benchmarks/launcher.py llama                    sources of llama.cpp, which has no torch
    python benchmarks/launcher.py scatter --verify         sources of torch-scatter, with --verify

cmake, ninja and the launchers must be on PATH; `make benchmark-launcher ARGS=...` sees to that.
Each launcher starts from an empty cache. Its objects are compared with those of the first, and the
exit status is 1 if the device code differs, or for `llama` the host code.
"""

from __future__ import annotations

import argparse
import contextlib
import importlib.util
import io
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
from elftools.elf.elffile import ELFFile
from measure import measure
from projects import PROJECTS, Edit, RealProject

from gpubuild.backends.cuda.toolkit import default_toolkit
from gpubuild.environment import Environment

REPOSITORY = Path(__file__).resolve().parent.parent
LAUNCHERS = {"none": "", "gpubuild": "gpubuild-launcher", "ccache": "ccache", "sccache": "sccache"}
HITS = 7
LLAMA = RealProject(
    "llama-cpp-python", "0.3.38", "0570c9736b5e2a239b651da18687238eeba7fc2369dcdfd8cbb009dc1321e23f"
)


@dataclass(frozen=True)
class Case:
    root: Path
    defines: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()  # by default, all
    edit: Edit | None = None
    has_torch: bool = True


def example(folder: Path) -> Case:
    root = shutil.copytree(REPOSITORY / "examples/cmake_saxpy", folder / "cmake_saxpy")
    edit = Edit("csrc/saxpy.cu", "y[i] += a * x[i]", "y[i] -= a * x[i]")
    return Case(root, (f"Python_EXECUTABLE={sys.executable}",), edit=edit)


def llama(folder: Path) -> Case:
    return Case(
        LLAMA.unpack(folder) / "vendor/llama.cpp",
        (
            "GGML_CUDA=ON",
            "GGML_CCACHE=OFF",
            "GGML_CUDA_COMPRESSION_MODE=none",
            *_stand_ins("CUDA_cublas", "CUDA_cublasLt", "CUDA_cuda_driver"),
        ),
        ("ggml.c", "gguf.cpp", "llama-vocab.cpp", "norm.cu", "softmax.cu", "rope.cu"),
        has_torch=False,
    )


def _stand_ins(*libraries: str) -> list[str]:
    """Nothing is linked, so any file will do for a library that the toolkit may lack."""
    return [f"{name}_LIBRARY={sys.executable}" for name in libraries]


def scatter(folder: Path) -> Case:
    root = PROJECTS["torch-scatter"].unpack(folder)
    Edit("CMakeLists.txt", "CMAKE_CXX_STANDARD 14", "CMAKE_CXX_STANDARD 20").apply(root)
    torch = importlib.util.find_spec("torch")
    assert torch and torch.origin
    # torch's own TorchConfig.cmake wants a whole toolkit. Only its headers matter to a compile.
    include = Path(torch.origin).parent / "include"
    folders = f'"{include}" "{include}/torch/csrc/api/include"'
    targets = (f"add_library({name} INTERFACE IMPORTED)" for name in ("torch_cpu", "torch_cuda"))
    config = [f"include_directories(SYSTEM {folders})", *targets]
    (root / "TorchConfig.cmake").write_text("\n".join(config))
    defines = ("WITH_CUDA=ON", "WITH_PYTHON=OFF", "CMAKE_CUDA_STANDARD=20", f"Torch_DIR={root}")
    for_cmake_4 = "CMAKE_POLICY_VERSION_MINIMUM=3.5"
    return Case(root, (*defines, for_cmake_4), ("scatter_cpu.cpp", "scatter_cuda.cu"))


CASES = {"example": example, "llama": llama, "scatter": scatter}


def variables(folder: Path) -> dict[str, str]:
    """The environment of one launcher's builds, whose caches lie in `folder`."""
    toolkit = default_toolkit(Environment.current())
    assert toolkit, "there is no CUDA toolkit"
    site = Path(importlib.util.find_spec("torch").origin).parent.parent
    return os.environ | {
        "PYTHONDONTWRITEBYTECODE": "",  # an installed gpubuild has its bytecode
        "CUDACXX": toolkit.nvcc,
        "LIBRARY_PATH": os.pathsep.join(toolkit.library_dirs),
        # The wheels that torch depends on have the headers of cuBLAS and its kin.
        "CPLUS_INCLUDE_PATH": str(site / f"nvidia/cu{toolkit.version[0]}/include"),
        "GPUBUILD_CACHE_DIR": str(folder / "cache"),
        "CCACHE_DIR": str(folder / "cache"),
        "SCCACHE_DIR": str(folder / "cache"),
        "SCCACHE_SERVER_UDS": str(folder / "sccache.socket"),
    }


@contextlib.contextmanager
def server_of(launcher: str, env: dict[str, str]) -> Iterator[psutil.Process | None]:
    if launcher != "sccache":
        yield None
        return
    in_front = {"SCCACHE_START_SERVER": "1", "SCCACHE_NO_DAEMON": "1"}
    with subprocess.Popen(["sccache"], env=env | in_front) as server:
        try:
            while server.poll() is None and not os.path.exists(env["SCCACHE_SERVER_UDS"]):
                time.sleep(0.05)
            yield psutil.Process(server.pid)
        finally:
            server.terminate()


def configure(case: Case, build: Path, launcher: str, generator: str, env: dict[str, str]) -> None:
    defines = [
        *("CMAKE_BUILD_TYPE=Release", "CMAKE_CUDA_ARCHITECTURES=90"),
        *("CMAKE_EXPORT_COMPILE_COMMANDS=ON", *case.defines),
        *(f"CMAKE_{each}_COMPILER_LAUNCHER={LAUNCHERS[launcher]}" for each in ("C", "CXX", "CUDA")),
    ]
    argv = ["cmake", "-S", str(case.root), "-G", generator, *(f"-D{each}" for each in defines)]
    build.mkdir()
    measure(argv, build, env, build / "log")


def objects_of(case: Case, build: Path) -> list[str]:
    commands = json.loads((build / "compile_commands.json").read_text())
    wanted = (c for c in commands if not case.sources or Path(c["file"]).name in case.sources)
    return [os.path.relpath(build / each["output"], build) for each in wanted]


def instructions(elf: bytes) -> list[bytes]:
    """Each section of code. Their names may hold nvcc's id of the source, which is not ours."""
    sections = ELFFile(io.BytesIO(elf)).iter_sections()
    return sorted(each.data() for each in sections if each.name.startswith(".text"))


def code_of(path: Path, with_host: bool) -> list[list[bytes]]:
    """The machine code of each cubin in an object, and of the host if that is asked for."""
    data = path.read_bytes()
    section = ELFFile(io.BytesIO(data)).get_section_by_name(".nv_fatbin")
    fatbin = section.data() if section else b""
    cubins = [instructions(fatbin[found.start() :]) for found in re.finditer(b"\x7fELF", fatbin)]
    assert any(cubins) or not path.name.endswith(".cu.o"), f"{path} holds no readable cubin"
    return [*cubins, instructions(data)] if with_host else cubins


def seconds_of_a_hit(build: Path, target: str, env: dict[str, str]) -> float:
    """The least wall time of one object's command, with a full cache."""
    listing = subprocess.check_output(["ninja", "-t", "commands", "-s", target], cwd=build)
    times = []
    for _ in range(HITS):
        (build / target).unlink()
        start = time.perf_counter()
        subprocess.run(shlex.split(listing.decode()), cwd=build, env=env, check=True)
        times.append(time.perf_counter() - start)
    return min(times)


def run_launcher(
    case: Case, launcher: str, arguments: argparse.Namespace, folder: Path
) -> dict[str, object]:
    """Print one launcher's figures, and give the code of each object of its cold build."""
    own, build = folder / launcher, folder / "build"  # one path for all, as objects may hold it
    own.mkdir()
    shutil.rmtree(build, ignore_errors=True)
    env = variables(own) | ({"GPUBUILD_VERIFY": "1"} if arguments.verify else {})
    with server_of(launcher, env) as server:
        configure(case, build, launcher, arguments.generator, env)
        objects = objects_of(case, build)
        targets = ["--target", *objects] if case.sources else []

        def timed(name: str) -> None:
            argv = ["cmake", "--build", ".", "-j", str(arguments.jobs), *targets]
            took = measure(argv, build, env, own / "log", server)
            print(f"{launcher:9} {name:5} {took.wall_seconds:6.1f} s {took.cpu_seconds:6.1f} CPU-s")
            for line in re.findall(r"(?m)^gpubuild: .*", (own / "log").read_text()):
                print(f"    {line}")

        timed("cold")
        code = {each: code_of(build / each, with_host=not case.has_torch) for each in objects}
        if launcher != "none" and arguments.generator == "Ninja" and not arguments.verify:
            for each in objects:
                seconds = seconds_of_a_hit(build, each, env)
                print(f"{launcher:9} hit   {seconds:6.3f} s {os.path.basename(each)}")
        if case.edit and not arguments.no_edit:
            measure(["cmake", "--build", "."], build, env, own / "log")
            case.edit.apply(case.root)
            timed("edit")
            Edit(case.edit.file, case.edit.new, case.edit.old).apply(case.root)
    return code


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--launchers", nargs="+", choices=LAUNCHERS, default=list(LAUNCHERS))
    parser.add_argument("--generator", default="Ninja", help="only `example` takes another")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--verify", action="store_true", help="set GPUBUILD_VERIFY")
    parser.add_argument("--no-edit", action="store_true", help="leave the edit out")
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        case = CASES[arguments.case](folder)
        first, *others = (run_launcher(case, e, arguments, folder) for e in arguments.launchers)
    differing = sorted({name for other in others for name in first if other[name] != first[name]})
    what = "device code" if case.has_torch else "host and device code"
    if others:
        print(f"the {what} differs in {differing}" if differing else f"the {what} is the same")
    return bool(differing)


if __name__ == "__main__":
    sys.exit(main())
