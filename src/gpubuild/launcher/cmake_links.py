"""Tells, during a compile, whether the links that follow will go through the launcher too.

An object whose kernels are deferred links only with what the launcher adds. Which languages take a
linker launcher depends on CMake's release, so this reads the commands that CMake has written.
"""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

# rule CXX_MODULE_LIBRARY_LINKER__ops_Release, and then its indented variables
_NINJA_LINK = re.compile(
    r"^rule \w+?_(?:EXECUTABLE|SHARED_LIBRARY|MODULE_LIBRARY)_LINKER__.*\n((?: .*\n)*)",
    re.MULTILINE,
)
_LAUNCHER = re.compile(r"gpubuild[-.]launcher")


def _link_commands(build_folder: Path) -> Iterator[str]:
    """Those of programs and shared libraries, under either kind of generator."""
    files = build_folder / "CMakeFiles"
    with contextlib.suppress(FileNotFoundError):
        yield from _NINJA_LINK.findall(os.fsdecode((files / "rules.ninja").read_bytes()))
    for target in os.fsdecode((files / "TargetDirectories.txt").read_bytes()).splitlines():
        with contextlib.suppress(FileNotFoundError):
            script = os.fsdecode(Path(target, "link.txt").read_bytes())
            if " -o " in script:  # or else it runs `ar`
                yield script


def why_links_are_unseen(cwd: Path) -> str | None:
    """None if `cwd` is in a CMake build folder all of whose links start with the launcher."""
    for folder in (cwd, *cwd.parents):
        if os.path.exists(folder / "CMakeFiles/TargetDirectories.txt"):
            links = list(_link_commands(folder))
            if links and all(map(_LAUNCHER.search, links)):
                return None
            return (
                "not every link of this CMake build has the launcher (CMAKE_<LANG>_LINKER_LAUNCHER)"
            )
    return "only under CMake can the launcher tell that it will see it"
