"""A folder of wheels that stands in for PyPI, with miniature torches, and a server for a site."""

import contextlib
import functools
import http.server
import os
import subprocess
import sys
import tempfile
import threading
import zipfile
from importlib import metadata
from pathlib import Path

from install_support import without_indexes, write_wheel

PYTHON = "{}.{}".format(*sys.version_info)
CPYTHON = "cp{}{}".format(*sys.version_info)
# A function of the stable ABI, one of the C++ interface, and one that torch exports by the way.
TORCH_LIBRARY = """
extern "C" int aoti_torch_dtype_float32() { return 6; }
namespace at { int get_num_threads() { return RELEASE; } }
extern "C" int cblas_isamax() { return 0; }
"""
TORCH_INIT = """\
import ctypes, os
from . import version
__version__ = version.__version__
def compiled_with_cxx11_abi(): return True
for name in ("c10", "torch", "torch_cpu", "torch_python"):
    ctypes.CDLL(f"{os.path.dirname(__file__)}/lib/lib{name}.so")
"""


@functools.cache
def library(code, *flags):
    """The bytes of the shared library that this C++ code makes."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "library.so")
        argv = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", path, *flags]
        subprocess.run(argv, input=code.encode(), check=True)
        return path.read_bytes()


def write_torch(folder, version, cuda=None):
    """`at::get_num_threads` gives its minor release, which shows the torch that a module sees."""
    minor = version.split(".")[1]
    code = f"#define RELEASE {minor}\n{TORCH_LIBRARY}"
    # uv hard-links equal files, so installing one release would touch the libraries of another.
    empty = library(f"int torch_release = {minor};")
    files = {
        "torch/__init__.py": TORCH_INIT,
        "torch/version.py": f"__version__ = {version!r}\ncuda = {cuda!r}\nhip = None\n",
        "torch/utils/__init__.py": "",
        "torch/include/pybind11/pybind11.h": "",
        "torch/lib/libtorch_cpu.so": library(code, "-Wl,-soname,libtorch_cpu.so"),
        **{f"torch/lib/lib{name}.so": empty for name in ("c10", "torch", "torch_python")},
    }
    return write_wheel(folder, "torch", version, files)


def repack(folder, name):
    """A wheel of a package that is installed here."""
    found = metadata.distribution(name)
    paths = (path for path in found.files if path.suffix != ".pyc" and ".." not in path.parts)
    files = {str(p): p.read_binary() for p in paths if not p.parts[0].endswith(".dist-info")}
    points = found.read_text("entry_points.txt") or ""
    files[f"{name}-{found.version}.dist-info/entry_points.txt"] = points
    return write_wheel(folder, name, found.version, files)


def write_packages(folder):
    for name in ("setuptools", "msgspec"):
        repack(folder, name)
    write_wheel(folder, "wheel", "1", {})
    for version in ("2.9.1", "2.10.0"):
        write_torch(folder, version)
    return folder


def use_only(monkeypatch, packages, cache):
    """Have uv take its packages from that folder alone, and find the Python that runs the tests."""
    without_indexes(monkeypatch)
    monkeypatch.setenv("UV_FIND_LINKS", str(packages))
    monkeypatch.setenv("UV_DEFAULT_INDEX", (packages / "no-index").as_uri())
    (packages / "no-index").mkdir(exist_ok=True)
    monkeypatch.setenv("UV_CACHE_DIR", str(cache))
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)


def built(work, folder="wheelhouse"):
    return sorted((work.root / folder).glob("*.whl"))


def headers(wheel, name):
    """The values of one header of a wheel's metadata."""
    with zipfile.ZipFile(wheel) as archive:
        (path,) = (each for each in archive.namelist() if each.endswith("/METADATA"))
        lines = archive.read(path).decode().partition("\n\n")[0].splitlines()
    return [line.partition(": ")[2] for line in lines if line.startswith(f"{name}:")]


@contextlib.contextmanager
def serving(folder):
    """Serve a folder on loopback. Gives its URL, and the list of the paths that are asked for."""
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()
