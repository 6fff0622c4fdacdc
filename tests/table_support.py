"""Small projects with a table, and fresh environments to install them into."""

import sys
import sysconfig
import textwrap
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

HEAD = """\
[build-system]
requires = ["gpubuild"]
build-backend = "gpubuild.buildapi"

[project]
name = "pk"
version = "1.0"

[[tool.gpubuild.extensions]]
name = "pk._C"
"""
MODULE = """\
#include <Python.h>
#ifndef ANSWER
#define ANSWER 42
#endif
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
PyMODINIT_FUNC PyInit__C(void) {
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "answer", ANSWER);
    return module;
}
"""
SOURCES = 'sources = ["csrc/*.c"]\n'
KERNEL = "__global__ void fill(int *out) { *out = 1; }\n"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
BINARY = f"pk/_C.bin{SUFFIX}"
NO_TOOLKIT = {"CUDA_HOME": "/no/toolkit/here", "CUDACXX": None, "PYTORCH_NVCC": None}


def project(work, keys="", sources=SOURCES):
    """A package `pk` whose extension `pk._C` has these keys too."""
    work.write("pyproject.toml", HEAD + sources + textwrap.dedent(keys))
    work.write("pk/__init__.py", "")
    work.write("csrc/module.c", MODULE)
    return work


def answer(work, env=None):
    return int(work.python("import pk._C; print(pk._C.answer)", env))


def import_error(work, module="pk._C", env=None):
    code = f"try: import {module}\nexcept ImportError as error: print(error.skipped, error)"
    return work.python(code, env)


def hook(work, call, python=sys.executable, env=None, status=0):
    """Call a hook of the backend as an installer does: in a new process, in the project."""
    code = f"from gpubuild.buildapi import *; print({call})"
    done = work.run(python, "-c", code, env=env, status=status)
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _closure(names):
    found, waiting, seen = {}, [Requirement(name) for name in names], set()
    while waiting:
        wanted = waiting.pop()
        if str(wanted) not in seen:
            seen.add(str(wanted))
            distribution = metadata.distribution(wanted.name)
            found[distribution.name] = distribution
            for each in map(Requirement, distribution.requires or ()):
                extras = ["", *wanted.extras]
                if not each.marker or any(each.marker.evaluate({"extra": e}) for e in extras):
                    waiting.append(each)
    return found.values()


def link_packages(site, *names):
    """Put installed distributions and their dependencies into `site`, without copying them."""
    links = {}
    for distribution in _closure(names):
        for file in distribution.files or ():
            # Many wheels share these two folders, NVIDIA's compiler among them.
            name = str(file) if file.parts[0] in ("nvidia", "cuda") else file.parts[0]
            if name not in ("..", "__pycache__"):
                links[name] = distribution.locate_file(name)
    for name, target in links.items():
        if not (site / name).exists():
            (site / name).parent.mkdir(parents=True, exist_ok=True)
            (site / name).symlink_to(target)


class Venv:
    """A venv that holds only the named packages."""

    def __init__(self, folder, *names):
        venv.create(folder, symlinks=True)
        self.python = str(Path(folder, "bin/python"))
        (self.site,) = Path(folder).glob("lib/python*/site-packages")
        link_packages(self.site, *names)


def link_gpubuild(site):
    import gpubuild

    needs = map(Requirement, metadata.requires("gpubuild"))
    link_packages(
        site, *(r.name for r in needs if not r.marker or r.marker.evaluate({"extra": ""}))
    )
    (site / "gpubuild").symlink_to(Path(gpubuild.__file__).parent)


def describe_torch(site, version, cuda=None):
    """The files that say which torch is installed, for tests that compile nothing against it."""
    (site / "torch/include/pybind11").mkdir(parents=True)
    (site / "torch/lib").mkdir()
    for name in ("c10", "torch", "torch_cpu", "torch_python"):
        (site / f"torch/lib/lib{name}.so").write_text("NSt7__cxx1112basic_string")
    (site / "torch/version.py").write_text(f"__version__ = {version!r}\ncuda = {cuda!r}\n")
    (site / "torch/__init__.py").write_text(
        "from . import version\n__version__ = version.__version__\n"
        "def compiled_with_cxx11_abi(): return True\n"
    )
