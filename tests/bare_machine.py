"""A pytest plugin: a machine with torch and no CUDA toolkit, and an index that serves one."""

import json
import os
import shutil
import socket
import sys
import zipfile
from pathlib import Path

import pytest
from table_support import Venv, describe_torch, link_gpubuild

from gpubuild.backends.cuda import toolkit as cuda

HIDE_USUAL_HOMES = (
    "import glob; glob.glob = lambda pattern, real=glob.glob, **options:"
    f" [] if pattern in {cuda._USUAL_HOMES!r} else real(pattern, **options)\n"
)
HOST_TOOLS = ("c++", "g++", "gcc", "as", "ld")
KERNEL = """
    #include <sstream>
    __global__ void fill(int* out) { *out = 42; }
    extern "C" int from_kernels() { std::stringstream text("40"); int n; text >> n; return n; }
"""
GLUE = """
    #include <Python.h>
    extern "C" __attribute__((weak)) int from_kernels();
    extern "C" int answer() { return 2 + (from_kernels ? from_kernels() : 0); }
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "m"};
    PyMODINIT_FUNC PyInit_m() { return PyModule_Create(&definition); }
"""
SETUP = """
    import os, shutil, subprocess
    from setuptools import setup
    {before}
    from torch.utils import cpp_extension as builder
    if {has_cuda}:
        extension = getattr(builder, "CUDAExtension")("m", ["m.cpp", "k.cu"])
    else:
        extension = builder.CppExtension("m", ["m.cpp"])
    command = builder.BuildExtension.with_options(no_python_abi_suffix=True)
    setup(name="sample", version="1", py_modules=[], ext_modules=[extension],
          cmdclass={{"build_ext": command}})
"""


class BareMachine:
    """An environment with gpubuild and the outline of a torch. Its PATH has g++ and no nvcc."""

    def __init__(self, work, folder, runtime_dirs):
        self._runtime = {"LD_LIBRARY_PATH": os.pathsep.join(runtime_dirs)}
        self.work, self.tools, self.store = work, folder / "tools", folder / "my toolkits"
        self.venv = Venv(folder / "venv")
        link_gpubuild(self.venv.site)
        (self.venv.site / "hide_toolkits.pth").write_text(HIDE_USUAL_HOMES)
        self.tools.mkdir()
        for name in ("sh", "rm", *HOST_TOOLS):
            (self.tools / name).symlink_to(shutil.which(name))
        (self.tools / "uv").symlink_to(Path(sys.executable).with_name("uv"))
        unset = (*cuda.TOOLKIT_VARIABLES, "CC", "CXX", "CONDA_PREFIX", "VIRTUAL_ENV", "PYTHONPATH")
        self.env = {**dict.fromkeys(unset), "PATH": self.tools, "GPUBUILD_TOOLKIT_DIR": self.store}

    def with_torch(self, release, hip=None):
        describe_torch(self.venv.site, "2.9.0", release)
        root = self.venv.site / "torch"
        with open(root / "version.py", "a") as file:
            file.write(f"hip = {hip!r}\n")
        for library in root.glob("lib/*.so"):
            library.write_text("!<arch>\n")
        (root / "utils").mkdir()
        (root / "utils/__init__.py").touch()
        return self

    def without_host_compiler(self):
        for name in HOST_TOOLS:
            (self.tools / name).unlink()
        return self

    def write_project(self, has_cuda="builder.CUDA_HOME", before=""):
        self.work.write("setup.py", SETUP.format(has_cuda=has_cuda, before=before))
        self.work.write("pyproject.toml", '[build-system]\nrequires = ["setuptools"]')
        self.work.write("m.cpp", GLUE)
        self.work.write("k.cu", KERNEL)

    def gpubuild(self, *arguments, env=None, status=0):
        argv = (self.venv.python, "-m", "gpubuild", *arguments)
        done = self.work.run(*argv, env={**self.env, **(env or {})}, status=status)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def follow(self, said, *more):
        """Run the `gpubuild toolkit install` that an error advises."""
        advice = said.rpartition("gpubuild toolkit install")
        assert advice[1], said
        version = advice[2].splitlines()[0].partition(",")[0].split()
        return self.gpubuild("toolkit", "install", *version, *more)

    def fetched(self):
        return sorted(path.name for path in self.store.glob("[!.]*"))

    def installed_module(self):
        """What the sample's module answers, and the machine code that it holds."""
        module = self.venv.site / "m.so"
        found = json.loads(self.work.gpubuild("inspect", module, "--json", status=None).stdout)
        # A real torch would have loaded the CUDA runtime.
        code = f"import ctypes; print(ctypes.CDLL({str(module)!r}).answer())"
        return int(self.work.python(code, self._runtime)), found["sass"]


@pytest.fixture
def bare(work, toolkit, tmp_path_factory):
    return BareMachine(work, tmp_path_factory.mktemp("bare"), toolkit.library_dirs)


@pytest.fixture(scope="session")
def local_index(toolkit, tmp_path_factory):
    """Options for an index whose cuda-toolkit is an nvcc that borrows the parts of the real one."""
    folder, name = tmp_path_factory.mktemp("index"), f"cuda_toolkit-{toolkit.release}.1"
    profile = f"""
        CICC_PATH = {toolkit.root}/nvvm/bin
        NVVMIR_LIBRARY_DIR = {toolkit.root}/nvvm/libdevice
        PATH += $(CICC_PATH):{toolkit.root}/bin:
        INCLUDES += {" ".join(f'"-I{each}"' for each in toolkit.include_dirs)} $(_SPACE_)
        LIBRARIES =+ $(_SPACE_) {" ".join(f'"-L{each}"' for each in toolkit.library_dirs)}
    """
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w") as wheel:
        wheel.write(toolkit.root / "bin/nvcc", "nvidia/cu13/bin/nvcc")
        wheel.writestr(
            "nvidia/cu13/bin/nvcc.profile", "\n".join(map(str.strip, profile.split("\n")))
        )
        metadata = f"Metadata-Version: 2.1\nName: cuda-toolkit\nVersion: {toolkit.release}.1\n"
        wheel.writestr(f"{name}.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}.dist-info/RECORD", "")
    return ("--", "--no-index", "--find-links", os.fspath(folder))


@pytest.fixture
def closed_port():
    """The URL of a loopback port that refuses connections."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
