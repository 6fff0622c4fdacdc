"""A torch that imports at once and sees no GPU, unless SEES_GPU is set."""

import os
import sys

CUDA = """
    import os

    def is_available():
        return "SEES_GPU" in os.environ

    def device_count():
        return int(is_available())

    def current_device():
        if not is_available():
            raise RuntimeError("Found no NVIDIA driver on your system")
        return 0

    def get_device_capability(device=None):
        current_device()
        return 6, 1

    def get_device_properties(device=None):
        current_device()

    def get_device_name(device=None):
        current_device()

    def synchronize():
        current_device()
"""
LIBRARIES = ("c10", "torch", "torch_cpu", "torch_python", "c10_cuda", "torch_cuda")
KERNEL = '__global__ void fill(int* out) { *out = 1; }\nextern "C" int answer() { return 42; }\n'
BUILD = (sys.executable, "setup.py", "-q", "build_ext", "--inplace")


def write_gpuless_torch(work, cuda="13.0", hip=None):
    """Gives the variables under which it is the installed torch."""
    root = "site-packages/torch"
    work.write(f"{root}/version.py", f"__version__ = '2.14.0'\ncuda = {cuda!r}\nhip = {hip!r}")
    work.write(f"{root}/__init__.py", "from . import cuda, version")
    work.write(f"{root}/cuda/__init__.py", CUDA)
    work.write(f"{root}/utils/__init__.py", "")
    for name in LIBRARIES:
        work.write(f"{root}/lib/lib{name}.so", "!<arch>\n")
    folders = [str(work.root / "site-packages"), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders)), "CUDA_VISIBLE_DEVICES": ""}


def setup_call(extensions):
    command = "BuildExtension.with_options(no_python_abi_suffix=True)"
    return (
        f"\nsetup(name='p', version='1', py_modules=[], ext_modules=[{extensions}],"
        f" cmdclass={{'build_ext': {command}}})\n"
    )
