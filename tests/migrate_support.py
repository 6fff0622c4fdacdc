"""Runs `migrate` on small scripts, with a torch that takes no time to import."""

import tomli

from gpubuild.pyproject.table.read import parse_table

# As torch behaves where there is no GPU.
_TORCH = {
    "__init__.py": "from . import cuda, version",
    "version.py": "__version__ = '2.14.0'\ncuda = '13.0'\nhip = None",
    "cuda.py": """
        def is_available(): return False
        def device_count(): return 0
        def get_device_capability(device=None): raise RuntimeError("Found no NVIDIA driver")
        """,
    "utils/__init__.py": "",
    "utils/cpp_extension.py": """
        CUDA_HOME = ROCM_HOME = None
        COMMON_NVCC_FLAGS = []
        class BuildExtension: ...
        """,
}
IMPORTS = """
import os, torch
from setuptools import Extension, setup
from torch.utils.cpp_extension import CUDA_HOME, CppExtension, CUDAExtension
"""


def write_script(work, script, imports="import os\nfrom setuptools import Extension, setup\n"):
    path = work.write("setup.py", script)
    path.write_text(imports + path.read_text())


def migrated(work, env=None):
    """The extensions that `migrate` prints, by name, and its comments."""
    printed = work.gpubuild("migrate", env=env).stdout
    table = tomli.loads(printed)["tool"]["gpubuild"]
    parse_table(table)
    comments = printed.partition("# Not expressed:")[2].replace("\n#   ", " ")
    return {each.pop("name"): each for each in table["extensions"]}, comments


def migrated_with_torch(work, script, env=None):
    for name, text in _TORCH.items():
        work.write(f"torch/{name}", text)
    write_script(work, script, IMPORTS)
    return migrated(work, env)


def replace_script(work, env=None):
    """Migrate as the manual says, and return the new pyproject.toml."""
    work.gpubuild("migrate", "--write", env=env)
    (work.root / "setup.py").unlink()
    return tomli.loads((work.root / "pyproject.toml").read_text())
