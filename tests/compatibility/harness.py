"""What the recorder and the tests share, so that both put the same questions to gpubuild.

Nothing here imports gpubuild. It runs only in child processes, through its public surfaces.
"""

import json
import os
import shutil
import sys
from pathlib import Path

from support import Workspace

HERE = Path(__file__).resolve().parent
RELEASES = {path.name: path for path in sorted(HERE.glob("releases/*")) if path.is_dir()}
_INHERITED = ("PATH", "HOME", "LANG", "TMPDIR", "LD_LIBRARY_PATH", "PYTHONDONTWRITEBYTECODE")
_TORCH_LIBRARIES = ("c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python")


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def recorded(file, key=None):
    """For `parametrize`: each release with each entry's name, in one of the release's files."""
    found = {release: read(folder / file) for release, folder in RELEASES.items()}
    return [
        (r, name) for r, entries in found.items() for name in (entries[key] if key else entries)
    ]


class Project(Workspace):
    """A copy of project/, where commands see the stand-in torch and no build variable."""

    def __init__(self, root, python=sys.executable):
        super().__init__(root)
        self.executable = python
        self.cache = self.root / "cache"
        self.add(HERE / "project")
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        self.env = {name: None for name in os.environ if name not in _INHERITED} | {
            "PYTHONPATH": os.pathsep.join([str(self.root / "site"), *map(os.path.abspath, given)]),
            "GPUBUILD_CACHE_DIR": self.cache,
        }

    def add(self, folder, name="."):
        """Copy a folder in, since a test must never write to the stored one."""
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(folder, self.root / name, ignore=ignore, dirs_exist_ok=True)

    def add_torch_libraries(self):
        """Linker scripts that name nothing, so that what links with them needs no torch to load."""
        for name in _TORCH_LIBRARIES:
            self.write(f"site/torch/lib/lib{name}.so", "/* NSt7__cxx1112basic_string */\n")

    def run(self, *argv, env=None, status=0):
        argv = [self.executable if word == sys.executable else word for word in argv]
        return super().run(*argv, env=self.env | (env or {}), status=status)

    def _ask(self, script, question):
        path = self.write("question.json", json.dumps(question))
        # By its path the script would see its own folder, and not this one, on sys.path.
        return json.loads(self.python((HERE / script).read_text(), env={"QUESTION": path}))

    def describe(self, names):
        """The command line, and what each of these Python names is."""
        return self._ask("describe.py", names)

    def play(self, cases):
        """The outcome of each case, by its name. play.py says what both hold."""
        self.add_torch_libraries()
        return self._ask("play.py", cases)

    def jit(self, call, ext_suffix, env=None):
        """What `answer()` gives in the library that a call loads, or the class of its error."""
        code = f"""
            import ctypes, sysconfig
            sysconfig.get_config_vars()["EXT_SUFFIX"] = {ext_suffix!r}
            import gpubuild, gpubuild.torch
            try:
                loaded = {call}
            except gpubuild.GpubuildError as error:
                print(type(error).__name__, error)
            else:
                print((ctypes.CDLL(loaded) if isinstance(loaded, str) else loaded).answer())
        """
        return self.python(code, env=env)


def unmet(case, outcome):
    """What a case expects and did not get."""
    seen = outcome["stdout"] + outcome["stderr"] + outcome["kept"]
    problems = [f"{text!r} is not shown" for text in case.get("shows", ()) if text not in seen]
    if outcome["status"] != case.get("status", 0):
        problems.append(f"the exit status is {outcome['status']}")
    return problems
