"""Builds libraries with --on-demand, and calls them on a stand-in runtime or on a GPU."""

import json
import re
import shutil
import subprocess
import sys

from support import REPOSITORY

FIXTURES = REPOSITORY / "tests/backends/cuda/on_demand"
# Fatbins that are not compressed show which kernels they hold.
FLAGS = ("--extended-lambda", "-Xfatbin=-compress=false", "-Wno-deprecated-declarations")
SCALE = {number: f"_Z5scaleILi{number}EEvPi" for number in (1, 2, 3)}
_CALLER = """\
import contextlib, ctypes, os, sys
library = ctypes.CDLL(sys.argv[1])
ctypes.CDLL(None).prctl(36, 1)  # PR_SET_CHILD_SUBREAPER, to wait for what a first use leaves
for call in sys.argv[2:]:
    function, _, argument = call.partition(" ")
    print("gives", getattr(library, function)(int(argument or 0)), flush=True)
    with contextlib.suppress(ChildProcessError):
        os.wait()
"""


def build(work, source, *options, flags=(), arch="9.0", env=None):
    """Compile a fixture, or a source of `work`, to a library of the same name. Gives the report."""
    if (FIXTURES / source).exists():
        shutil.copy(FIXTURES / source, work.root)
    archs = ["--arch", arch] if arch else []
    output = ["-o", source.replace(".cu", ".so")]
    words = ["compile", source, "--on-demand", *archs, *output, *options, "--", *FLAGS, *flags]
    return work.build(*words, env=env)


def stand_in_runtime(folder, cuda_major=13):
    """Gives a function from GPUs to the variables under which the stand-in has them."""
    library, source = folder / "stand_in.so", FIXTURES / "stand_in_runtime.cpp"
    argv = ["c++", "-shared", "-fPIC", f"-DCUDA_MAJOR={cuda_major}", source, "-o", library]
    subprocess.run(argv, check=True)
    return lambda *gpus: {"LD_PRELOAD": str(library), "STAND_IN_GPUS": " ".join(map(str, gpus))}


def caller(library, *calls):
    """The command that makes calls such as "run 1" in a new process."""
    return [sys.executable, "-ISc", _CALLER, str(library), *calls]


def call(work, library, *calls, env=None, status=0):
    return work.run(*caller(work.root / library, *calls), env=env, status=status)


def results(done):
    return [int(value) for value in re.findall(r"(?m)^gives (\S+)", done.stdout)]


def launches(done):
    """Each launch that the stand-in saw, as the kernel's name and its module's number."""
    assert "unregistered" not in done.stdout and "twice" not in done.stdout, done.stdout
    return [(name, int(n)) for name, n in re.findall(r"LaunchKernel (\S+) ([0-9]+)", done.stdout)]


def compiled(done):
    """What the lines of first uses name."""
    return re.findall(r"gpubuild: compiling (.*), at its first use", done.stderr)


def module(work, number):
    return (work.root / f"module-{number}.fatbin").read_bytes()


def ready(work, library, env=None):
    return json.loads(work.gpubuild("inspect", "--json", library, env=env).stdout)["on_demand"]


def case_names(library):
    """The cases of every_call.cu that this toolkit has."""
    return sorted(set(re.findall(r"\0case_(\w+)", library.read_bytes().decode("latin-1"))))
