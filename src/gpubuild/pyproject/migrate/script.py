"""A project's setup.py, which can be recorded under various variables and GPUs."""

from __future__ import annotations

import contextlib
import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import msgspec

from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError, UsageError
from gpubuild.machine.python import Python
from gpubuild.machine.torch import find_torch
from gpubuild.pyproject.migrate.recording import Recording

Capability = tuple[int, int]
Variables = Mapping[str, str | None]  # None unsets one

_SERVE = "import sys; sys.path[0] = sys.argv[1]; from _recorder.server import serve; serve()"


class ScriptError(GpubuildError):
    """The script did not get as far as setup()."""

    asked_capability = False  # if so, another GPU may suit it


def _write_stand_in_toolkit(folder: Path, release: str) -> None:
    """Scripts look for nvcc and ask its release. The other files mark folders as a toolkit's."""
    version = f"Cuda compilation tools, release {release}, V{release}.0"
    files = {
        "bin/nvcc": f"#!/bin/sh\necho '{version}'\n",
        "include/cuda_runtime.h": "",
        "lib64/libcudart.so": "",
        "lib64/stubs/libcudart.so": "",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    (folder / "bin/nvcc").chmod(0o755)


class Script:
    """The other end of `_recorder`. A run with other variables than the user's is a trial."""

    def __init__(
        self, root: Path, python: Python, server: subprocess.Popen[str], scratch: Path
    ) -> None:
        self._root, self._server, self._scratch = root, server, scratch
        self.python = python
        self._allowed: list[str] = []  # what the runs with the user's variables did
        self._known: dict[str, Recording | ScriptError] = {}
        torch = find_torch(python)
        # A pretended NVIDIA GPU would hide what a script builds for Intel's or Apple's.
        self.pretends = sys.platform != "darwin" and not (torch and torch.xpu)
        self._cuda_release = (torch and torch.cuda) or "13.0"
        _write_stand_in_toolkit(scratch / "cuda", self._cuda_release)

    def record(self, variables: Variables, capability: Capability | None) -> Recording:
        """Run it with a GPU of this capability or, given None, with no GPU and no toolkit."""
        key = repr((sorted(variables.items()), capability))
        if key not in self._known:
            try:
                self._known[key] = self.run(variables, capability)
            except ScriptError as error:
                self._known[key] = error
        if isinstance(result := self._known[key], ScriptError):
            raise result
        return result

    def run(self, variables: Variables, capability: Capability | None) -> Recording:
        """As `record`, but also if that run was made before."""
        answer, log = self._scratch / "answer.json", self._scratch / "log"
        asked = self._scratch / "asked"
        for path in (answer, asked):
            path.unlink(missing_ok=True)
        gpu = {
            "capability": capability,
            "toolkit": str(self._scratch / "cuda"),
            "cuda_release": self._cuda_release,
            "asked": str(asked),
        }
        request = {
            "variables": dict(variables),
            "gpu": gpu if self.pretends else None,
            "allowed": self._allowed if variables else None,
            "answer": str(answer),
            "log": str(log),
        }
        assert self._server.stdin and self._server.stdout
        with contextlib.suppress(BrokenPipeError):  # the log says why
            print(json.dumps(request), file=self._server.stdin, flush=True)
        status = self._server.stdout.readline().strip()
        if not answer.exists():
            failure = self._failure(log.read_text(errors="replace"), has_failed=status != "0")
            failure.asked_capability = asked.exists()
            raise failure
        try:
            recording = msgspec.json.decode(answer.read_bytes(), type=Recording)
        except msgspec.DecodeError as error:
            raise UsageError(f"setup.py gives setup() a wrong value: {error}") from None
        recording.asked_capability = asked.exists()
        if not variables:
            self._allowed += recording.actions
        return recording

    def _failure(self, output: str, has_failed: bool) -> ScriptError:
        lines = output.splitlines()
        own = [line for line in lines if f'File "{self._root}' in line][-1:]
        last = [line for line in lines if line and not line.startswith((" ", "Traceback"))][-4:]
        cause = "failed" if has_failed else "ended without calling setup()"
        return ScriptError(
            "\n  ".join([f"setup.py {cause}", *own, *last]),
            f"make `{shlex.quote(self.python.executable)} setup.py --name` work, or name another"
            " Python in GPUBUILD_PYTHON",
        )


@contextlib.contextmanager
def open_script(root: Path, python: Python, environment: Environment) -> Iterator[Script]:
    if not (root / "setup.py").is_file():
        raise UsageError(
            f"there is no setup.py in {root}",
            "name the folder that holds it, or start a project with gpubuild new",
        )
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as scratch:
        with Path(scratch, "log").open("wb") as log:
            server = subprocess.Popen(
                [python.executable, "-B", "-c", _SERVE, str(Path(__file__).parent)],
                cwd=root,
                env=environment.with_variables({"PYTHONSAFEPATH": None}).for_child(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        try:
            yield Script(root, python, server, Path(scratch))
        finally:
            server.kill()
            server.communicate()
