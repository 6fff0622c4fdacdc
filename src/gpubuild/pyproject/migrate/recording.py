"""What a setup.py passed to setup(), and what it did on the way there."""

from __future__ import annotations

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import msgspec

from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError, UsageError
from gpubuild.machine.python import find_python

_RECORDER = Path(__file__).with_name("_recorder.py")


class RecordedExtension(msgspec.Struct):
    """The attributes of a `setuptools.Extension`."""

    name: str
    sources: list[str] = []
    include_dirs: list[str] = []
    define_macros: list[list[Any]] = []
    undef_macros: list[str] = []
    libraries: list[str] = []
    library_dirs: list[str] = []
    runtime_library_dirs: list[str] = []
    extra_objects: list[str] = []
    extra_compile_args: list[str] | dict[str, list[str]] = []
    extra_link_args: list[str] = []
    export_symbols: list[str] = []
    optional: Any = False
    py_limited_api: Any = False
    torch_kind: str | None = None  # which of torch's helpers made it
    device_link: list[str] = []

    def flags_for(self, tool: str) -> list[str]:
        """A plain list goes to every compiler."""
        given = self.extra_compile_args
        if isinstance(given, dict):
            return given.get(tool, [])
        return [] if tool == "nvcc_dlink" else given


class Recording(msgspec.Struct):
    """What `_recorder.py` saw while the script ran."""

    root: str
    extensions: list[RecordedExtension]
    ext_package: str | None
    arguments: list[str]  # the names of setup()'s other arguments
    commands: dict[str, str]  # commands that the project customises, and their classes
    plain_names: bool
    uses_ninja: bool
    line: int  # where setup.py stopped
    reads: dict[str, str]  # variables, and the files that read them
    sets: dict[str, str]
    runs: dict[str, bool]
    writes: dict[str, bool]
    replaced: list[str]  # names in torch's builder
    nvcc_removed: list[str]  # edits of its COMMON_NVCC_FLAGS
    nvcc_added: list[str]


def record_setup(root: Path, environment: Environment) -> Recording:
    if not (root / "setup.py").is_file():
        raise UsageError(
            f"there is no setup.py in {root}",
            "name the folder that holds it, or start a project with gpubuild new",
        )
    python = find_python(environment).executable
    with tempfile.TemporaryDirectory(prefix="gpubuild-") as scratch:
        answer = Path(scratch, "recording.json")
        done = subprocess.run(
            [python, "-B", str(_RECORDER), str(answer)],
            cwd=root,
            env=environment.with_variables({"PYTHONSAFEPATH": None}).for_child(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if not answer.exists():
            lines = (done.stderr or done.stdout).decode(errors="replace").splitlines()
            own = [line for line in lines if f'File "{root}' in line][-1:]
            last = [*own, *[line for line in lines if not line.startswith((" ", "Traceback"))][-4:]]
            cause = "failed" if done.returncode else "ended without calling setup()"
            raise GpubuildError(
                "\n  ".join([f"setup.py {cause}", *last]),
                f"make `{python} setup.py --name` work, or name another Python in GPUBUILD_PYTHON",
            )
        try:
            return msgspec.json.decode(answer.read_bytes(), type=Recording)
        except msgspec.DecodeError as error:
            raise UsageError(f"setup.py describes an extension wrongly: {error}") from None
