"""One extension behind each front door, and a user who types what the fix says."""

import importlib.util
import json
import os
import re
import shlex
import sys
from pathlib import Path

from table_support import Venv, link_gpubuild

from support import Workspace

ANSWER = 'extern "C" int answer() { return 42; }\n'
LIGHT_TORCH = "from .version import __version__\nclass ops: loaded_libraries = set()"


def printed_fix(said):
    """The text of the last fix in a command's output."""
    assert "fix: " in said, said
    return said.rpartition("fix: ")[2].partition("full log: ")[0].strip()


def to_type(fix):
    return re.findall(r"`([^`]+)`", fix)


def found(pattern, text):
    """The words that the pattern's group matches, which have to be there."""
    match = re.search(pattern, text)
    assert match, f"{pattern} is not in: {text}"
    return shlex.split(match[1])


def as_variables(words):
    return dict(word.split("=", 1) for word in words)


class Door:
    """Builds the extension `m`. A subclass says how, and where it puts what a fix adds."""

    def __init__(self, work: Workspace, files, libraries=(), env=None, python=sys.executable):
        self.work, self.libraries, self.python = work, list(libraries), python
        self.sources = [work.write(name, text).name for name, text in files.items()]
        self.env = {"TORCH_CUDA_ARCH_LIST": "7.5", **(env or {})}
        self.added = []

    def run(self, *argv, status=0):
        return self.work.run(self.python, *argv, env=self.env, status=status)

    def fix(self):
        done = self.build(status=None)
        assert done.returncode, "the build was meant to fail"
        return printed_fix(done.stderr)

    def type(self, text):
        words = shlex.split(text)
        if re.match(r"[A-Z_]+=", text):
            self.env |= as_variables(words)
        elif "install" in words:
            assert words[0] == self.python != sys.executable, "only into a throwaway environment"
            self.work.run(*words)
        elif text.endswith(".cu"):
            self.sources.append(self.work.write(text, "").name)
        else:
            self.added.append(text)

    def choose(self, alternatives):
        return alternatives[0]

    def follow(self, fix):
        for step in fix.split("; then "):
            self.type(self.choose(to_type(step)))

    def library(self):
        (path,) = self.work.root.glob("m.*so")
        return path

    def answer(self):
        self.build()
        return self.work.call(self.library())


class Compile(Door):
    def build(self, status=0):
        flags = [*(f"-l{name}" for name in self.libraries), *shlex.split(" ".join(self.added))]
        command = ("-m", "gpubuild", "compile", *self.sources, "-o", "m.so")
        return self.run(*command, *flags, status=status)


class Table(Door):
    def build(self, status=0):
        keys = ['name = "m"', "guard = false", f"sources = {json.dumps(self.sources)}"]
        keys += [f"libraries = {json.dumps(self.libraries)}", *self.added]
        head = '[project]\nname = "m"\nversion = "1"\n[[tool.gpubuild.extensions]]\n'
        self.work.write("pyproject.toml", head + "\n".join(keys))
        return self.run("-m", "gpubuild", "build", status=status)


class Load(Door):
    def call(self):
        binding = [] if "binding" in str(self.added) else ['binding="none"']
        keywords = ", ".join([f"libraries={self.libraries}", *binding, *self.added])
        return f"import gpubuild; library = gpubuild.load('m', {self.sources}, {keywords})"

    def build(self, status=0):
        return self.run("-c", f"{self.call()}; print(library.answer())", status=status)

    def answer(self):
        return int(self.build().stdout)


class TorchLoad(Load):
    def __init__(self, work, *arguments):
        super().__init__(work, *arguments)
        # torch's real files, less the seconds that importing it takes.
        work.write("torch/__init__.py", LIGHT_TORCH)
        installed = Path(importlib.util.find_spec("torch").origin).parent
        for name in ("include", "lib", "utils", "version.py"):
            (work.root / "torch" / name).symlink_to(installed / name)
        path = filter(None, [str(work.root), os.environ.get("PYTHONPATH")])
        self.env["PYTHONPATH"] = os.pathsep.join(path)

    def call(self):
        linked = [f"extra_ldflags={[f'-l{name}' for name in self.libraries]}"] * bool(
            self.libraries
        )
        keywords = ", ".join(["is_python_module=False", *linked, *self.added])
        load = f"gpubuild.torch.load('m', {self.sources}, {keywords})"
        return f"import ctypes, gpubuild.torch; library = ctypes.CDLL({load})"


class Script(Door):
    kind = None

    def type(self, text):
        if text.endswith("Extension"):
            self.kind = text
        else:
            super().type(text)

    def write_script(self):
        usual = "CUDAExtension" if self.sources[0].endswith(".cu") else "CppExtension"
        keywords = ", ".join([f"libraries={self.libraries}", *self.added])
        script = f"""
            from setuptools import Extension, setup
            from gpubuild.torch import BuildExtension, CppExtension, CUDAExtension
            modules = [{self.kind or usual}("m", {self.sources}, {keywords})]
            commands = {{"build_ext": BuildExtension}}
            setup(name="m", py_modules=[], ext_modules=modules, cmdclass=commands)
        """
        self.work.write("setup.py", script)

    def build(self, status=0):
        self.write_script()
        return self.run("setup.py", "-q", "build_ext", "--inplace", status=status)


class Install(Script):
    """The project is somebody else's, so this user takes the alternative that needs no edit."""

    def __init__(self, work, *arguments):
        self.target = Venv(work.root / ".venv", "pip", "torch")
        link_gpubuild(self.target.site)
        super().__init__(work, *arguments, python=self.target.python)
        self.write_script()

    def choose(self, alternatives):
        return alternatives[-1]

    def build(self, status=0):
        flags = ("--python", self.python, *shlex.split(" ".join(self.added)))
        return self.run("-m", "gpubuild", "install", ".", *flags, status=status)

    def library(self):
        (path,) = self.target.site.glob("m.*so")
        return path
