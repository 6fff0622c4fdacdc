"""Notes what a script does besides calling setup(), and keeps a trial run from doing more.

A trial sets a variable that the user did not, and nobody knows what that is for. So it may only
change the files and run the programs that the user's own run did.
"""

from __future__ import annotations

import os
import sys
import tempfile
from types import FrameType
from typing import Any

ROOT = os.getcwd() + os.sep
# The variables that the script reads and sets, the programs it runs and the files it writes.
EFFECTS: dict[str, dict[str, Any]] = {"reads": {}, "sets": {}, "runs": {}, "writes": {}}
ACTIONS: set[str] = set()  # every change of a file, command line and use of the network

# The audit events that change a file, and the positions of their paths.
_FILE_EVENTS = {
    "os.link": (1,),
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "os.symlink": (1,),
    "os.truncate": (0,),
    "shutil.rmtree": (0,),
}
_PROCESS_EVENTS = ("os.system", "subprocess.Popen", "os.exec")
_NETWORK_EVENTS = ("socket.connect", "socket.getaddrinfo")
_VERSION_FLAGS = ("--version", "-V", "-dumpversion")


def _is_project_file(path: str | None) -> bool:
    return bool(path and path.startswith(ROOT) and "site-packages" not in path[len(ROOT) :])


def _calling_project_file(*through: str) -> str | None:
    """Return the project file whose code triggered the calling hook, or None if a library did.

    Frames of the modules in `through` are skipped, since the call passes through those on its way.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") in (__name__, *through):
        frame = frame.f_back
    return (
        frame.f_code.co_filename if frame and _is_project_file(frame.f_code.co_filename) else None
    )


def command_words(event: str, args: tuple[Any, ...]) -> list[str]:
    """The command line of an audit event that starts a program. Empty for any other event."""
    if event not in _PROCESS_EVENTS:
        return []
    if event == "os.system":
        return os.fsdecode(args[0]).split()
    executable, argv = args[:2]
    # With shell=True the command line is the shell's last argument.
    if executable == "/bin/sh":
        return os.fsdecode(argv[-1]).split()
    return list(map(os.fsdecode, argv))


def _changed_paths(event: str, args: tuple[Any, ...]) -> list[Any]:
    if event == "open":
        file, _mode, flags = args
        return [file] if flags & (os.O_WRONLY | os.O_RDWR) else []
    # Within a tree, rmtree names files relative to a descriptor. Its own event has the tree.
    if event in ("os.remove", "os.rmdir") and args[1] not in (None, -1):
        return []
    return [args[position] for position in _FILE_EVENTS.get(event, ())]


class _Auditor:
    """The hook for `sys.addaudithook`. Python's table of audit events gives each one's `args`."""

    def __init__(self, allowed: list[str] | None) -> None:
        self._allowed = allowed
        self._temporary = tempfile.gettempdir() + os.sep

    def __call__(self, event: str, args: tuple[Any, ...]) -> None:
        if event == "os.putenv" and _calling_project_file("os", "collections.abc"):
            name, value = args
            EFFECTS["sets"][os.fsdecode(name)] = os.fsdecode(value)
        elif event in _NETWORK_EVENTS:
            self._act("uses the network")
        elif words := command_words(event, args):
            if _calling_project_file("subprocess", "os"):
                EFFECTS["runs"][os.path.basename(words[0])] = True
            if not (len(words) == 2 and (words[1] in _VERSION_FLAGS or words[0] == "which")):
                # Temporary files have other names in each run.
                fixed = [word for word in words if self._temporary not in word.replace(ROOT, "")]
                self._act(f"runs {os.path.basename(words[0])}", " ".join(fixed))
        else:
            for path in _changed_paths(event, args):
                if not isinstance(path, int):  # a descriptor
                    self._change(event, os.path.abspath(os.fsdecode(path)))

    def _change(self, event: str, path: str) -> None:
        if _is_project_file(path):
            if event == "open":
                EFFECTS["writes"][path.removeprefix(ROOT)] = True
        elif path == os.devnull or path.startswith(self._temporary):
            return
        self._act(f"changes {path.removeprefix(ROOT)}")

    def _act(self, action: str, detail: str = "") -> None:
        """The `detail` has to be the same too. It is never shown, since it may hold a secret."""
        whole = f"{action} {detail}"
        if self._allowed is not None and whole not in self._allowed:
            # The script could catch an exception and go on.
            os.write(2, os.fsencode(f"\nstopped before it {action}\n"))
            os._exit(1)
        ACTIONS.add(whole)


def watch(allowed: list[str] | None) -> None:
    """Start to fill `EFFECTS` and `ACTIONS`. Any action that is not `allowed` ends the process."""
    read = os._Environ.__getitem__

    def watched(self: Any, name: Any) -> Any:
        if caller := _calling_project_file("os", "collections.abc"):
            EFFECTS["reads"][os.fsdecode(name)] = caller
        return read(self, name)

    # Python has no audit event for a read of a variable.
    os._Environ.__getitem__ = watched  # type: ignore[method-assign]
    sys.addaudithook(_Auditor(allowed))
