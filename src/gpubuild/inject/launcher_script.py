"""The launcher that `run` and `install` hand to build systems.

CMake and Meson write its path into the build folder, so it cannot lie in the overlay, nor in the
cache, which people delete. gpubuild's own environment may go too, as under uvx. So it is a script
of a few lines among the user's data, which calls the bare compiler once gpubuild is gone.
"""

from __future__ import annotations

import contextlib
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from gpubuild.engine.cache.store import cache_dir
from gpubuild.engine.place import place
from gpubuild.engine.step import digest_of
from gpubuild.environment import Environment
from gpubuild.errors import GpubuildError
from gpubuild.inject.dependencies import import_folders

# -E keeps out the build's PYTHONPATH, which may be meant for another Python.
_SCRIPT = """\
#!/bin/sh
# Written by gpubuild. CMake and Meson build folders refer to this file.
if [ -x {python} ] && [ -d {package} ]; then
    exec {python} -E -c {code} "$@"
fi
exec "$@"
"""
# The first entry of the path is the working folder, where a project may have a module of any name.
_START = (
    "import sys; sys.path[:1] = [each for each in {folders!a} if each not in sys.path];"
    " from gpubuild.launcher import main; sys.exit(main())"
)


def _script() -> bytes:
    package = Path(__file__).resolve().parent.parent
    folders = list(dict.fromkeys(map(str, [package.parent, *import_folders()])))
    text = _SCRIPT.format(
        python=shlex.quote(sys.executable),
        package=shlex.quote(str(package / "launcher")),
        code=shlex.quote(_START.format(folders=folders)),
    )
    return os.fsencode(text)


def _homes(environment: Environment) -> Iterator[Path]:
    import platformdirs

    # With no home folder, some releases of platformdirs raise and others leave the "~".
    with contextlib.suppress(RuntimeError):
        if (data := platformdirs.user_data_path("gpubuild")).is_absolute():
            yield data
    with contextlib.suppress(GpubuildError):
        yield cache_dir(environment)


def lasting_launcher(environment: Environment) -> str | None:
    """Write the script unless it is there, and give its path. None if no folder will do."""
    script = _script()
    for home in _homes(environment):
        path = home / "launchers" / digest_of(script)[:12] / "gpubuild-launcher"
        if ";" in str(path):  # CMake would take it for a list
            continue
        with contextlib.suppress(GpubuildError):
            place(script, path, executable=True)
            if os.access(path, os.X_OK):  # not on a file system that is mounted noexec
                return str(path)
    return None
