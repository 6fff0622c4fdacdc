"""A folder of tiny wheels and sdists that serves as an index, and an environment to fill."""

import hashlib
import os
import shutil
import tarfile
import textwrap
import zipfile

import pytest
from table_support import Venv

BOTH_INSTALLERS = ["uv", pytest.param("pip", marks=pytest.mark.slow)]
# In the place of a compiled module, it installs one that says what it was built with.
RECORDING_SETUP = """\
import os, pathlib, setuptools, torch
{imports}
facts = (torch.__version__, os.environ.get("GPUBUILD_ARCH"))
pathlib.Path("{name}.py").write_text("print(*%r)" % (facts,))
setuptools.setup(name="{name}", version="1", py_modules=["{name}"], install_requires={requires})
"""


def write_wheel(folder, name, version, files, requires=(), tag="py3-none-any"):
    folder.mkdir(exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {each}\n" for each in requires)
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    with zipfile.ZipFile(path, "w") as wheel:
        for file, content in files.items():
            wheel.writestr(file, content)
        wheel.writestr(f"{info}/RECORD", "".join(f"{f},,\n" for f in [*files, f"{info}/RECORD"]))
    return path


def hash_option(path):
    return f"--hash=sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"


def without_indexes(monkeypatch):
    """Keep the machine's own configuration of pip and uv out of a test."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_DISABLE_PIP_VERSION_CHECK", "1")
    monkeypatch.setenv("UV_NO_CONFIG", "1")


class Shop:
    """`wheels/` has three torches, which need `sympy`, and packages that each pin one of them."""

    OPTIONS = "--no-index\n--find-links wheels\n"

    def __init__(self, work, installer):
        self.work, self.installer = work, installer
        self.wheels = work.root / "wheels"
        self.venv = Venv(work.root / "venv", "setuptools")
        write_wheel(self.wheels, "wheel", "1", {})  # required by a project with no pyproject.toml
        self.sympy = self.wheel("sympy", "1")
        self.torch = {v: self.wheel("torch", v, "sympy") for v in ("2.5.0", "2.6.0+cu124", "2.7.0")}
        self.wheel("torchvision", "0.20.0", "torch==2.5.0")
        self.wheel("torchvision", "0.22.0", "torch==2.7.0")

    def wheel(self, name, version, *requires):
        imports = "import sympy\n" if name == "torch" else ""
        files = {f"{name}/__init__.py": f"{imports}__version__ = {version!r}\n"}
        return write_wheel(self.wheels, name, version, files, requires)

    def folder(self, name, imports="", requires=()):
        script = RECORDING_SETUP.format(name=name, imports=imports, requires=list(requires))
        return self.work.write(f"{name}/setup.py", script).parent

    def sdist(self, name, imports="", requires=()):
        folder = self.folder(name, imports, requires)
        (folder / "PKG-INFO").write_text(f"Metadata-Version: 1.1\nName: {name}\nVersion: 1\n")
        path = self.wheels / f"{name}-1.tar.gz"
        with tarfile.open(path, "w:gz") as archive:
            archive.add(folder, f"{name}-1")
        shutil.rmtree(folder)
        return path

    def repository(self, name):
        folder = self.folder(name)
        git = ("git", "-C", folder, "-c", "user.name=A", "-c", "user.email=a@example.org")
        for command in ("init -b main", "add .", "commit -m Start"):
            self.work.run(*git, *command.split())
        return f"git+{folder.as_uri()}"

    def install(self, *arguments, status=0):
        target = ("--python", self.venv.python, "--installer", self.installer)
        return self.work.gpubuild("install", *target, *arguments, status=status)

    def install_list(self, text, *arguments, status=0):
        self.work.write("requirements.txt", self.OPTIONS + textwrap.dedent(text))
        return self.install("-r", "requirements.txt", *arguments, status=status)

    def built_with(self, *names):
        """For each project, the torch and the targets of its last build."""
        code = f"import {', '.join(names)}"
        return self.work.run(self.venv.python, "-I", "-c", code).stdout.splitlines()

    def installation(self, name):
        """A value that changes when this distribution is installed again."""
        (record,) = self.venv.site.glob(f"{name}-*.dist-info/RECORD")
        return record.parent.name, record.stat().st_ctime_ns
