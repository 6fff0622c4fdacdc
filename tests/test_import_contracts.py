"""`make lint` runs the contracts. These show that each of our own can fail."""

import shutil
import sys
from pathlib import Path

from support import REPOSITORY

FAULTS = {
    "backends/host/lexing.py": ("packaging", "gpubuild.errors"),
    "pipeline/session.py": ("msgspec",),  # the drop-in reaches this module
}


def test_an_import_that_would_be_missing_at_run_time_breaks_a_contract(work):
    for name in ("src/gpubuild", "make"):
        shutil.copytree(REPOSITORY / name, work.root / name)
    shutil.copy(REPOSITORY / "pyproject.toml", work.root)
    for name, modules in FAULTS.items():
        with (work.root / "src/gpubuild" / name).open("a") as file:
            file.write(f"\n\ndef later():\n    import {', '.join(modules)}\n")
    linter = Path(sys.executable).with_name("lint-imports")
    said = work.run(linter, "--no-cache", env={"PYTHONPATH": "src"}, status=1).stdout
    assert "gpubuild.backends.host.lexing -> packaging" in said
    assert "gpubuild.backends.host.lexing -> gpubuild.errors" in said
    assert "gpubuild.pipeline.session -> msgspec" in said
