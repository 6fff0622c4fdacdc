"""The parts of CUDA that NVIDIA's wheels install."""

from __future__ import annotations

import glob
import os

from gpubuild.machine.python import Python


def wheel_folders(python: Python, major: int) -> list[tuple[str, str]]:
    """The wheels' folders for a major version of CUDA, each with the site-packages that holds it.

    From CUDA 13 on the wheels share `nvidia/cu13`. Before, each had one, such as `nvidia/cublas`.
    """
    found = []
    for site in python.search_path:
        for folder in sorted(glob.glob(f"{glob.escape(site)}/nvidia/[cn]*")):
            name = os.path.basename(folder)
            is_shared = name.removeprefix("cu").isdecimal()
            if name == f"cu{major}" or (major < 13 and not is_shared):
                found.append((folder, site))
    return found
