"""Makes an extension that is built in place importable, as it is when it is built into a wheel."""

from __future__ import annotations

import os
from typing import Any


def prepare_packages(command: Any) -> None:
    """Give each extension of a build_ext command its package, which the script may have left out.

    A wheel holds `near/_C.so` whatever `packages` says. An editable install exposes only what
    `packages` lists, and `find_packages` omits a folder that has no `__init__.py`.
    """
    distribution = command.distribution
    build_py = command.get_finalized_command("build_py")
    for extension in command.extensions:
        if package := command.get_ext_fullname(extension.name).rpartition(".")[0]:
            os.makedirs(build_py.get_package_dir(package) or os.curdir, exist_ok=True)
            listed = distribution.packages or []
            if getattr(command, "editable_mode", False) and package not in listed:
                distribution.packages = [*listed, package]
